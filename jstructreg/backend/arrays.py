"""Small array and pytree helpers."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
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


def choose(mask: Array, chosen: Tree, other: Tree) -> Tree:
    """``jnp.where`` over two pytrees, with the mask on their leading axes."""

    def leaf(first: Array, second: Array) -> Array:
        spare = max(jnp.ndim(first), jnp.ndim(second)) - mask.ndim
        return jnp.where(mask.reshape(mask.shape + (1,) * spare), first, second)

    return jax.tree.map(leaf, chosen, other)


def rarely(needed: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """``compute()`` if needed. Under ``vmap`` a bare ``cond`` would always run it; this runs it
    only if some element needs it. The inner ``cond`` stops XLA from hoisting it out of the loop.
    """

    def once(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        return jnp.array(False), lax.cond(carry[0], compute, lambda: carry[1])

    return lax.while_loop(lambda carry: carry[0], once, (needed, otherwise))[1]


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
