import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.losses.base import Loss


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Squared(Loss):
    """Half the squared residual, ``(y - eta)**2 / 2``, summed over the responses of a row."""

    quadratic = True

    def value(self, y: Array, eta: Array) -> Array:
        squares = jnp.square(y - eta)
        return jnp.sum(squares, axis=tuple(range(1, squares.ndim))) / 2
