import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.pytrees import register
from jstructreg.backend.routine import routine
from jstructreg.backend.rules import Rule
from jstructreg.backend.scans import largest, take, total_of
from jstructreg.penalties.base import Description, Penalty, store_array
from jstructreg.penalties.runs import Runs, check_vector, level_of, previous
from jstructreg.penalties.separable import soft_threshold
from jstructreg.penalties.total_variation import denoise, dual_norm


@register
@dataclasses.dataclass(frozen=True)
class FusedLasso(Description):
    """``lam * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) * sum(weights * abs(diff(coef))))``.

    ``weights`` is (p - 1,) or one number: 0 cuts the chain, and ``inf`` ties two neighbours. The
    chain skips unpenalised columns, and crosses them at the least of the weights on the way.

    >>> FusedLasso().prox(jnp.array([0.0, 1.0, 5.0]), step=2.0).tolist()
    [1.5, 1.5, 3.0]
    """

    l1_ratio: ArrayLike = 0.0
    weights: ArrayLike | None = None

    degree = 1
    ties = True

    def __post_init__(self) -> None:
        store_array(self, "weights")

    def on(self, p: int, left_out: Array | None, dtype: Any) -> Penalty:
        l1 = jnp.asarray(self.l1_ratio, dtype)
        weights = jnp.asarray(1 if self.weights is None else self.weights, dtype)
        edges = jnp.broadcast_to(_scaled(weights, 1 - l1), (p - 1,))
        if left_out is None:
            return Chain(l1, jnp.pad(edges, 1), Layout(None, None, p))
        # A jump belongs to the edge after the last penalised column that precedes it.
        kept = jnp.cumsum(~left_out, dtype="int32")
        edges = jax.ops.segment_min(edges, kept[:-1], p + 1)
        index = jnp.arange(p + 1, dtype="int32")
        edges = jnp.where((index > 0) & (index < kept[-1]), edges, 0)
        places = jnp.where(left_out, kept[-1] + index[:-1] - kept, kept - 1)
        columns = jnp.zeros_like(places).at[places].set(index[:-1])
        return Chain(l1, edges, Layout(columns, places, kept[-1]))

    def check(self, shape: tuple[int, ...]) -> None:
        check_vector("FusedLasso", shape, "joins neighbours along one chain")
        own = () if self.weights is None else np.shape(self.weights)
        if own not in ((), (shape[0] - 1,)):
            raise ValueError(
                f"penalty.weights must be ({shape[0] - 1},), one for each pair of neighbours, "
                f"or one number, not {own}"
            )
        if np.ndim(self.l1_ratio):
            raise ValueError(
                f"penalty.l1_ratio must be one number, not of shape {np.shape(self.l1_ratio)}"
            )

    def rules(self) -> Iterator[Rule]:
        yield Rule("penalty.l1_ratio", self.l1_ratio, lambda x: (x >= 0) & (x <= 1), "be in [0, 1]")
        yield Rule("penalty.weights", self.weights, lambda x: x >= 0, "be 0, positive or inf")

    def may_be_flat(self) -> bool:
        return is_traced(self.l1_ratio) or bool(np.any(np.asarray(self.l1_ratio) == 0))


def _scaled(weights: Array, factor: ArrayLike) -> Array:
    """An infinite weight ties its neighbours even when the factor is 0."""
    infinite = jnp.isinf(weights)
    return jnp.where(infinite, jnp.inf, factor * jnp.where(infinite, 0, weights))


class Layout(NamedTuple):
    """The chain holds the ``length`` penalised columns, then the others. ``None`` moves none."""

    columns: Array | None
    places: Array | None
    length: ArrayLike

    def along(self, coef: Array) -> Array:
        return coef.ravel() if self.columns is None else take(coef.ravel(), self.columns)

    def back(self, values: Array, like: Array) -> Array:
        return (values if self.places is None else take(values, self.places)).reshape(like.shape)


class Segments(NamedTuple):
    """The fused Lasso's active subspace: each run of equal neighbours moves as one."""

    layout: Layout
    runs: Runs
    active: Array

    def dimension(self) -> Array:
        return jnp.sum(self.runs.opens() & self.active, dtype="int32")

    @routine
    def project(self, direction: Array) -> Array:
        def one_mean(values: Array) -> Array:
            """Under pure fusion every certificate asks for this."""
            return jnp.full_like(values, total_of(values) / len(values))

        values = jnp.where(self.active, self.layout.along(direction), 0)
        means = lax.cond(self.runs.stop[0] == len(values), one_mean, self.runs.means, values)
        return self.layout.back(jnp.where(self.active, means, 0), direction)

    def snap(self, coef: Array) -> Array:
        return self.layout.back(self.runs.firsts(self.layout.along(coef)), coef)


@register
@dataclasses.dataclass(frozen=True)
class Chain(Penalty):
    """``FusedLasso``, as ``l1 * sum(abs(x)) + sum(edges[1:-1] * abs(diff(x)))``."""

    l1: Array
    edges: Array
    layout: Layout

    degree = 1
    ties = True
    polyhedral = True

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        values = self.layout.along(coef)
        jumps = values - previous(values)
        fusion = jnp.where(jumps == 0, 0, self.edges[:-1]) * jnp.abs(jumps)
        return jnp.sum(jnp.where(values == 0, 0, self.l1) * jnp.abs(values) + fusion) * lam

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        """Fuse, then shrink (Friedman et al.)."""
        level = level_of(step, lam, point)
        radii = jnp.minimum(_scaled(self.edges, level), jnp.finfo(point.dtype).max / 4)
        fused = denoise(self.layout.along(point), radii)
        return self.layout.back(soft_threshold(fused, level * self.l1), point)

    def entry_levels(self, pull: Array) -> Array:
        return jnp.full_like(pull, dual_norm(self.layout.along(pull), self.edges, self.l1))

    @routine
    def subspace(self, coef: Array) -> Segments:
        values, sparse = self.layout.along(coef), self.l1 > 0
        signs = jnp.sign(values)
        cuts = (self.edges[:-1] == 0) | (sparse & (signs != previous(signs)))
        runs = Runs.of_ties(values, largest(values), cuts)
        on_chain = jnp.arange(len(values), dtype="int32") < self.layout.length
        return Segments(self.layout, runs, on_chain & ~(sparse & (values == 0)))
