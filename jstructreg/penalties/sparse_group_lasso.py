import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide, epsilon, module_of
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.penalties.base import Penalty
from jstructreg.penalties.group_lasso import GroupNorm
from jstructreg.penalties.groups import Grouped, Groups, root
from jstructreg.penalties.lasso import Lasso

_MAX_NEWTON_STEPS = 40


@register
@dataclasses.dataclass(frozen=True)
class SparseGroupLasso(Grouped):
    """``l1_ratio`` times the Lasso, plus ``1 - l1_ratio`` times ``GroupLasso(groups, weights)``.

    It selects groups, and coefficients within them. A weight of 0 leaves only the Lasso's part.

    >>> penalty = SparseGroupLasso([0, 0, 0, 1], l1_ratio=0.5, weights=2.5)
    >>> penalty.prox(jnp.array([4.0, 0.5, 5.0, 3.0]), step=2.0).tolist()
    [1.5, 0.0, 2.0, 0.0]
    """

    groups: Any = dataclasses.field(metadata={"static": True})
    l1_ratio: ArrayLike = 0.5
    weights: ArrayLike | None = None

    def on(self, p: int, left_out: Array | None, dtype: Any) -> "SparseGroupNorm":
        groups, weights = self.lay_out(p, left_out, dtype)
        l1_ratio = jnp.asarray(self.l1_ratio, dtype)
        return SparseGroupNorm(l1_ratio, GroupNorm(groups, _share(1 - l1_ratio, weights)))

    def column_weights(self) -> ArrayLike:
        module = module_of(self)
        l1_ratio = module.asarray(self.l1_ratio)
        return l1_ratio + _share(1 - l1_ratio, self.group_weights(), module)

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("l1_ratio", self.l1_ratio, lambda x: jnp.ndim(x) == 0, "be one number")
        yield Rule("l1_ratio", self.l1_ratio, lambda x: (x >= 0) & (x <= 1), "lie in [0, 1]")


def _share(fraction: Any, weights: Any, module: Any = jnp) -> Any:
    """``fraction * weights``. Exclusion holds at a fraction of 0 too."""
    excluded = module.isinf(weights)
    return module.where(excluded, weights, fraction * module.where(excluded, 0, weights))


@register
@dataclasses.dataclass(frozen=True)
class SparseGroupNorm(Penalty):
    """The sparse group Lasso as the solvers use it."""

    l1_ratio: Array
    grouped: GroupNorm
    """Its weights hold the factor ``1 - l1_ratio``."""

    degree = 1

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        return Lasso().value(coef, lam * self.l1_ratio) + self.grouped.value(coef, lam)

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        return self.grouped.prox(Lasso().prox(point, step, lam * self.l1_ratio), step, lam)

    def pool(self, values: Array) -> Array:
        return self.grouped.pool(values)

    def entry_levels(self, pull: Array) -> Array:
        """A coefficient moves once its group does and its own pull beats the l1 part."""
        groups, total = self.grouped.groups, self.column_weights()
        sizes, unit = groups.rescale(jnp.abs(pull))
        # Over the total weight, the two parts sum to 1. Those of 0 or inf act by the division.
        l1_part = self.l1_ratio / jnp.where(total == 0, 1, total)
        levels = divide(unit * _group_levels(groups, sizes, l1_part), total)
        own = jnp.where(self.l1_ratio == 0, jnp.inf, divide(jnp.abs(pull), self.l1_ratio))
        return jnp.minimum(groups.spread(levels, pull), own)

    def restrict(self, columns: Array) -> "SparseGroupNorm":
        return SparseGroupNorm(self.l1_ratio, self.grouped.restrict(columns))

    def column_weights(self) -> Array:
        return self.l1_ratio + self.grouped.weights


class _Search(NamedTuple):
    levels: Array
    rising: Array
    n_steps: Array


def _group_levels(groups: Groups, sizes: Array, l1_part: Array) -> Array:
    """For each group, the t at which ``norm(max(sizes - l1_part * t, 0)) = (1 - l1_part) * t``.

    The difference of the two sides is convex and falls, and the largest size is at most its root.
    So Newton's method rises from there to the root, and needs no sort.
    """

    def newton(levels: Array, sizes: Array, l1_part: Array) -> Array:
        beyond = jnp.maximum(sizes - groups.spread(l1_part * levels, sizes), 0)
        norm = root(groups.sum(beyond * beyond))
        slope = l1_part * groups.sum(beyond) / jnp.where(norm == 0, 1, norm) + (1 - l1_part)
        return levels + (norm - (1 - l1_part) * levels) / jnp.where(norm == 0, 1, slope)

    def advance(search: _Search) -> _Search:
        levels = jnp.maximum(newton(search.levels, *constants), search.levels)
        rising = jnp.any(levels > search.levels * (1 + 16 * epsilon(levels)))
        return _Search(levels, rising, search.n_steps + 1)

    constants = lax.stop_gradient((sizes, l1_part))
    start = _Search(groups.max(constants[0]), jnp.array(True), jnp.int32(0))
    end = lax.while_loop(lambda s: s.rising & (s.n_steps < _MAX_NEWTON_STEPS), advance, start)
    return newton(end.levels, sizes, l1_part)  # a step from the root has the root's derivatives
