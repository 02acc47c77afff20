"""Let a user's own object pass through JAX's transformations."""

from typing import Any

import jax
import numpy as np


def as_pytree(value: Any) -> Any:
    """Register its class, if nobody has: floats and arrays become leaves, and the rest static."""
    kind = type(value)
    if not jax.tree_util.all_leaves([value]):
        return value

    def flatten(own: Any) -> tuple[list, tuple]:
        numbers = {
            name: x
            for name, x in vars(own).items()
            if name in vars(own).get(_LEAVES, ()) or _is_number(x)
        }
        rest = ((name, x) for name, x in vars(own).items() if name not in (*numbers, _LEAVES))
        return list(numbers.values()), (tuple(numbers), tuple(rest))

    def unflatten(static: tuple, leaves: Any) -> Any:
        names, rest = static
        own = object.__new__(kind)
        vars(own).update(rest, **dict(zip(names, leaves, strict=True)), **{_LEAVES: names})
        return own

    jax.tree_util.register_pytree_node(kind, flatten, unflatten)
    return value


_LEAVES = "_leaf_names"
"""JAX fills a tree with other objects at times, so a copy remembers which attributes are leaves."""


def _is_number(value: Any) -> bool:
    return isinstance(value, float | np.floating | np.ndarray | jax.Array)
