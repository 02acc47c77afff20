import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.losses.kinked import Kinked


class _Laplace(Kinked):
    """Minus the log-likelihood of Laplace noise, maybe skewed, whose scale is not known."""

    location = True

    def deviance(self, mean: Array, n: int) -> Array:
        return 2 * n * jnp.log(mean)


@register
@dataclasses.dataclass(frozen=True)
class Quantile(_Laplace):
    """The pinball loss, ``max(q * (y - eta), (q - 1) * (y - eta))``, which fits the q-quantile.

    >>> Quantile(0.75).value(jnp.array([4.0, -4.0]), jnp.zeros(2)).tolist()
    [3.0, 1.0]
    """

    q: ArrayLike

    def limits(self, y: Array) -> tuple[ArrayLike, ArrayLike]:
        return self.q - 1, self.q

    def rules(self) -> Iterator[Rule]:
        yield Rule("q", self.q, lambda x: jnp.ndim(x) == 0, "be one number; vmap over several")
        yield Rule("q", self.q, lambda x: (x > 0) & (x < 1), "lie strictly between 0 and 1")


@register
@dataclasses.dataclass(frozen=True)
class Absolute(_Laplace):
    """``abs(y - eta)``, which fits the median.

    >>> Absolute().value(jnp.array([4.0, -1.0]), jnp.zeros(2)).tolist()
    [4.0, 1.0]
    """

    def limits(self, y: Array) -> tuple[ArrayLike, ArrayLike]:
        return -1.0, 1.0
