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
from jstructreg.backend.arrays import entry, with_entry
from jstructreg.backend.routine import routine
from jstructreg.backend.scans import count_up, take

_TILE = 8
"""Entries for one step of a loop."""


@jax.tree_util.register_dataclass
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
        return _product(_add_columns, _scattered_times, self, coef)

    def correlate(self, values: Array, change: Callable[[Array], Array] = _same) -> Array:
        """The product of the transpose, after a ``change`` to each entry."""
        looped, scattered = (
            partial(f, change=change) for f in (_sum_columns, _scattered_correlate)
        )
        return _product(looped, scattered, self, values)

    def _by_entry(self, values: Array) -> Array:
        """From a value for each of the k columns to one for each entry, or 0 outside them."""
        p = self.matrix.shape[1]
        whole = jnp.zeros((p, *values.shape[1:]), values.dtype).at[self.columns].add(values)
        return whole.at[self.matrix.columns].get(mode="fill", fill_value=0)

    def _values(self) -> Array:
        return (self.matrix.values - self._by_entry(self.centre)) * self._by_entry(self.gain)


def _scattered_times(entries: Entries, coef: Array) -> Array:
    terms = (entries._values().astype(coef.dtype) * entries._by_entry(coef).T).T
    return jax.ops.segment_sum(terms, entries.matrix.rows, entries.matrix.n)


def _scattered_correlate(entries: Entries, values: Array, change: Callable) -> Array:
    matrix = entries.matrix
    terms = (change(entries._values()).astype(values.dtype) * take(values, matrix.rows).T).T
    sums = jax.ops.segment_sum(terms, matrix.columns, matrix.shape[1], indices_are_sorted=True)
    return sums.at[entries.columns].get(mode="fill", fill_value=0)


def _product(looped: Callable, scattered: Callable, entries: Entries, operand: Array) -> Array:
    """A scatter suits a GPU and derivatives. A CPU's loops are 3 to 6 times faster."""
    if not device.on_cpu():
        return scattered(entries, operand)

    @custom_vmap
    def product(entries: Entries, operand: Array) -> Array:
        return routine(looped)(entries, operand)

    @product.def_vmap
    def _in_one_pass(_: int, batched: list, entries: Entries, operand: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda varies: 0 if varies else None, tuple(batched))
            return jax.vmap(routine(looped), axes)(entries, operand), True
        return jnp.moveaxis(product(entries, jnp.moveaxis(operand, 0, -1)), -1, 0), True

    differentiable = jax.custom_jvp(lambda *arguments: product(*arguments))
    differentiable.defjvp(
        lambda given, moves: (product(*given), jax.jvp(scattered, given, moves)[1])
    )
    return differentiable(entries, operand)


def _fold(entries: Entries, k: Array, wanted: Any, absorb: Callable, state: Array) -> Array:
    """``absorb(state, value, row, stored)`` down the kth column, and on to the end of its tile."""
    matrix, column = entries.matrix, entry(entries.columns, k)
    start, stop = (entry(matrix.starts, column + i).astype("uint32") for i in (0, 1))
    centre, gain = entry(entries.centre, k), entry(entries.gain, k)

    def tile(turn: Array, state: Array) -> Array:
        for at in (start + _TILE * turn + i for i in range(_TILE)):
            value, row = (entry(matrix.values, at) - centre) * gain, entry(matrix.rows, at)
            state = absorb(state, value, row.astype("uint32"), at < stop)
        return state

    return count_up(jnp.where(wanted, (stop - start + _TILE - 1) // _TILE, 0), tile, state)


def _add_columns(entries: Entries, coef: Array) -> Array:
    used = jnp.any(coef.reshape(len(coef), -1) != 0, axis=1)

    def add(k: Array, total: Array) -> Array:
        def absorb(total: Array, value: Array, row: Array, stored: Array) -> Array:
            term = jnp.where(stored, value, 0).astype(coef.dtype) * entry(coef, k)
            return with_entry(total, row, entry(total, row) + term)

        return _fold(entries, k, entry(used, k), absorb, total)

    return count_up(len(coef), add, jnp.zeros((entries.matrix.n, *coef.shape[1:]), coef.dtype))


def _sum_columns(entries: Entries, values: Array, change: Callable) -> Array:
    def absorb(total: Array, value: Array, row: Array, stored: Array) -> Array:
        return total + jnp.where(stored, change(value), 0).astype(total.dtype) * entry(values, row)

    def one(k: Array, sums: Array) -> Array:
        zeros = lax.full(values.shape[1:], 0, values.dtype)
        return with_entry(sums, k, _fold(entries, k, True, absorb, zeros))

    count = len(entries.columns)
    return count_up(count, one, jnp.zeros((count, *values.shape[1:]), values.dtype))
