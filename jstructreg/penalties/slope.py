import dataclasses
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide, entry, module_of
from jstructreg.backend.pytrees import register
from jstructreg.backend.routine import routine
from jstructreg.backend.rules import Rule, non_negative
from jstructreg.backend.scans import largest
from jstructreg.backend.sorting import Ranking, largest_first
from jstructreg.penalties.base import Description, Penalty, store_array
from jstructreg.penalties.clusters import Clusters, clusters_of
from jstructreg.penalties.isotonic import falling_fit
from jstructreg.penalties.runs import check_vector, level_of

_SCREENINGS = 3
_EXACT_SHARE = 0.5
"""Entry levels are exact down to this share of the largest."""


@register
@dataclasses.dataclass(frozen=True)
class Slope(Description):
    """The sorted l1 norm, ``lam * sum(weights * sort(abs(coef), descending=True))``.

    ``weights`` is (p,) and never rises. It defaults to the normal quantiles of ``1 - q * j / 2p``,
    which aim at a false discovery rate of ``q``. Unpenalised columns do not count in that p, and
    leave the last of any given weights unused.

    >>> Slope([3.0, 1.0, 1.0]).prox(jnp.array([-4.0, 5.0, 0.5]), step=1.0).tolist()
    [-2.5, 2.5, 0.0]
    """

    weights: ArrayLike | None = None
    q: ArrayLike = 0.1

    degree = 1
    ties = True
    calibrated = True

    def __post_init__(self) -> None:
        store_array(self, "weights")

    def on(self, p: int, left_out: Array | None, dtype: Any) -> Penalty:
        if self.weights is not None:
            return SortedL1(jnp.asarray(self.weights, dtype))
        count = p if left_out is None else jnp.maximum(p - jnp.sum(left_out), 1).astype(dtype)
        share = jnp.minimum(jnp.arange(1, p + 1, dtype=dtype) / count, 1)
        return SortedL1(jnp.abs(ndtri(jnp.asarray(self.q, dtype) * share / 2)))

    def check(self, shape: tuple[int, ...]) -> None:
        check_vector("Slope", shape, "ranks single coefficients")
        if self.weights is not None and (own := np.shape(self.weights)) != shape[:1]:
            raise ValueError(
                f"penalty.weights must be {shape[:1]}, one a rank, not {own}; "
                "unpenalised columns count too, and leave the last weights unused"
            )
        if np.ndim(self.q):
            raise ValueError(f"penalty.q must be one number, not of shape {np.shape(self.q)}")

    def rules(self) -> Iterator[Rule]:
        yield Rule("penalty.q", self.q, lambda q: (q > 0) & (q <= 1), "be above 0 and at most 1")
        yield non_negative("penalty.weights", self.weights)
        yield Rule("penalty.weights", self.weights, _never_rises, "not rise; sort largest first")

    def column_weights(self) -> ArrayLike:
        if self.weights is None:
            return 1.0
        module = module_of(self.weights)
        return module.where(module.any(module.asarray(self.weights) != 0), 1.0, 0.0)


def _never_rises(weights: Any) -> Any:
    weights = weights.ravel()
    return weights <= weights[np.maximum(np.arange(len(weights)) - 1, 0)]


@register
@dataclasses.dataclass(frozen=True)
class SortedL1(Penalty):
    """``Slope``, with a weight for each rank."""

    weights: Array

    degree = 1
    ties = True
    polyhedral = True

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        sizes = jnp.abs(coef.ravel())
        ranking = largest_first(lax.stop_gradient(sizes), sizes != 0)
        return jnp.sum(self.weights * ranking.sort(sizes)) * lam

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        thresholds = level_of(step, lam, point) * self.weights
        return _shrink(point.ravel(), thresholds).reshape(point.shape)

    def entry_levels(self, pull: Array) -> Array:
        return _entry_levels(jnp.abs(pull.ravel()), self.weights).reshape(pull.shape)

    def restrict(self, columns: Array) -> "SortedL1":
        spare = max(len(columns) - len(self.weights), 0)
        return SortedL1(jnp.pad(self.weights[: len(columns)], (0, spare), mode="edge"))

    def subspace(self, coef: Array) -> Clusters:
        return clusters_of(coef.ravel())


@routine
def _shrink(point: Array, thresholds: Array) -> Array:
    """Bogdan et al.'s prox: the falling fit to the sorted sizes less their thresholds."""
    sizes = jnp.abs(point)
    ranking = _contenders(sizes, thresholds)
    fit = falling_fit(ranking.sort(sizes) - thresholds, jnp.ones_like(sizes), ranking.size)
    shrunk = ranking.unsort(fit, jnp.zeros_like(sizes))
    return jnp.where(shrunk <= 0, 0, jnp.where(point < 0, -shrunk, shrunk))


@routine
def _entry_levels(sizes: Array, weights: Array) -> Array:
    """The falling fit to the sorted sizes over their weights. Low levels only keep their order."""
    floor = _EXACT_SHARE * divide(largest(sizes), weights[0])
    ranking = _contenders(sizes, jnp.where(weights == 0, 0, floor * weights))
    fit = falling_fit(ranking.sort(sizes), weights, ranking.size)
    last = jnp.maximum(ranking.size, 1) - 1
    return ranking.unsort(fit, jnp.minimum(divide(sizes, entry(weights, last)), entry(fit, last)))


def _contenders(sizes: Array, thresholds: Array) -> Ranking:
    """Rank all but a tail of sizes that are under their thresholds, which the prox sets to 0.

    If only k sizes contend, any that is under the kth threshold is under its own.
    """
    chosen = ~(sizes <= thresholds[-1])
    for _ in range(_SCREENINGS):
        last = jnp.maximum(jnp.sum(chosen, dtype="int32") - 1, 0)
        chosen = ~(sizes <= entry(thresholds, last))
    return largest_first(sizes, chosen)
