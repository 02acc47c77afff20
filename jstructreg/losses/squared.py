import dataclasses

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.pytrees import register
from jstructreg.losses.base import Loss, over_responses


@register
@dataclasses.dataclass(frozen=True)
class Squared(Loss):
    """Half the squared residual, ``(y - eta)**2 / 2``, summed over the responses of a row."""

    quadratic = True
    location = True

    def value(self, y: Array, eta: Array) -> Array:
        return over_responses(jnp.square(y - eta)) / 2

    def conjugate(self, y: Array, slope: Array) -> Array:
        return over_responses(slope * (y + slope / 2))

    def deviance(self, mean: Array, n: int) -> Array:
        return n * jnp.log(2 * mean)
