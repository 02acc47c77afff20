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
    noise: Array
    """The rounding in the pull: the residual's own, and what the curvature makes of eta's."""
    loss_noise: Array
    drift: Array
    """How far eta last moved although the pull had vanished; see ``settling.settle``."""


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
    sizes: tuple[int, ...]
    """Those of the working sets that a Newton step may choose."""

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
        if not self.intercept:
            return near._replace(fitted=fitted, residual=self.risk.residual(rest))
        allowed = 2 * epsilon(rest) * jnp.sum(jnp.abs(near.residual))
        allowed += epsilon(rest) * near.stiffness * self.size(self.eta(near))
        found = best_intercept(self.risk, rest, near.intercept, 8 * self.scales.eta, allowed)
        return Rows(fitted, *found, *near[3:])

    def point(self, coef: Array, rows: Rows, loss: Array) -> Point:
        reach, root = self.design.reach, jnp.sqrt(by_row(self.design.share, rows.residual))
        slope, eta = divide(rows.residual, root), root * self.eta(rows)
        noise = reach(slope) + jnp.abs(rows.stiffness) * (reach(eta) + reach(coef)) / 4
        length = jnp.linalg.vector_norm
        loss_noise = jnp.abs(loss) + length(slope) * (length(eta) + length(coef))
        eps = epsilon(coef)
        rows = Rows(*rows[:4], 2 * eps * noise, 4 * eps * loss_noise, jnp.zeros_like(loss))
        return Point(coef, self.design.vectors.correlate(rows.residual), loss, rows)

    def evaluate(self, coef: Array, fitted: Array, near: Rows) -> Point:
        rows = self.rows(fitted, near)
        eta = self.eta(rows)
        rows = rows._replace(stiffness=jnp.sum(self.risk.curvature(eta).diagonal))
        return self.point(coef, rows, self.risk.mean(eta))
