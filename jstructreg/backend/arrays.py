"""Small array and pytree helpers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Tree = TypeVar("Tree")


def dot(left: Array, right: Array, *, transposed: bool = False) -> Array:
    """``left @ right``, or ``left @ right.T``, at full precision: GPUs default to TF32."""
    contracted = ((left.ndim - 1,), (right.ndim - 1 if transposed else 0,))
    return lax.dot_general(left, right, (contracted, ((), ())), precision="highest")


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def divide(top: ArrayLike, bottom: ArrayLike) -> Array:
    """``top / bottom``, with 0 / 0 = 0."""
    return jnp.where(top == 0, 0, jnp.divide(top, bottom))


def entry(array: Array, index: ArrayLike) -> Array:
    """``array[index]`` for one index that is not negative; traces and runs faster than that."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)  # type: ignore[arg-type]


def with_entry(array: Array, index: ArrayLike, value: ArrayLike) -> Array:
    """``array.at[index].set(value)``, never lowered to a scatter."""
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def span(array: Array, first: ArrayLike, length: int) -> Array:
    """``array[first : first + length]``, which must lie inside the array."""
    return lax.dynamic_slice_in_dim(array, first, length, allow_negative_indices=False)


def reduce_together(sums: Sequence[Array], maxima: Sequence[Array] = ()) -> list[Array]:
    """The sums of some arrays, then the largest magnitudes in others, in one pass."""
    operands = jnp.broadcast_arrays(*sums, *(_bits(jnp.abs(array)) for array in maxima))
    operations = [lax.add] * len(sums) + [lax.max] * len(maxima)

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        return [join(a, b) for join, a, b in zip(operations, left, right, strict=True)]

    zeros = [np.zeros((), operand.dtype) for operand in operands]
    totals = lax.reduce(list(operands), zeros, combine, range(operands[0].ndim))
    return [
        lax.bitcast_convert_type(x, y.dtype) for x, y in zip(totals, (*sums, *maxima), strict=True)
    ]


def least(values: Array) -> Array:
    """``jnp.argmin`` of integers, or of floats in which only one value has a minus sign."""
    bits, index = _bits(values), jnp.arange(len(values), dtype="int32")
    return jnp.min(jnp.where(bits == jnp.min(bits), index, len(values)))


def _bits(values: Array) -> Array:
    """Integers in the order of these floats, if none is negative; their maximum vectorises."""
    return lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")


def pick(tree: Tree, index: ArrayLike) -> Tree:
    """One entry of each leaf."""
    return jax.tree.map(lambda leaf: entry(leaf, index), tree)


def choose(mask: Array, chosen: Tree, other: Any) -> Tree:
    """``jnp.where`` over two pytrees, with the mask on their leading axes."""

    def leaf(first: Array, second: Array) -> Array:
        spare = max(jnp.ndim(first), jnp.ndim(second)) - mask.ndim
        return jnp.where(mask.reshape(mask.shape + (1,) * spare), first, second)

    return jax.tree.map(leaf, chosen, other)


def rarely(needed: Array, change: Callable[[Tree], Tree], value: Tree) -> Tree:
    """``change(value)`` if needed. Under ``vmap`` a bare ``cond`` would always run it; this runs
    it only if some element needs it. The inner ``cond`` stops XLA from hoisting it out.
    """

    def once(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        return jnp.array(False), lax.cond(carry[0], change, lambda same: same, carry[1])

    return lax.while_loop(lambda carry: carry[0], once, (needed, value))[1]


def zeros_of(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros. Many are hidden from XLA, which would take seconds to fold their sums."""
    zeros = jnp.zeros(shape, dtype)
    return lax.optimization_barrier(zeros) if zeros.size > 2**13 else zeros


def extended(array: np.ndarray, rows: int, dtype: Any = None) -> np.ndarray:
    """A copy with rows of zeros added. It is aligned so that JAX's CPU backend makes no other."""
    shape, dtype = (rows, *array.shape[1:]), np.dtype(dtype or array.dtype)
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, "uint8")
    copy = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    copy[: len(array)], copy[len(array) :] = array, 0
    return copy


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def module_of(*arrays: Any) -> Any:
    """NumPy for concrete values, so that they can be checked even inside a ``jit``."""
    return jnp if is_traced(arrays) else np
