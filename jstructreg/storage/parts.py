"""Penalties and losses, by their public names and arguments."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jstructreg import losses, penalties
from jstructreg.backend.pytrees import as_pytree
from jstructreg.losses import Loss
from jstructreg.penalties import Penalty
from jstructreg.penalties.groups import Labels
from jstructreg.storage import labels

BUILT_IN: dict[str, tuple[type, tuple[str, ...]]] = {
    "Lasso": (penalties.Lasso, ("weights",)),
    "Ridge": (penalties.Ridge, ("weights",)),
    "ElasticNet": (penalties.ElasticNet, ("l1_ratio", "weights")),
    "GroupLasso": (penalties.GroupLasso, ("groups", "weights")),
    "SparseGroupLasso": (penalties.SparseGroupLasso, ("groups", "l1_ratio", "weights")),
    "FusedLasso": (penalties.FusedLasso, ("l1_ratio", "weights")),
    "Slope": (penalties.Slope, ("weights", "q")),
    "NuclearNorm": (penalties.NuclearNorm, ()),
    "MCP": (penalties.MCP, ("gamma",)),
    "SCAD": (penalties.SCAD, ("gamma",)),
    "Squared": (losses.Squared, ()),
    "Absolute": (losses.Absolute, ()),
    "Quantile": (losses.Quantile, ("q",)),
    "Huber": (losses.Huber, ("delta",)),
    "Logistic": (losses.Logistic, ()),
    "Hinge": (losses.Hinge, ()),
    "Poisson": (losses.Poisson, ()),
    "Multinomial": (losses.Multinomial, ("n_classes",)),
    "Cox": (losses.Cox, ("ties",)),
}
"""The names in files. They stay as they are if a class or an argument is ever renamed."""


class Own(NamedTuple):
    """Instances of the user's classes, as given to ``load``."""

    penalty: Penalty | None
    loss: Loss | None


class Mismatch(Exception):
    """The file is sound, but cannot be loaded with what there is. The message follows its path."""


def describe(part: Penalty | Loss) -> dict[str, Any]:
    for name, (kind, arguments) in BUILT_IN.items():
        if type(part) is kind:
            return {"name": name} | {key: _describe(getattr(part, key)) for key in arguments}
    return {
        "own_class": type(part).__name__,
        "arrays": list(map(np.asarray, jax.tree.leaves(part))),
    }


def _describe(argument: Any) -> Any:
    if isinstance(argument, Labels):
        return labels.describe(argument)
    return int(argument) if isinstance(argument, np.integer) else argument


def rebuild(role: str, content: dict[str, Any], own: Any) -> Any:
    if "own_class" in content:
        return _refilled(role, content["own_class"], content["arrays"], own)
    if content["name"] not in BUILT_IN:
        raise Mismatch(f"uses the {role} {content['name']!r}, which needs a newer jstructreg")
    if own is not None:
        raise Mismatch(f"holds the built-in {role} {content['name']}; leave out {role}=")
    kind, names = BUILT_IN[content["name"]]
    arguments = {name: content[name] for name in names}
    if arguments.get("groups") is not None:
        arguments["groups"] = labels.rebuild(arguments["groups"])
    return kind(**arguments)


def _refilled(role: str, name: str, arrays: list[np.ndarray], own: Any) -> Any:
    if type(own).__name__ != name or not isinstance(own, Penalty | Loss):
        raise Mismatch(
            f"uses a {role} of your own, whose code a file does not hold; pass an instance, as "
            f"load(path, {role}={name}(...))" + ("" if own is None else f", not {own!r}")
        )
    structure: Any = jax.tree.structure(as_pytree(own, (Penalty, Loss)))
    if structure.num_leaves != len(arrays):
        raise Mismatch(
            f"holds {len(arrays)} floats or arrays of its {name}, but the given {role} has "
            f"{structure.num_leaves}; make it with arguments of the same types"
        )
    return structure.unflatten(arrays)
