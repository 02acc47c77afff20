"""A smooth loss on a design: its points, and the rounding errors in them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide, epsilon
from jstructreg.losses.risk import Risk, by_row
from jstructreg.solvers.intercept import best_intercept
from jstructreg.solvers.model import Point


class RowState(NamedTuple):
    """A point's view of the rows. Each part is linear enough to be extrapolated along a path."""

    fitted: Array
    """Without the intercept and the offset."""
    intercept: Array
    residual: Array
    """Minus the gradient of the mean loss in eta. The pull is its product with the design."""
    blur: Array
    """The pull that a relative error of 1 in eta's terms would make."""
    noise: Array
    """The rounding in the pull: the residual's own, and what the curvature makes of eta's."""
    loss_noise: Array
    """What eta's rounding does to the loss."""
    drift: Array
    """How far eta last moved although the loss had stopped falling; see ``settling.settle``."""


class Scales(NamedTuple):
    loss: Array
    residual: Array
    eta: Array
    """A distance over which the loss of most rows changes by about its own size."""

    @classmethod
    def of(cls, loss: Array, residual: Array, spread: ArrayLike) -> "Scales":
        ratio = jnp.minimum(loss / residual, spread)
        return cls(loss, residual, jnp.where((ratio > 0) & (ratio < jnp.inf), ratio, 1))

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

    def eta(self, rows: RowState) -> Array:
        return rows.fitted + self.offset + rows.intercept

    def size(self, values: Array) -> Array:
        """The root mean square of a value for each row."""
        return jnp.sqrt(jnp.sum(by_row(self.design.share, values) * values**2))

    def per_share(self, residual: Array) -> Array:
        return divide(residual, by_row(self.design.share, residual))

    def rows(self, fitted: Array, near: RowState) -> RowState:
        """At the best intercept, which is sought from that of some rows nearby."""
        rest = fitted + self.offset
        if not self.intercept:
            return near._replace(fitted=fitted, residual=self.risk.residual(rest))
        allowed = epsilon(rest) * (2 * jnp.sum(jnp.abs(near.residual)) + jnp.abs(near.blur) / 2)
        intercept, residual = best_intercept(
            self.risk, rest, near.intercept, 8 * self.scales.eta, allowed
        )
        return near._replace(fitted=fitted, intercept=intercept, residual=residual)

    def blur(self, coef: Array, rows: RowState, weight: Array, squares: ArrayLike = 1.0) -> Array:
        """Under the rows' curvature ``weight``, so that those without any do not count.

        ``squares`` are the columns' squared lengths under it, relative to its mean.
        """
        mean, reach = jnp.sum(weight), self.design.reach
        terms = self._terms(rows)
        by_rows = reach(by_row(jnp.sqrt(divide(weight, mean)), terms) * terms)
        return mean * (by_rows + reach(coef * jnp.sqrt(squares)))

    def point(self, coef: Array, rows: RowState, loss: Array) -> Point:
        slope = divide(rows.residual, jnp.sqrt(by_row(self.design.share, rows.residual)))
        terms = self._terms(rows)
        noise = 2 * epsilon(coef) * (self.design.reach(slope) + rows.blur)
        loss_noise = 4 * epsilon(coef) * jnp.sum(jnp.abs(rows.residual) * terms)
        rows = rows._replace(noise=noise, loss_noise=loss_noise, drift=jnp.zeros_like(loss))
        return Point(coef, self.design.vectors.correlate(rows.residual), loss, rows)

    def evaluate(self, coef: Array, fitted: Array, near: RowState) -> Point:
        rows = self.rows(fitted, near)
        eta = self.eta(rows)
        rows = rows._replace(blur=self.blur(coef, rows, self.risk.curvature(eta).diagonal))
        return self.point(coef, rows, self.risk.mean(eta))

    def _terms(self, rows: RowState) -> Array:
        return jnp.abs(rows.fitted) + jnp.abs(self.offset) + jnp.abs(rows.intercept)
