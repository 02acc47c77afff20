"""Sort the few entries of a vector that matter, in a time that depends on how few they are.

XLA's CPU sort calls its comparison through a pointer, and cannot be part of a kernel.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend import device
from jstructreg.backend.arrays import entry, span, with_entry
from jstructreg.backend.routine import routine
from jstructreg.backend.scans import count_up, take

_TILE = 128
_UNROLL = 4


class Ranking(NamedTuple):
    """The first ``size`` of ``order`` are the chosen places. The others are places, too."""

    order: Array
    size: Array

    def filled(self) -> Array:
        return jnp.arange(len(self.order), dtype="uint32") < self.size

    def sort(self, values: Array) -> Array:
        """The chosen values in order, then zeros."""
        return jnp.where(self.filled(), take(values, self.order), 0)

    def unsort(self, values: Array, others: Array) -> Array:
        """``others``, with the first ``size`` values put in the chosen places."""
        if not device.on_cpu():
            places = jnp.where(self.filled(), self.order, len(others))
            return others.at[places].set(values, mode="drop")

        def put(k: Array, result: Array) -> Array:
            return with_entry(result, entry(self.order, k), entry(values, k))

        return count_up(self.size, put, others)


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
        return Ranking(order.astype("uint32"), jnp.sum(chosen, dtype="uint32"))
    found = _compact(chosen)
    ranking = _sort_tiles(keys, found)
    return ranking if len(sizes) <= _TILE else _merge_tiles(keys, ranking)


def _compact(chosen: Array) -> Ranking:
    padded = jnp.pad(chosen, (0, -len(chosen) % _UNROLL))

    def note(group: Array, found: Ranking) -> Ranking:
        for j in (_UNROLL * group + i for i in range(_UNROLL)):
            found = Ranking(with_entry(found.order, found.size, j), found.size + entry(padded, j))
        return found

    # Every place is written down, and kept only if the count then moves on.
    empty = Ranking(jnp.zeros(len(chosen) + 1, "uint32"), jnp.uint32(0))
    order, count = count_up(len(padded) // _UNROLL, note, empty)
    return Ranking(jnp.minimum(order[:-1], len(chosen) - 1), count)


def _sort_tiles(keys: Array, found: Ranking) -> Ranking:
    """Within its tile, an entry's rank is the number that beat it, which one vector pass counts."""
    width = min(_TILE, len(keys))

    def fetch(k: Array, own: Array) -> Array:
        return with_entry(own, k, entry(keys, entry(found.order, k)))

    def place(k: Array, order: Array) -> Array:
        start = k - lax.rem(k, jnp.uint32(width))
        earlier = jnp.arange(width, dtype=keys.dtype) < (k - start).astype(keys.dtype)
        rank = jnp.sum(span(own, start, width) > entry(own, k) - earlier, dtype=keys.dtype)
        return with_entry(order, start + rank.astype("uint32"), entry(found.order, k))

    own = count_up(found.size, fetch, jnp.full(len(keys) + -len(keys) % width, -1, keys.dtype))
    return Ranking(count_up(found.size, place, found.order), found.size)


class _Sorted(NamedTuple):
    """``order`` is sorted within each stretch of this width."""

    order: Array
    width: Array


def _merge_tiles(keys: Array, tiles: Ranking) -> Ranking:
    count = tiles.size

    def merge_pairs(state: _Sorted) -> _Sorted:
        order, width = state

        def emit(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            merged, left = carry
            start = k & ~(2 * width - 1)
            middle, stop = start + width, jnp.minimum(start + 2 * width, count)
            left = lax.select(k == start, start, left)
            right = middle + k - left
            a, b = entry(order, left), entry(order, right)
            from_left = (left < middle) & ((right >= stop) | (entry(keys, a) >= entry(keys, b)))
            return with_entry(merged, k, lax.select(from_left, a, b)), left + from_left

        return _Sorted(count_up(count, emit, (order, jnp.uint32(0)))[0], 2 * width)

    start = _Sorted(tiles.order, jnp.uint32(_TILE))
    return Ranking(lax.while_loop(lambda x: x.width < count, merge_pairs, start).order, count)
