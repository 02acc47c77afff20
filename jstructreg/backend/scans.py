"""Running totals along a vector, in forms that a CPU kernel can hold."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend import device
from jstructreg.backend.arrays import Tree, entry, reduce_together, with_entry

STRIDE = 8
"""Values for one step of a long loop. A step passes its state through memory, which is slow."""


def take(values: Array, indices: Array) -> Array:
    """``values[indices]``, for indices that lie inside the array."""
    entries = jnp.asarray(values).at[indices]
    return entries.get(mode="promise_in_bounds", wrap_negative_indices=False)


def largest(values: Array) -> Array:
    """``max(abs(values))``, in the form that a kernel vectorises."""
    # XLA would store the operand of a lone reduction, and reduce it in several passes.
    return jnp.maximum(*reduce_together([], [values, values]))


def count_up(stop: ArrayLike, advance: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
    """``lax.fori_loop`` from 0. Its index is unsigned, so XLA need not clamp it from below."""
    return lax.fori_loop(jnp.uint32(0), jnp.asarray(stop, "uint32"), advance, state)


def accumulate(
    combine: Callable[[Tree, Tree], Tree],
    element: Callable[[Array], Tree],
    length: int,
    count: ArrayLike | None = None,
    *,
    reverse: bool = False,
) -> Tree:
    """``lax.associative_scan`` of ``element(k)`` for k below ``length``.

    Only the first ``count`` elements and results matter, so a CPU stops there.
    """
    if not device.on_cpu():
        elements = jax.vmap(element)(jnp.arange(length, dtype="uint32"))
        return lax.associative_scan(combine, elements, reverse=reverse)
    last = jnp.maximum(jnp.asarray(length if count is None else count, "uint32"), 1) - 1

    def advance(done: Array, carry: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        k = last - 1 - done if reverse else done + 1
        total = combine(carry[0], element(k))
        return total, with_entries(carry[1], k, total)

    first = element(last if reverse else jnp.uint32(0))
    return count_up(last, advance, (first, jax.tree.map(partial(jnp.full, length), first)))[1]


def with_entries(tree: Tree, index: Array, values: Tree) -> Tree:
    return jax.tree.map(lambda array, value: with_entry(array, index, value), tree, values)


class Sums(NamedTuple):
    """Sums held as two floats each, which doubles their precision."""

    high: Array
    low: Array

    @classmethod
    def single(cls, value: Array) -> "Sums":
        return cls(value, jnp.zeros_like(value))

    @classmethod
    def of(cls, values: Array, count: Array | None = None) -> "Sums":
        """Of the first 0, 1, ..., p values. The difference of two keeps a float's precision."""

        def element(k: Array) -> "Sums":
            return cls.single(jnp.where(k > 0, entry(values, k - 1), 0))

        return accumulate(Sums.plus, element, len(values) + 1, None if count is None else count + 1)

    def plus(self, other: "Sums") -> "Sums":
        """Knuth's error-free sum of the high parts, with its error moved to the low part."""
        total = self.high + other.high
        share = total - self.high
        low = (self.high - (total - share)) + (other.high - share) + (self.low + other.low)
        high = total + low
        return Sums(high, low - (high - total))

    def add(self, value: Array) -> "Sums":
        """Kahan's sum: twice as quick as ``plus``, but each value may suffer one rounding."""
        value += self.low
        high = self.high + value
        return Sums(high, value - (high - self.high))

    def since(self, earlier: "Sums") -> Array:
        return (self.high - earlier.high) + (self.low - earlier.low)

    def at(self, indices: Array) -> "Sums":
        return Sums(take(self.high, indices), take(self.low, indices))

    def between(self, start: Array, stop: Array) -> Array:
        """``sum(values[start:stop])`` for each pair."""
        return self.at(stop).since(self.at(start))


def total_of(values: Array) -> Array:
    """``sum(values)``, with an error that does not grow with their number."""
    rows = jnp.pad(values, (0, -len(values) % STRIDE)).reshape(-1, STRIDE)
    return Sums.of(jnp.sum(rows, axis=1)).high[-1]
