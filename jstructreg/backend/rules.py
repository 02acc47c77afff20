"""Conditions on values, stated once: a program reports them, and a plain call raises them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import is_traced


class Rule(NamedTuple):
    """``holds(values)`` must be true everywhere. It uses operators only, to suit any array."""

    name: str
    values: Any
    holds: Callable[[Any], Any]
    demand: str
    places: tuple[Any, ...] | None = None
    """The row and the column of each value, if the values are those of a sparse matrix."""


def finite(name: str, values: Any) -> Rule:
    return Rule(name, values, lambda x: abs(x) < np.inf, "be finite; drop or impute such values")


def non_negative(name: str, values: Any) -> Rule:
    return Rule(name, values, lambda x: (x >= 0) & (x < np.inf), "be finite and at least 0")


def all_hold(rules: Iterable[Rule]) -> Array:
    verdict = jnp.array(True)
    for rule in rules:
        if rule.values is not None:
            verdict &= jnp.all(rule.holds(rule.values))
    return verdict


def enforce(rules: Iterable[Rule], column_names: Sequence[str] | None = None) -> None:
    """Raise for the first concrete value that breaks a rule. Traced values are passed over."""
    for rule in rules:
        if rule.values is None or is_traced(rule.values):
            continue
        values = np.asarray(rule.values)
        holds = np.asarray(rule.holds(values))
        if holds.all():
            continue
        place = tuple(int(i) for i in np.unravel_index(holds.argmin(), holds.shape))
        value = values[place] if holds.shape == values.shape else None
        place = place if rule.places is None else tuple(int(axis[place]) for axis in rule.places)
        where = f"{rule.name}{list(place)}" if place else rule.name
        if column_names and len(place) == 2:
            where += f" (column {column_names[place[1]]!r})"
        found = "" if value is None else f"{where} is {value}, but "
        raise ValueError(f"{found}{rule.name} must {rule.demand}")
