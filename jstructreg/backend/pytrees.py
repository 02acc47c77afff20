"""Let a user's own object pass through JAX's transformations."""

from typing import Any

import jax
import numpy as np

_CHILDREN = "_child_names"
"""JAX fills a tree with other objects at times, so a copy remembers which attributes they are."""


def as_pytree(value: Any, nested: tuple[type, ...]) -> Any:
    """Register its class, if nobody has.

    Attributes made of floats, arrays or instances of ``nested`` are children, and the rest static.
    """
    kind = type(value)
    if not jax.tree_util.all_leaves([value]):
        return value

    def is_child(attribute: Any) -> bool:
        leaves = jax.tree.leaves(attribute, is_leaf=lambda x: isinstance(x, nested))
        varying = (float, np.floating, np.ndarray, jax.Array, *nested)
        for leaf in leaves:
            if isinstance(leaf, nested):
                as_pytree(leaf, nested)
        return any(isinstance(leaf, varying) for leaf in leaves)

    def flatten(own: Any) -> tuple[list, tuple]:
        state = {name: getattr(own, name) for name in (*vars(own), *getattr(kind, "__slots__", ()))}
        names = state.pop(_CHILDREN, None) or tuple(name for name in state if is_child(state[name]))
        return [state.pop(name) for name in names], (names, tuple(state.items()))

    def unflatten(static: tuple, children: Any) -> Any:
        (names, rest), own = static, object.__new__(kind)
        for name, attribute in (*rest, *zip(names, children, strict=True), (_CHILDREN, names)):
            object.__setattr__(own, name, attribute)
        return own

    jax.tree_util.register_pytree_node(kind, flatten, unflatten)
    return value
