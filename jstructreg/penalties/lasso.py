import dataclasses

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide
from jstructreg.backend.pytrees import register
from jstructreg.penalties.separable import Separable, soft_threshold


@register
@dataclasses.dataclass(frozen=True)
class Lasso(Separable):
    """The weighted l1 norm, ``lam * sum(weights * abs(coef))``.

    >>> Lasso().prox(jnp.array([3.0, -0.5]), step=1.0).tolist()
    [2.0, 0.0]
    """

    weights: ArrayLike | None = None

    degree = 1
    polyhedral = True

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        return jnp.sum(self.rate(lam, coef) * jnp.abs(coef))

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        return soft_threshold(point, self.strength(step * lam, point))

    def entry_levels(self, pull: Array) -> Array:
        return divide(jnp.abs(pull), self.strength(1.0, pull))
