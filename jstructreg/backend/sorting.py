"""Sort the few entries of a vector that matter, in a time that depends on how few they are.

XLA's CPU sort calls its comparison through a pointer, and cannot be part of a kernel.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend import device
from jstructreg.backend.arrays import entry, with_entry
from jstructreg.backend.routine import routine
from jstructreg.backend.scans import take


class Ranking(NamedTuple):
    """The first ``count`` of ``order`` are the chosen places. The others are places, too."""

    order: Array
    count: Array

    def filled(self) -> Array:
        return jnp.arange(len(self.order), dtype="int32") < self.count

    def sort(self, values: Array) -> Array:
        """The chosen values in order, then zeros."""
        return jnp.where(self.filled(), take(values, self.order), 0)

    def unsort(self, values: Array, others: Array) -> Array:
        """``others``, with the first ``count`` values put in the chosen places."""
        if not device.on_cpu():
            places = jnp.where(self.filled(), self.order, len(others))
            return others.at[places].set(values, mode="drop")

        def put(k: Array, result: Array) -> Array:
            return with_entry(result, entry(self.order, k), entry(values, k))

        return lax.fori_loop(jnp.int32(0), self.count, put, others)


@routine
def largest_first(sizes: Array, chosen: Array) -> Ranking:
    """Rank the chosen sizes, which have no minus sign. NaN comes first.

    >>> sizes = jnp.array([2.0, 0.0, 5.0, 3.0])
    >>> largest_first(sizes, sizes > 2).sort(sizes).tolist()
    [5.0, 3.0, 0.0, 0.0]
    """
    keys = lax.bitcast_convert_type(sizes, f"int{8 * sizes.dtype.itemsize}")
    if not device.on_cpu():
        order = jnp.argsort(jnp.where(chosen, keys, -1), descending=True)
        return Ranking(order.astype("int32"), jnp.sum(chosen, dtype="int32"))
    return _merge_sort(keys, _compact(chosen))


def _compact(chosen: Array) -> Ranking:
    def note(j: Array, found: Ranking) -> Ranking:
        return Ranking(with_entry(found.order, found.count, j), found.count + entry(chosen, j))

    empty = Ranking(jnp.zeros(len(chosen), "int32"), jnp.int32(0))
    return lax.fori_loop(jnp.int32(0), jnp.int32(len(chosen)), note, empty)


def _merge_sort(keys: Array, found: Ranking) -> Ranking:
    count = found.count

    def merge_pairs(state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, width = state

        def emit(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            merged, left = carry
            start = k & -(2 * width)
            middle, stop = start + width, jnp.minimum(start + 2 * width, count)
            left = lax.select(k == start, start, left)
            right = middle + k - left
            a, b = entry(order, left), entry(order, right)
            from_left = (left < middle) & ((right >= stop) | (entry(keys, a) >= entry(keys, b)))
            return with_entry(merged, k, lax.select(from_left, a, b)), left + from_left

        return lax.fori_loop(jnp.int32(0), count, emit, (order, jnp.int32(0)))[0], 2 * width

    order, _ = lax.while_loop(lambda s: s[1] < count, merge_pairs, (found.order, jnp.int32(1)))
    return Ranking(order, count)
