"""A penalty as the solvers see it: on the design's scale, with bounds and unpenalised columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.penalties import Penalty


class Term(NamedTuple):
    """Everything in the objective but the loss, for coefficients of shape (p,) or (q, p)."""

    penalty: Penalty
    factor: Array
    """Solver coefficients are ``factor`` times those that the penalty is charged on."""
    free: Array | None
    """The unpenalised columns. ``None`` promises that there are none."""
    bounds: tuple[Array, Array] | None

    def value(self, coef: Array, lam: ArrayLike) -> Array:
        return self.penalty.value(self.penalised(coef / self.factor).T, lam)

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike) -> Array:
        inverse = 1 / self.factor  # it leaves the solver's loop, and a division would not
        steps = jnp.minimum(step * inverse * inverse, jnp.finfo(point.dtype).max)
        steps = jnp.broadcast_to(steps, point.shape)
        moved = self.penalty.prox(self.penalised(point * inverse).T, steps.T, lam).T
        moved = moved * self.factor
        return self.clip(moved if self.free is None else jnp.where(self.free, point, moved))

    def entry_levels(self, pull: Array) -> Array:
        return self.penalty.entry_levels(self.penalised(pull * self.factor).T).T

    def conjugate(self, pull: Array, lam: ArrayLike) -> Array:
        return self.penalty.conjugate(self.penalised(pull * self.factor).T, lam)

    def penalised(self, values: Array) -> Array:
        """The values, with 0 in the unpenalised columns."""
        return values if self.free is None else jnp.where(self.free, 0, values)

    def weights(self) -> Array:
        """Each column's weight in the penalty."""
        weights = jnp.asarray(self.penalty.column_weights(), self.factor.dtype)
        return self.penalised(jnp.broadcast_to(weights, self.factor.shape))

    def clip(self, coef: Array) -> Array:
        return coef if self.bounds is None else jnp.clip(coef, *self.bounds)

    def blocked(self, coef: Array, direction: Array) -> Array:
        """Where a bound stops a move in this direction."""
        if self.bounds is None:
            return jnp.zeros(coef.shape, bool)
        return jnp.where(direction > 0, coef >= self.bounds[1], coef <= self.bounds[0])

    def net_pull(self, coef: Array, pull: Array, lam: ArrayLike) -> Array:
        """The pull, less the multipliers of the bounds that hold coefficients back.

        With it, the gap and the optimality conditions are those of a problem without bounds.
        """
        if self.bounds is None:
            return pull
        resistance = jnp.where(coef == 0, 0, jax.grad(self.value)(coef, lam))
        return jnp.where(self.blocked(coef, pull - resistance), resistance, pull)

    def active(self, coef: Array) -> Array:
        """The coefficients that are held neither at 0 nor at a bound."""
        return (coef != 0) & ~self.blocked(coef, coef)

    def restrict(self, columns: Array) -> "Term":
        """The term on these columns. An index past the last stands for an idle copy of it."""
        columns = jnp.minimum(columns, len(self.factor) - 1)
        return Term(self.penalty.restrict(columns), *jax.tree.map(lambda x: x[columns], self[1:]))
