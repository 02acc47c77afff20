"""Let the library's objects, and a user's own, pass through JAX's transformations."""

import dataclasses
from typing import Any, TypeVar

import jax
import numpy as np

Kind = TypeVar("Kind", bound=type)

_CHILDREN = "_child_names"
"""JAX fills a tree with other objects at times, so a copy remembers which attributes they are."""


def register(kind: Kind) -> Kind:
    """``jax.tree_util.register_dataclass``, but with the class among the static data.

    In JAX 0.10 and 0.11 the trees of two dataclasses with like fields compare equal. So when their
    hashes meet in a cache, one class gets the other's compiled program.
    """
    fields = dataclasses.fields(kind)
    static = [field.name for field in fields if field.metadata.get("static")]
    names = [field.name for field in fields if field.name not in static]

    def flatten(own: Any) -> tuple[list, tuple]:
        return [getattr(own, name) for name in names], (kind, *(getattr(own, x) for x in static))

    def with_keys(own: Any) -> tuple[list, tuple]:
        children, rest = flatten(own)
        return list(zip(map(jax.tree_util.GetAttrKey, names), children, strict=True)), rest

    def unflatten(rest: tuple, children: Any) -> Any:
        return kind(**dict(zip([*names, *static], [*children, *rest[1:]], strict=True)))

    jax.tree_util.register_pytree_with_keys(kind, with_keys, unflatten, flatten)
    return kind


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
