import dataclasses

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide
from jstructreg.backend.pytrees import register
from jstructreg.penalties.separable import Separable


@register
@dataclasses.dataclass(frozen=True)
class Ridge(Separable):
    """Half the weighted squared norm, ``lam * sum(weights * coef**2) / 2``.

    >>> Ridge().prox(jnp.array([3.0, -0.5]), step=1.0).tolist()
    [1.5, -0.25]
    """

    weights: ArrayLike | None = None

    degree = 2

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        return jnp.sum(self.rate(lam, coef) * coef * coef) / 2

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        return point / (1 + self.strength(step * lam, point))

    def entry_levels(self, pull: Array) -> Array:
        return divide(jnp.abs(pull), self.strength(0.0, pull))

    def conjugate(self, pull: Array, lam: ArrayLike) -> Array:
        return jnp.sum(pull * divide(pull, self.strength(lam, pull))) / 2
