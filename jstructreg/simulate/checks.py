"""The checks that the builders share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.rules import Rule, enforce, finite
from jstructreg.fitting.convert import Numbers, named_array
from jstructreg.fitting.task import shaped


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


def matrix(name: str, values: Any) -> Numbers:
    array, names = named_array(name, values)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must be (rows, columns), neither of them 0, not {array.shape}")
    enforce([finite(name, array)], names)
    return array
