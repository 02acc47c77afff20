import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.losses.base import Loss, over_responses


@register
@dataclasses.dataclass(frozen=True)
class Huber(Loss):
    """``r**2 / 2`` for a residual within ``delta``, and ``delta * (abs(r) - delta / 2)`` beyond.

    >>> Huber(1.0).value(jnp.array([0.5, 3.0]), jnp.zeros(2)).tolist()
    [0.125, 2.5]
    """

    delta: ArrayLike

    location = True

    def value(self, y: Array, eta: Array) -> Array:
        clipped = self.residual(y, eta)
        return over_responses(clipped * (y - eta - clipped / 2))

    def residual(self, y: Array, eta: Array) -> Array:
        return jnp.clip(y - eta, jnp.negative(self.delta), self.delta)

    def conjugate(self, y: Array, slope: Array) -> Array:
        return over_responses(slope * (y + slope / 2))

    def deviance(self, mean: Array, n: int) -> Array:
        return n * jnp.log(2 * mean)

    def rules(self) -> Iterator[Rule]:
        yield Rule("delta", self.delta, lambda x: jnp.ndim(x) == 0, "be one number")
        yield Rule("delta", self.delta, lambda x: (x > 0) & (x < np.inf), "be positive and finite")
