"""Give a program the derivatives of a stand-in, so that none goes through its iterations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jstructreg.backend.arrays import Tree


def differentiable(program: Callable[..., Tree], stand_in: Callable[..., Tree]) -> Callable:
    """``program``, until it is differentiated; then ``stand_in``, which is right to first order."""

    def rule(arguments: tuple, moved: tuple) -> tuple[Tree, Tree]:
        message = "fits have first derivatives only; take finite differences of the gradient"
        return partial_jvp(stand_in, not_differentiable(arguments, message), moved)

    function = jax.custom_jvp(lambda *arguments: program(*arguments))
    function.defjvp(rule, symbolic_zeros=True)
    return function


def partial_jvp(function: Callable[..., Tree], arguments: tuple, moved: tuple) -> tuple[Tree, Tree]:
    """``jax.jvp`` in only what moves, so that a derivative in lam never holds one in X."""
    leaves, structure = jax.tree.flatten(arguments)
    moving = {i: move for i, move in enumerate(jax.tree.leaves(moved)) if moves(move)}

    def of_moving(own: dict[int, Array]) -> Tree:
        given = [own.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, given))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))


def not_differentiable(tree: Tree, message: str) -> Tree:
    """The same values, which raise if a derivative reaches them."""

    def refuse(*_: Any) -> Any:
        raise NotImplementedError(message)

    same = jax.custom_jvp(lambda leaf: leaf)
    same.defjvp(refuse)
    return jax.tree.map(lambda leaf: same(leaf) if _is_float(leaf) else leaf, tree)


def moving_like(value: Tree, model: Tree, unknown: Any, inputs: Any) -> Tree:
    """``value``, with the derivatives of ``model``.

    Where the mask ``unknown`` is true, on the leading axes, they are NaN for all the ``inputs``.
    In reverse mode that spoils only a gradient that reads such an entry.
    """
    total = sum(jnp.sum(leaf) for leaf in jax.tree.leaves(inputs) if _is_float(leaf))

    def one(value: Array, model: Array) -> Array:
        if not _is_float(value):
            return value
        mask = jnp.asarray(unknown)
        mask = mask.reshape(mask.shape + (1,) * (value.ndim - mask.ndim))
        leak = lax.custom_linear_solve(
            lambda same: same,
            jnp.full_like(value, total),
            solve=lambda _, x: jnp.where(mask, jnp.nan, jnp.zeros_like(x)),
            transpose_solve=lambda _, x: jnp.where(mask & (x != 0), jnp.nan, jnp.zeros_like(x)),
        )
        return _with_derivative_of(model + leak, value)

    return jax.tree.map(one, value, model)


def symmetric_map(function: Callable[[Tree], Tree], values: Tree) -> Tree:
    """A constant, symmetric linear map, which both modes apply without looking inside."""
    # As one vector, since JAX cannot transpose a solve of which only some results are read.
    vector, unravel = ravel_pytree(values)

    def solve(_: Any, vector: Array) -> Array:
        return ravel_pytree(function(unravel(vector)))[0]

    return unravel(lax.custom_linear_solve(lambda same: same, vector, solve, symmetric=True))


def linear_map(forward: Callable, backward: Callable, values: Array, length: int) -> Array:
    """The same for a map to ``length`` rows and its transpose. Zeros make it square for JAX."""

    def padded(values: Array) -> Array:
        return jnp.pad(values, [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1))

    size = max(length, len(values))
    return lax.custom_linear_solve(
        lambda same: same,
        padded(values),
        solve=lambda _, x: padded(forward(x[: len(values)])),
        transpose_solve=lambda _, x: padded(backward(x[:length])),
    )[:length]


def change(values: Tree) -> Tree:
    """Zeros with the derivatives of these values."""
    return jax.tree.map(lambda x: _with_derivative_of(x, jnp.zeros_like(x)), values)


@jax.custom_jvp
def _with_derivative_of(model: Array, value: Array) -> Array:
    return value


_with_derivative_of.defjvp(lambda given, moves: (given[1], moves[0]))


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def moves(move: Any) -> bool:
    return not isinstance(move, SymbolicZero) and _is_float(move)
