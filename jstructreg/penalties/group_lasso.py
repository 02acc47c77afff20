import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide, epsilon
from jstructreg.backend.pytrees import register
from jstructreg.penalties.base import Penalty
from jstructreg.penalties.groups import Grouped, Groups, root
from jstructreg.penalties.lasso import Lasso


@register
@dataclasses.dataclass(frozen=True)
class GroupLasso(Grouped):
    """``lam * sum(weights[g] * norm(coef[groups == g]))``, which selects whole groups.

    Args:
        groups: One label a column, of any type and in any order. With several responses, a group
            holds its columns' coefficients for them all; ``None`` then makes each column a group.
        weights: One for each label, in sorted order, or one for all. 0 leaves a group unpenalised
            and ``inf`` excludes it. The default is the root of its number of penalised columns.

    >>> penalty = GroupLasso(["a", "b", "a"], weights=2.5)
    >>> penalty.prox(jnp.array([3.0, 2.0, 4.0]), step=1.0).tolist()
    [1.5, 0.0, 2.0]
    """

    groups: Any = dataclasses.field(default=None, metadata={"static": True})
    weights: ArrayLike | None = None

    def on(self, p: int, left_out: Array | None, dtype: Any) -> "GroupNorm":
        return GroupNorm(*self.lay_out(p, left_out, dtype))

    def column_weights(self) -> ArrayLike:
        return self.group_weights()


@register
@dataclasses.dataclass(frozen=True)
class GroupNorm(Penalty):
    """The group Lasso as the solvers use it: a Lasso on the groups' norms."""

    groups: Groups
    weights: Array
    """Of each column's group. A leader is in its own group, so they serve as the groups' too."""

    degree = 1

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        return Lasso(self.weights).value(self.groups.norms(coef), lam)

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        # In units of the threshold, only norms near 1 matter. Nothing that could overflow or
        # underflow changes the result, which saves the pass that ``norms`` makes to find a scale.
        threshold = step * Lasso(self.weights).strength(lam, point)
        slight = epsilon(point) / 8
        negligible = threshold <= slight * jnp.abs(point)
        ratio = jnp.where(negligible, 1 / slight, point / jnp.where(negligible, 1, threshold))
        # Not ``rsqrt``, which in float64 takes a CPU four times as long as a root and a division.
        norms = jnp.maximum(root(self.groups.spread(self.groups.sum(ratio * ratio), point)), 1)
        return jnp.where(norms == 1, 0, point - point / norms)

    def pool(self, values: Array) -> Array:
        return self.groups.spread(self.groups.max(values), values)

    def entry_levels(self, pull: Array) -> Array:
        levels = divide(self.groups.norms(pull), self.weights)
        return jnp.broadcast_to(self.groups.spread(levels, pull), pull.shape)

    def restrict(self, columns: Array) -> "GroupNorm":
        return GroupNorm(self.groups.restrict(columns), self.weights[columns])

    def column_weights(self) -> Array:
        return self.weights
