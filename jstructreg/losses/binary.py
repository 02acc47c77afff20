"""Losses for two classes, labelled 0 and 1, -1 and +1, or False and True."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.losses.base import Loss, over_responses, x_log_x
from jstructreg.losses.kinked import Kinked


def _sign(y: Array, like: Array) -> Array:
    return jnp.where(y > 0, 1, -1).astype(jnp.result_type(like, float))


class _Binary(Loss):
    def observed(self, y: Array) -> Array:
        return (y > 0).astype(jnp.result_type(y, float))

    def classify(self, eta: Array) -> Array:
        return self.observed(eta)

    def strata(self, y: Array) -> Array:
        return over_responses(self.observed(y))

    def data_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        recode = "hold the labels 0 and 1, or -1 and +1; recode it as y == the positive label"
        yield Rule("y", y, lambda y: (y == 0) | (abs(y) == 1), recode)
        yield Rule("y", y, lambda y: ~(((y.T == 0) & counted).any() & (y < 0).any()), recode)

    def sample_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        def has_both(y: Any) -> Any:
            return (((y.T > 0) & counted).any(-1) & ((y.T <= 0) & counted).any(-1)).all()

        yield Rule("y", y, has_both, "hold both classes, but only one class has any weight")


@register
@dataclasses.dataclass(frozen=True)
class Logistic(_Binary):
    """``log(1 + exp(-s * eta))``, where s is +1 for the positive class and -1 for the other.

    >>> print(f"{Logistic().value(jnp.array([1.0]), jnp.array([0.0]))[0]:.4f}")
    0.6931
    """

    may_escape = True

    def value(self, y: Array, eta: Array) -> Array:
        return over_responses(jax.nn.softplus(-_sign(y, eta) * eta))

    def residual(self, y: Array, eta: Array) -> Array:
        sign = _sign(y, eta)
        return sign * jax.nn.sigmoid(-sign * eta)

    def conjugate(self, y: Array, slope: Array) -> Array:
        miss = jnp.abs(slope)
        return over_responses(x_log_x(miss) + x_log_x(1 - miss))

    def response(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)


@register
@dataclasses.dataclass(frozen=True)
class Hinge(_Binary, Kinked):
    """``max(1 - s * eta, 0)``, for s as in ``Logistic``. With ``Ridge`` it is the linear SVM.

    It estimates no probability, so its response is the predicted class, 0 or 1.

    >>> Hinge().value(jnp.array([1.0, 0.0]), jnp.array([2.0, 2.0])).tolist()
    [0.0, 3.0]
    """

    def kink(self, y: Array) -> Array:
        return _sign(y, y)

    def limits(self, y: Array) -> tuple[ArrayLike, ArrayLike]:
        return jnp.minimum(self.kink(y), 0), jnp.maximum(self.kink(y), 0)

    def response(self, eta: Array) -> Array:
        return jnp.where(jnp.isnan(eta), eta, self.classify(eta))
