"""The checks that the builders and the formulas share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.device import require_memory
from jstructreg.backend.rules import Rule, enforce, finite
from jstructreg.fitting.compress import is_sparse
from jstructreg.fitting.convert import Numbers, named_array
from jstructreg.fitting.task import shaped

_DENSE_BYTES = 32
"""For each entry: the matrix and three working copies, in float64."""


def number(name: str, value: Any, holds: Callable[[Any], Any], demand: str) -> float:
    value = concrete(name, shaped(name, value, None, ()))
    enforce([Rule(name, value, holds, demand)])
    return float(value)


def positive(name: str, value: Any) -> float:
    return number(name, value, lambda x: (x > 0) & (x < np.inf), "be finite and above 0")


def concrete(name: str, values: Numbers) -> np.ndarray:
    """A copy in float64."""
    if is_traced(values):
        raise TypeError(f"{name} must be concrete: build a scenario outside jit and vmap")
    array = np.array(values, float)
    enforce([finite(name, array)])
    return array


def densified(name: str, values: Any) -> Any:
    """A sparse matrix in full, and anything else as it is."""
    if not is_sparse(values):
        return values
    require_memory(
        _DENSE_BYTES * math.prod(values.shape),
        f"studies and formulas make a sparse {name} dense, so give them fewer rows or columns",
    )
    return values.todense()


def matrix(name: str, values: Any, axes: str = "(rows, columns)") -> Numbers:
    """A dense, finite matrix that is not empty."""
    array, names = named_array(name, densified(name, values))
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must be {axes}, with at least one of each, not {array.shape}")
    enforce([finite(name, array)], names)
    return array
