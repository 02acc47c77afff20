"""The mean loss on one sample, as a function of the linear predictor."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

if TYPE_CHECKING:
    from jstructreg.losses.base import Loss


class Curvature(NamedTuple):
    """The Hessian of the mean loss in ``eta``."""

    times: Callable[[Array], Array]
    diagonal: Array
    """(n,), averaged over the responses. It sets steps and scales, so it may be rough."""
    shift: Array | float = 0.0
    """The Hessian in the intercept: one number, or (q, q)."""


class Risk(Protocol):
    """A row whose share is 0 has no effect, and gets no residual."""

    def mean(self, eta: Array) -> Array: ...

    def residual(self, eta: Array) -> Array:
        """Minus the gradient of the mean."""

    def curvature(self, eta: Array) -> Curvature: ...

    def slack(self, eta: Array, residual: Array, mean: Array) -> Array | None:
        """The loss's part of the duality gap, given ``mean(eta)``; None without a conjugate."""

    def smoothed(self, residual: Array, width: Array) -> "Risk":
        """See ``Loss.smoothed``; the multiplier is given as a residual."""


class RowRisk(NamedTuple):
    """For a loss that is a sum over rows."""

    loss: "Loss"
    y: Array
    share: Array

    def mean(self, eta: Array) -> Array:
        return jnp.sum(self._weighted(self.loss.value(self.y, eta)))

    def residual(self, eta: Array) -> Array:
        return self._weighted(self.loss.residual(self.y, eta))

    def curvature(self, eta: Array) -> Curvature:
        if eta.ndim == 1:
            diagonal = -jax.jvp(self.residual, (eta,), (jnp.ones_like(eta),))[1]
            return Curvature(lambda move: diagonal * move, diagonal, jnp.sum(diagonal))
        change = jax.linearize(self.residual, eta)[1]

        def along(unit: Array) -> tuple[Array, Array]:
            bent = -change(jnp.broadcast_to(unit, eta.shape))
            return jnp.sum(bent * unit, axis=1), jnp.sum(bent, axis=0)

        diagonals, shift = lax.map(along, jnp.eye(eta.shape[1], dtype=eta.dtype))
        return Curvature(lambda move: -change(move), jnp.mean(diagonals, axis=0), shift)

    def slack(self, eta: Array, residual: Array, mean: Array) -> Array | None:
        conjugate = self.loss.conjugate(self.y, -self._unweighted(residual))
        if conjugate is None:
            return None
        return mean + jnp.sum(self._weighted(conjugate)) + jnp.sum(residual * eta)

    def smoothed(self, residual: Array, width: Array) -> "RowRisk":
        return self._replace(loss=self.loss.smoothed(self._unweighted(residual), width))

    def _weighted(self, values: Array) -> Array:
        share = by_row(self.share, values)
        return jnp.where(share > 0, share * values, 0)

    def _unweighted(self, values: Array) -> Array:
        share = by_row(self.share, values)
        return jnp.where(share > 0, values / share, 0)


def by_row(values: Array, like: Array) -> Array:
    """One value for each row, shaped to multiply (n,) or (n, q)."""
    return values.reshape(-1, *[1] * (like.ndim - 1))
