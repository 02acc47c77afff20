"""A sparse matrix by columns, whose products cost only the entries of the columns that they use."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jstructreg.backend import device
from jstructreg.backend.arrays import entry, span, with_entry
from jstructreg.backend.implicit import linear_map, moves, partial_jvp
from jstructreg.backend.pytrees import register
from jstructreg.backend.routine import routine
from jstructreg.backend.scans import count_up, take

TILE = 8
"""Entries for one step of a loop. So many of padding must follow the last."""


@register
@dataclasses.dataclass(frozen=True)
class Compressed:
    """Entries in the order of their columns, none repeated; then padding, in a column p."""

    values: Any
    rows: Any
    columns: Any
    starts: Any
    """(p + 1,): column j has the entries ``starts[j]:starts[j + 1]``."""
    n: int = dataclasses.field(metadata={"static": True})

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, len(self.starts) - 1

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def __len__(self) -> int:
        return self.n

    def holding(self, values: Any) -> "Compressed":
        return dataclasses.replace(self, values=values)

    def astype(self, dtype: Any) -> "Compressed":
        return self.holding(self.values.astype(dtype))


def _same(values: Array) -> Array:
    return values


class Entries(NamedTuple):
    """What k columns store, each entry as ``(x - centre) * gain``. The matrix is never copied.

    A product has the precision of its operand, which is one vector or has several side by side.
    """

    matrix: Compressed
    columns: Array
    """The index p stands for a column of zeros."""
    centre: Array
    gain: Array

    @classmethod
    def of(cls, matrix: Compressed, centre: Any = 0, gain: Any = 1) -> "Entries":
        p = matrix.shape[1]
        numbers = (jnp.broadcast_to(jnp.asarray(x, matrix.dtype), p) for x in (centre, gain))
        return cls(matrix, jnp.arange(p, dtype="int32"), *numbers)

    def times(self, coef: Array) -> Array:
        """A CPU passes over the zeros of ``coef``."""
        return _product(False, _same, self, coef)

    def correlate(self, values: Array, change: Callable[[Array], Array] = _same) -> Array:
        """The product of the transpose, after a ``change`` to each entry."""
        return _product(True, change, self, values)

    def _by_entry(self, values: Array) -> Array:
        """From a value for each of the k columns to one for each entry, or 0 outside them."""
        p = self.matrix.shape[1]
        whole = jnp.zeros((p, *values.shape[1:]), values.dtype).at[self.columns].add(values)
        return whole.at[self.matrix.columns].get(mode="fill", fill_value=0)

    def _values(self) -> Array:
        return (self.matrix.values - self._by_entry(self.centre)) * self._by_entry(self.gain)


def _scattered_times(entries: Entries, operand: Array, change: Callable) -> Array:
    terms = (change(entries._values()).astype(operand.dtype) * entries._by_entry(operand).T).T
    return jax.ops.segment_sum(terms, entries.matrix.rows, entries.matrix.n)


def _scattered_correlate(entries: Entries, operand: Array, change: Callable) -> Array:
    matrix = entries.matrix
    terms = (change(entries._values()).astype(operand.dtype) * take(operand, matrix.rows).T).T
    sums = jax.ops.segment_sum(terms, matrix.columns, matrix.shape[1], indices_are_sorted=True)
    return sums.at[entries.columns].get(mode="fill", fill_value=0)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _product(transposed: bool, change: Callable, entries: Entries, operand: Array) -> Array:
    return _apply(transposed, change, entries, operand)


@partial(_product.defjvp, symbolic_zeros=True)
def _product_tangent(transposed: bool, change: Callable, given: tuple, moved: tuple) -> tuple:
    """Only a derivative in the entries needs the scatter, which holds them once for each vector."""
    entries, operand = given
    forward, backward = (
        partial(_apply, way, change, entries) for way in (transposed, not transposed)
    )
    value = forward(operand)
    tangent = jnp.zeros_like(value)
    if moves(moved[1]):
        tangent = linear_map(forward, backward, moved[1], len(value))
    if any(map(moves, jax.tree.leaves(moved[0]))):
        scattered = _scattered_correlate if transposed else _scattered_times
        own = partial(scattered, operand=operand, change=change)
        tangent += partial_jvp(own, (entries,), moved[:1])[1]
    return value, tangent


@partial(jax.jit, static_argnums=(0, 1))
def _apply(transposed: bool, change: Callable, entries: Entries, operand: Array) -> Array:
    """A scatter suits a GPU. A CPU's loops are 3 to 6 times faster."""
    if not device.on_cpu():
        return (_scattered_correlate if transposed else _scattered_times)(entries, operand, change)
    looped = partial(_sum_columns if transposed else _add_columns, change=change)

    @custom_vmap
    def product(entries: Entries, operand: Array) -> Array:
        return routine(looped)(entries, operand)

    @product.def_vmap
    def _in_one_pass(_: int, batched: list, entries: Entries, operand: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda varies: 0 if varies else None, tuple(batched))
            return jax.vmap(routine(looped), axes)(entries, operand), True
        return jnp.moveaxis(product(entries, jnp.moveaxis(operand, 0, -1)), -1, 0), True

    return product(entries, operand)


def _fold(
    entries: Entries, k: Array, wanted: Any, change: Callable, absorb: Callable, state: Array
) -> Array:
    """``absorb(state, values, rows)`` over the kth column's tiles, with zeros past its end."""
    matrix, column = entries.matrix, entry(entries.columns, k)
    start, stop = (entry(matrix.starts, column + i).astype("uint32") for i in (0, 1))
    centre, gain = entry(entries.centre, k), entry(entries.gain, k)

    def tile(turn: Array, state: Array) -> Array:
        first = start + TILE * turn
        values = change((span(matrix.values, first, TILE) - centre) * gain)
        values = jnp.where(lax.iota("uint32", TILE) < stop - first, values, 0).astype(state.dtype)
        return absorb(state, values, span(matrix.rows, first, TILE).astype("uint32"))

    return count_up(jnp.where(wanted, (stop - start + TILE - 1) // TILE, 0), tile, state)


def _add_columns(entries: Entries, coef: Array, change: Callable) -> Array:
    used = jnp.any(coef.reshape(len(coef), -1) != 0, axis=1)

    def add(k: Array, total: Array) -> Array:
        def absorb(total: Array, values: Array, rows: Array) -> Array:
            for value, row in zip(values, rows, strict=True):
                total = with_entry(total, row, entry(total, row) + value * own)
            return total

        own = entry(coef, k)
        return _fold(entries, k, entry(used, k), change, absorb, total)

    return count_up(len(coef), add, jnp.zeros((entries.matrix.n, *coef.shape[1:]), coef.dtype))


def _sum_columns(entries: Entries, operand: Array, change: Callable) -> Array:
    def absorb(total: Array, values: Array, rows: Array) -> Array:
        if operand.ndim == 1:
            return total + jnp.sum(values * take(operand, rows))
        return sum((x * entry(operand, row) for x, row in zip(values, rows, strict=True)), total)

    def one(k: Array, sums: Array) -> Array:
        zeros = lax.full(operand.shape[1:], 0, operand.dtype)
        return with_entry(sums, k, _fold(entries, k, True, change, absorb, zeros))

    count = len(entries.columns)
    return count_up(count, one, jnp.zeros((count, *operand.shape[1:]), operand.dtype))
