"""Running totals along a vector, in forms that a CPU kernel can hold."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend import device
from jstructreg.backend.arrays import Tree, pick, with_entry


def take(values: Array, indices: Array) -> Array:
    """``values[indices]``, for indices that lie inside the array."""
    entries = jnp.asarray(values).at[indices]
    return entries.get(mode="promise_in_bounds", wrap_negative_indices=False)


def accumulate(
    combine: Callable[[Tree, Tree], Tree],
    elements: Tree,
    count: Array | None = None,
    *,
    reverse: bool = False,
) -> Tree:
    """``lax.associative_scan``, where only the first ``count`` elements and results matter."""
    if not device.on_cpu():
        return lax.associative_scan(combine, elements, reverse=reverse)
    length = jnp.int32(len(jax.tree.leaves(elements)[0])) if count is None else count

    def place(k: Array) -> Array:
        return length - 1 - k if reverse else k

    def advance(k: Array, carry: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        total = combine(carry[0], pick(elements, place(k)))
        return total, jax.tree.map(lambda x, new: with_entry(x, place(k), new), carry[1], total)

    first = pick(elements, place(jnp.int32(0)))
    return lax.fori_loop(jnp.int32(1), length, advance, (first, elements))[1]


class Sums(NamedTuple):
    """The sums of the first 0, 1, ..., p values, each as two floats that double its precision.

    A difference of two of them is then as accurate as if the values between were summed alone.
    """

    high: Array
    low: Array

    @classmethod
    def of(cls, values: Array, count: Array | None = None) -> Self:
        values = jnp.pad(values, (1, 0))
        count = None if count is None else count + 1
        return accumulate(cls._plus, cls(values, jnp.zeros_like(values)), count)

    def _plus(self, other: Self) -> Self:
        """Knuth's error-free sum of the high parts, with its error moved to the low part."""
        total = self.high + other.high
        share = total - self.high
        low = (self.high - (total - share)) + (other.high - share) + (self.low + other.low)
        high = total + low
        return type(self)(high, low - (high - total))

    def since(self, earlier: Self) -> Array:
        return (self.high - earlier.high) + (self.low - earlier.low)

    def at(self, indices: Array) -> Self:
        return type(self)(take(self.high, indices), take(self.low, indices))

    def between(self, start: Array, stop: Array) -> Array:
        """``sum(values[start:stop])`` for each pair."""
        return self.at(stop).since(self.at(start))
