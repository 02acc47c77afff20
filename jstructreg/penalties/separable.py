"""What the penalties with one weight a column have in common."""

from collections.abc import Iterator
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.rules import Rule
from jstructreg.penalties.base import Penalty, store_array


def soft_threshold(point: Array, threshold: ArrayLike) -> Array:
    return point - jnp.clip(point, jnp.negative(threshold), threshold)


class Separable(Penalty):
    """A weighted sum over coordinates. The responses of a column share its weight."""

    weights: ArrayLike | None
    """Each subclass makes this a field, in the place that suits its signature."""

    separable = True

    def __post_init__(self) -> None:
        store_array(self, "weights")

    def column_weights(self) -> ArrayLike:
        return 1.0 if self.weights is None else self.weights

    def restrict(self, columns: Array) -> Self:
        return jax.tree.map(lambda leaf: leaf[columns] if jnp.ndim(leaf) else leaf, self)

    def rules(self) -> Iterator[Rule]:
        yield Rule("penalty.weights", self.weights, lambda x: x >= 0, "be 0, positive or inf")

    def strength(self, level: ArrayLike, coef: Array) -> Array:
        """``level * weights``, shaped to multiply ``coef``. Exclusion holds at level 0 too."""
        if self.weights is None:
            return jnp.asarray(level)
        weights = jnp.asarray(self.weights, jnp.result_type(coef, float))
        weights = weights.reshape(-1, *[1] * (jnp.ndim(coef) - 1))
        return jnp.where(
            jnp.isinf(weights), jnp.inf, level * jnp.where(jnp.isinf(weights), 0, weights)
        )

    def rate(self, level: ArrayLike, coef: Array) -> Array:
        """``strength``, but 0 where ``coef`` is, so that an excluded coefficient costs nothing."""
        return jnp.where(coef == 0, 0, self.strength(level, coef))
