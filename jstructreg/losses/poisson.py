import dataclasses
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.losses.base import Loss, over_responses


@register
@dataclasses.dataclass(frozen=True)
class Poisson(Loss):
    """Half the deviance of a count with mean ``mu = exp(eta)``: ``y * log(y / mu) - y + mu``.

    >>> Poisson().value(jnp.array([1.0, 0.0]), jnp.zeros(2)).tolist()
    [0.0, 1.0]
    """

    may_escape = True

    def value(self, y: Array, eta: Array) -> Array:
        miss = eta - _log(y)  # in these terms, large counts do not cancel
        return over_responses(jnp.where(y > 0, y * (jnp.expm1(miss) - miss), jnp.exp(eta)))

    def residual(self, y: Array, eta: Array) -> Array:
        return y - jnp.exp(eta)

    def conjugate(self, y: Array, slope: Array) -> Array:
        mean = y + slope
        log_ratio = jnp.where(y > jnp.abs(slope), jnp.log1p(slope / y), _log(mean) - _log(y))
        return over_responses(mean * log_ratio + slope * (_log(y) - 1))

    def response(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def data_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        yield Rule("y", y, lambda y: y >= 0, "hold counts or rates, which are at least 0")

    def sample_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        yield Rule("y", y, lambda y: ((y.T > 0) & counted).any(-1).all(), "hold a count above 0")


def _log(values: Array) -> Array:
    return jnp.log(jnp.where(values > 0, values, 1))
