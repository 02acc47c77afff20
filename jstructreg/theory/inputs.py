"""The two kinds of argument that the formulas share."""

from typing import Any

from jstructreg.backend.rules import enforce, finite
from jstructreg.fitting.convert import Numbers, as_array, named_array


def matrix(name: str, values: Any, axes: str = "(rows, columns)") -> Numbers:
    """A finite matrix that is not empty."""
    array, names = named_array(name, values)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must be {axes}, with at least one of each, not {array.shape}")
    enforce([finite(name, array)], names)
    return array


def one_or_several(name: str, values: Any) -> Numbers:
    array = as_array(name, values)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be one number or a list, not of shape {array.shape}")
    return array
