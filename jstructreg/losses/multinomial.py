import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.losses.base import Loss, x_log_x
from jstructreg.losses.risk import Curvature, RowRisk


@register
@dataclasses.dataclass(frozen=True)
class Multinomial(Loss):
    """``logsumexp(eta) - eta[y]``, for y in 0 to ``n_classes - 1``. ``coef`` is (p, n_classes).

    >>> print(f"{Multinomial(3).value(jnp.array([2]), jnp.zeros((1, 3)))[0]:.4f}")
    1.0986
    """

    n_classes: int = dataclasses.field(metadata={"static": True})

    may_escape = True
    additive = True

    def __post_init__(self) -> None:
        if not isinstance(self.n_classes, numbers.Integral) or self.n_classes < 2:
            raise ValueError(f"n_classes must be a whole number from 2 up, not {self.n_classes!r}")

    def value(self, y: Array, eta: Array) -> Array:
        return -jnp.sum(jnp.where(self._is_own(y), jax.nn.log_softmax(eta), 0), axis=-1)

    def residual(self, y: Array, eta: Array) -> Array:
        # A row's own class takes the sum of the others, which keeps its digits as they vanish.
        others = jnp.where(self._is_own(y), 0, self.response(eta))
        return jnp.where(self._is_own(y), jnp.sum(others, axis=-1, keepdims=True), -others)

    def conjugate(self, y: Array, slope: Array) -> Array:
        return jnp.sum(x_log_x(self._is_own(y) + slope), axis=-1)

    def response(self, eta: Array) -> Array:
        return jax.nn.softmax(eta)

    def risk(self, y: Array, share: Array) -> RowRisk:
        return _Risk(self, y, share)

    def identified(self, intercept: Array) -> Array:
        return intercept - jnp.mean(intercept, axis=-1, keepdims=True)

    def observed(self, y: Array) -> Array:
        return self._is_own(y).astype(jnp.result_type(y, float))

    def classify(self, eta: Array) -> Array:
        return self.observed(jnp.argmax(eta, axis=-1).astype(eta.dtype))

    def strata(self, y: Array) -> Array:
        return y

    def responses(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 1:
            raise ValueError(f"y must hold one class a row, ({shape[0]},), not shape {shape}")
        return (self.n_classes,)

    def data_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        yield Rule(
            "y",
            y,
            lambda y: (y >= 0) & (y < self.n_classes) & (y % 1 == 0),
            f"hold the classes 0 to {self.n_classes - 1}; "
            "recode it as np.unique(y, return_inverse=True)[1]",
        )

    def sample_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        demand = f"hold each of the {self.n_classes} classes, but some class has no weight"
        yield Rule("y", y, lambda y: (self._is_own(y).T & counted).any(-1).all(), demand)

    def _is_own(self, y: Any) -> Any:
        return y[..., None] == np.arange(self.n_classes, dtype="int32")


class _Risk(RowRisk):
    def curvature(self, eta: Array) -> Curvature:
        """Each row's is the covariance of its class indicators; far cheaper than by autodiff."""
        chance = jax.nn.softmax(eta)
        weighted = self.share[:, None] * chance

        def times(move: Array) -> Array:
            return weighted * (move - jnp.sum(chance * move, axis=1, keepdims=True))

        together = jnp.sum(weighted.T[:, None] * chance.T, axis=-1)
        eye = jnp.eye(len(together), dtype=eta.dtype)
        apart = together * (1 - eye)
        shift = eye * jnp.sum(apart, axis=1) - apart
        return Curvature(times, jnp.mean(weighted * (1 - chance), axis=1), shift)
