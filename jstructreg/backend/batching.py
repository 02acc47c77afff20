"""Make a plain ``jax.vmap`` the fast way to batch a program with data-dependent loops."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.custom_batching import custom_vmap

from jstructreg.backend import device

Stage = Callable[[Any, Any, int], Any]
"""``stage(state, argument, uses)`` gives the next state, which ``uses`` fits will share."""


def run_stages(
    stages: Sequence[Stage], arguments: tuple, workspace: int, state: Any = None, uses: int = 1
) -> Any:
    """Fold ``state`` through the stages, each of which takes one of the arguments.

    Under ``vmap``, the leading stages whose arguments are not batched run once, and the rest
    run in a loop over the batch. So replicates share a design and its Gram matrix, while a batch
    of designs holds one at a time. Stages must take every traced value through their arguments.
    ``workspace`` estimates the bytes that one element needs.
    """

    @custom_vmap
    def run(state: Any, arguments: tuple) -> Any:
        return _fold(stages, arguments, state, uses)

    @run.def_vmap
    def run_batch(size: int, batched: list, state: Any, arguments: tuple) -> tuple[Any, Any]:
        varies = [any(jax.tree.leaves(part)) for part in (batched[0], *batched[1])]
        shared = max(varies.index(True) - 1, 0)

        def run_one(state: Any, rest: tuple) -> Any:
            if device.lockstep_width(workspace) > 1:
                return _fold(stages[shared:], rest, state, uses)
            return run_stages(stages[shared:], rest, workspace, state, uses)

        def run_each(state: Any, rest: tuple, _: int) -> Any:
            state_varies = batched[0] if varies[0] else jax.tree.map(lambda _: False, state)
            return _loop(run_one, (state, rest), (state_varies, batched[1][shared:]), workspace)

        if shared:
            # Stages again, so that a further vmap finds the same choice of what to share.
            regrouped = (*arguments[:shared], arguments[shared:])
            result = run_stages(
                (*stages[:shared], run_each), regrouped, workspace * size, state, uses * size
            )
        else:
            result = run_each(state, arguments, uses)
        device.require_memory(
            workspace + sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(result)),
            f"split the batch of {size:,}, or reduce each fit inside jax.lax.map",
        )
        return result, jax.tree.map(lambda _: True, result)

    return run(state, arguments)


def _fold(stages: Sequence[Stage], arguments: tuple, state: Any, uses: int) -> Any:
    for stage, argument in zip(stages, arguments, strict=True):
        state = stage(state, argument, uses)
    return state


def _loop(function: Callable[..., Any], arguments: tuple, batched: tuple, workspace: int) -> Any:
    """Map over the batched leaves alone, so that the others are never copied."""
    leaves, structure = jax.tree.flatten(arguments)
    varies = jax.tree.leaves(batched)

    def one(own: dict[int, jax.Array]) -> Any:
        return function(
            *jax.tree.unflatten(structure, [own.get(i, leaf) for i, leaf in enumerate(leaves)])
        )

    mapped = {i: leaf for i, leaf in enumerate(leaves) if varies[i]}
    width = device.lockstep_width(workspace)
    return lax.map(one, mapped, batch_size=width if width > 1 else None)
