"""Products that XLA's CPU backend needs help with: it knows nothing of symmetry or sparsity."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jstructreg.backend import device
from jstructreg.backend.arrays import dot, entry, span, with_entry

_UNROLL = 8
_CHUNK_SIZE = 2**17


def gram_of(matrix: Array) -> Array:
    """``matrix.T @ matrix``. A large one mirrors its upper corner, and saves a quarter."""
    half = matrix.shape[1] // 2
    if half < 64 or len(matrix) < 256 or not device.on_cpu():
        return dot(matrix.T, matrix)
    # Products are fastest along rows, and the barrier keeps XLA from folding the transposes away.
    first, second = lax.optimization_barrier((matrix[:, :half].T, matrix[:, half:].T))
    pairs = (first, first), (first, second), (second, second)
    top, corner, bottom = (dot(*pair, transposed=True) for pair in pairs)
    return jnp.block([[top, corner], [corner.T, bottom]])


def sum_over_rows(
    function: Callable[..., Any], X: Array, share: Array, *more: Array, least_rows: int = 8
) -> Any:
    """``function(X, share, *more)``, for one that is a sum over the rows that have a share.

    A CPU takes a large X in chunks, so that temporaries stay in cache: a fresh one as large as X
    costs more in page faults than the arithmetic on it.
    """
    chunks = min(X.size // _CHUNK_SIZE, len(X) // least_rows)
    if chunks < 4 or not device.on_cpu():
        return function(X, share, *more)
    size = -(-len(X) // chunks)

    def add(total: Any, first: Array) -> tuple[Any, None]:
        start = jnp.minimum(first, len(X) - size)
        rows, own, *rest = (span(array, start, size) for array in (X, share, *more))
        own = jnp.where(start + jnp.arange(size) >= first, own, 0)  # the last chunk overlaps
        return jax.tree.map(jnp.add, total, function(rows, own, *rest)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, X, share, *more))
    return lax.scan(add, zeros, jnp.arange(0, len(X), size))[0]


def sparse_dot(coef: Array, matrix: Array) -> Array:
    """``coef @ matrix``. For one vector on a CPU, it reads only the rows that count."""
    return _by_rows(coef, matrix) if coef.ndim == 1 and device.on_cpu() else dot(coef, matrix)


def indices_of(mask: Array) -> tuple[Array, Array]:
    """The places where a mask is true, followed by a few more than are needed; and their count."""

    # Loops count in ones: XLA drops a loop that goes from 0 to below 1 in longer strides.
    def note(group: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        places, count = found
        for j in (4 * jnp.int32(group) + i for i in range(4)):
            places, count = with_entry(places, count, j), count + entry(padded, j)
        return places, count

    padded, zero = jnp.pad(mask, (0, -len(mask) % 4)), jnp.int32(0)
    empty = jnp.zeros(len(mask) + _UNROLL, "int32"), zero
    return lax.fori_loop(zero, jnp.int32(len(padded) // 4), note, empty)


@custom_vmap
def _by_rows(coef: Array, matrix: Array) -> Array:
    def add(group: Array, total: Array) -> Array:
        for k in (_UNROLL * group + i for i in range(_UNROLL)):  # one vectorised pass
            j = entry(rows, k)
            total += lax.select(k < count, entry(coef, j), nothing) * entry(matrix, j)
        return total

    zero, nothing = jnp.int32(0), jnp.zeros((), coef.dtype)
    rows, count = indices_of(coef != 0)
    groups = lax.div(count + _UNROLL - 1, jnp.int32(_UNROLL))
    return lax.fori_loop(zero, groups, add, jnp.zeros(matrix.shape[1], coef.dtype))


@_by_rows.def_vmap
def _as_matrix_product(_: int, batched: list[bool], *operands: Array) -> tuple[Array, bool]:
    return jax.vmap(dot, [0 if varies else None for varies in batched])(*operands), True
