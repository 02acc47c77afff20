"""A smooth loss on a design: its points, and the rounding errors in them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import divide, epsilon
from jstructreg.losses.risk import Risk, by_row
from jstructreg.solvers.intercept import best_intercept
from jstructreg.solvers.model import Point


class Rows(NamedTuple):
    """A point's view of the rows. Each part is linear enough to be extrapolated along a path."""

    fitted: Array
    """Without the intercept and the offset."""
    intercept: Array
    residual: Array
    """Minus the gradient of the mean loss in eta. The pull is its product with the design."""
    stiffness: Array
    """The mean curvature."""
    drift: Array
    """How far eta last moved although the pull had vanished; see ``newton.settle``."""


class Scales(NamedTuple):
    loss: Array
    residual: Array

    @property
    def eta(self) -> Array:
        """A distance over which the loss changes by about its own size."""
        ratio = self.loss / self.residual
        return jnp.where((ratio > 0) & (ratio < jnp.inf), ratio, 1)

    @property
    def step(self) -> Array:
        """That distance for each unit of residual."""
        return self.eta / jnp.where(self.residual > 0, self.residual, 1)


class Smooth(NamedTuple):
    design: Any
    risk: Risk
    offset: Array
    intercept: bool
    may_escape: bool
    scales: Scales

    def eta(self, rows: Rows) -> Array:
        return rows.fitted + self.offset + rows.intercept

    def size(self, values: Array) -> Array:
        """The root mean square of a value for each row."""
        return jnp.sqrt(jnp.sum(by_row(self.design.share, values) * values**2))

    def per_share(self, residual: Array) -> Array:
        return divide(residual, by_row(self.design.share, residual))

    def rows(self, fitted: Array, near: Rows) -> Rows:
        """At the best intercept, which is sought from that of some rows nearby."""
        rest = fitted + self.offset
        if self.intercept:
            allowed = 2 * epsilon(rest) * jnp.sum(jnp.abs(near.residual))
            allowed += epsilon(rest) * near.stiffness * self.size(self.eta(near))
            intercept, residual = best_intercept(
                self.risk, self.design.share, rest, near.intercept, 8 * self.scales.eta, allowed
            )
        else:
            intercept, residual = near.intercept, self.risk.residual(rest)
        stiffness = jnp.sum(self.risk.curvature(rest + intercept).diagonal)
        return Rows(fitted, intercept, residual, stiffness, jnp.zeros_like(stiffness))

    def point(self, coef: Array, rows: Rows, loss: Array) -> Point:
        return Point(coef, self.design.vectors.correlate(rows.residual), loss, rows)

    def evaluate(self, coef: Array, near: Rows) -> Point:
        rows = self.rows(self.design.vectors.times(coef), near)
        return self.point(coef, rows, self.risk.mean(self.eta(rows)))

    def noise(self, coef: Array, rows: Rows) -> Array:
        """The rounding in the pull: the residual's own, and what the curvature makes of eta's."""
        root = jnp.sqrt(by_row(self.design.share, rows.residual))
        own = self.design.reach(divide(rows.residual, root))
        blur = self.design.reach(root * self.eta(rows)) + self.design.reach(coef)
        return 2 * epsilon(coef) * (own + jnp.abs(rows.stiffness) * blur)

    def loss_noise(self, point: Point) -> Array:
        blur = self.size(self.eta(point.rows)) + jnp.sqrt(jnp.sum(point.coef**2))
        slope = self.size(self.per_share(point.rows.residual))
        return 4 * epsilon(blur) * (jnp.abs(point.loss) + slope * blur)
