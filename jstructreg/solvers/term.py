"""A penalty as the solvers see it: on the design's scale, with bounds and unpenalised columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import epsilon
from jstructreg.penalties import Penalty
from jstructreg.penalties.subspace import Subspace


class Directions(NamedTuple):
    """Some columns, and a subspace of the others, for the coefficients of a balanced term."""

    free: Array | None
    subspace: Subspace | None

    def project(self, direction: Array) -> Array:
        inside = jnp.zeros_like(direction)
        if self.subspace is not None:
            own = direction if self.free is None else jnp.where(self.free, inside, direction)
            inside = self.subspace.project(own.T).T
        return inside if self.free is None else jnp.where(self.free, direction, inside)

    def dimension(self) -> Array:
        """For one response, as far as the columns go."""
        columns = 0 if self.free is None else jnp.sum(self.free, dtype="int32")
        return columns + (jnp.int32(0) if self.subspace is None else self.subspace.dimension())


class Term(NamedTuple):
    """Everything in the objective but the loss, for coefficients of shape (p,) or (q, p)."""

    penalty: Penalty
    factor: Array
    """Solver coefficients are ``factor`` times those that the penalty is charged on."""
    free: Array | None
    """The unpenalised columns. ``None`` promises that there is no unpenalised direction."""
    bounds: tuple[Array, Array] | None
    flat: Subspace | None = None
    """Other directions that cost nothing, such as a constant under pure fusion."""
    top: Array | None = None
    """``lambda_max``, once it is known. Rounding in a dual norm is measured against it."""
    pooled: Array | None = None
    """The factor of ``balanced()``, if it has been worked out."""

    def value(self, coef: Array, lam: ArrayLike) -> Array:
        return self.penalty.value(self._charged(coef), lam)

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike) -> Array:
        """Of a balanced term."""
        inverse = 1 / self.factor  # it leaves the solver's loop, and a division would not
        steps = jnp.minimum(step * inverse * inverse, jnp.finfo(point.dtype).max)
        steps = jnp.broadcast_to(steps, point.shape) if steps.ndim else steps
        moved = self.penalty.prox(self.penalised(point * inverse).T, steps.T, lam).T
        moved = moved * self.factor
        return self.clip(moved if self.free is None else jnp.where(self.free, point, moved))

    def balanced(self, lengths: Array | None = None) -> tuple[Array, "Term"]:
        """A unit for each coefficient, and the term for coefficients measured in those units.

        Columns of these lengths (by default 1) then have unit length, or as near as the prox
        allows: columns that share a step share a factor, which is that of the longest.
        """
        one = jnp.ones((), self.factor.dtype)
        if self.penalty.separable and lengths is None:
            return one, self
        known = self.pooled if lengths is None else None
        lengths = one if lengths is None else lengths.astype(one.dtype)
        factor = self.factor * lengths
        if self.penalty.separable:
            bounds = jax.tree.map(lambda bound: bound * lengths, self.bounds)
            return 1 / lengths, self._replace(factor=factor, bounds=bounds)
        factor = self.penalty.pool(self.penalised(factor)) if known is None else known
        factor = jnp.where(factor > 0, factor, 1)
        unit = self.factor / factor
        unit = unit if self.free is None else jnp.where(self.free, 1 / lengths, unit)
        return unit, self._replace(factor=factor, pooled=factor)

    def restored(self, balanced: "Term", unit: Array, coef: Array) -> Array:
        """The way back from balanced coefficients, exactly on a bound where they are."""
        if self.bounds is None:
            return coef * unit
        wall = jnp.where(coef > 0, self.bounds[1], self.bounds[0])
        return jnp.where(balanced.blocked(coef, coef) & (coef != 0), wall, self.clip(coef * unit))

    def optimality(self, coef: Array, pull: Array, lam: ArrayLike, step: ArrayLike) -> Array:
        """The size of the objective's least subgradient, as one proximal step shows it."""
        unit, balanced = self.balanced()
        coef = coef / unit
        move = balanced.majorised(coef, lam).prox(coef + step * unit * pull, step, lam) - coef
        blur = jnp.max(jnp.abs(coef)) if self.penalty.ties else jnp.abs(coef)
        return jnp.maximum(jnp.abs(move) - 8 * epsilon(coef) * blur, 0) / (step * unit)

    def majorised(self, coef: Array, lam: ArrayLike) -> "Term":
        return self._replace(penalty=self.penalty.majorant(self._charged(coef), lam))

    def directions(self, anchor: Array | None = None) -> Directions:
        """The unpenalised ones, and those that keep the structure of ``anchor``."""
        own = self.flat if anchor is None else self.penalty.subspace(self._charged(anchor))
        return Directions(self.free, own)

    def tangents(self, coef: Array) -> Directions | None:
        own = self.penalty.tangents(self._charged(coef))
        return None if own is None else Directions(self.free, own)

    def snapped(self, coef: Array) -> tuple[Array, Array]:
        """``coef / factor`` with exact ties, and the dimension of its active subspace."""
        if not self.penalty.ties:
            return coef / self.factor, jnp.sum(self.active(coef), dtype="int32")
        charged, own = self._charged(coef), coef / self.factor
        subspace = self.penalty.subspace(charged)
        tied = subspace.snap(charged).T
        if self.free is None:
            return tied, subspace.dimension()
        free = jnp.sum(self.free & (coef != 0), dtype="int32")
        return jnp.where(self.free, own, tied), subspace.dimension() + free

    def _charged(self, coef: Array) -> Array:
        """The coefficients as the penalty sees them."""
        return self.penalised(coef / self.factor).T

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

    def columns_with(self, mask: Array) -> Array:
        """The columns in which a mask of coefficients has an entry, and the unpenalised ones."""
        columns = mask if mask.ndim == 1 else jnp.any(mask, axis=0)
        return columns if self.free is None else columns | self.free

    def active(self, coef: Array) -> Array:
        """The coefficients that are held neither at 0 nor at a bound."""
        return (coef != 0) & ~self.blocked(coef, coef)

    def restrict(self, columns: Array, p: int) -> "Term":
        """The term on these of p columns. An index past the last stands for an idle copy of it."""
        columns = jnp.minimum(columns, p - 1)
        arrays = self.factor, self.free, self.bounds, self.pooled
        factor, free, bounds, pooled = jax.tree.map(lambda x: x[columns] if x.ndim else x, arrays)
        return Term(self.penalty.restrict(columns), factor, free, bounds, None, self.top, pooled)
