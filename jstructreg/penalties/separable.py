"""What the penalties with one weight a column have in common."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.rules import Rule
from jstructreg.penalties.base import Penalty


def soft_threshold(point: Array, threshold: ArrayLike) -> Array:
    return point - jnp.clip(point, -threshold, threshold)  # type: ignore[operator]


@dataclasses.dataclass(frozen=True)
class Separable(Penalty):
    """A weighted sum over coordinates. The responses of a column share its weight."""

    separable = True

    def __post_init__(self) -> None:
        # A list would be a pytree of scalars, and a series is no JAX type.
        if isinstance(self._weights, list | tuple | range) or hasattr(self._weights, "to_numpy"):
            object.__setattr__(self, "weights", np.asarray(self._weights, dtype=float))

    @property
    def _weights(self) -> Any:
        return self.weights  # type: ignore[attr-defined]

    def column_weights(self) -> ArrayLike:
        return 1.0 if self._weights is None else self._weights

    def restrict(self, columns: Array) -> Self:
        if jnp.ndim(self.column_weights()) == 0:
            return self
        return dataclasses.replace(self, weights=self._weights[columns])  # type: ignore[call-arg]

    def rules(self) -> Iterator[Rule]:
        yield Rule("penalty.weights", self._weights, lambda x: x >= 0, "be 0, positive or inf")

    def strength(self, level: ArrayLike, coef: Array) -> Array:
        """``level * weights``, shaped to multiply ``coef``. Exclusion holds at level 0 too."""
        if self._weights is None:
            return jnp.asarray(level)
        weights = jnp.asarray(self._weights, jnp.result_type(coef, float))
        weights = weights.reshape(-1, *[1] * (jnp.ndim(coef) - 1))
        return jnp.where(jnp.isinf(weights), jnp.inf, level * weights)

    def charge(self, level: ArrayLike, amounts: Array) -> Array:
        """``sum(level * weights * amounts)``, where an excluded coefficient at 0 costs nothing."""
        return jnp.sum(jnp.where(amounts == 0, 0, self.strength(level, amounts)) * amounts)
