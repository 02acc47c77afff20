"""Losses made of two straight pieces, and their smooth forms for the method of multipliers."""

import abc
import dataclasses

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.losses.base import Loss, over_responses
from jstructreg.losses.risk import RowRisk


class Kinked(Loss):
    """The largest ``residual * (kink - eta)`` over the residuals between two limits."""

    smooth = False
    additive = True

    @abc.abstractmethod
    def limits(self, y: Array) -> tuple[ArrayLike, ArrayLike]:
        """The residual above the kink, which is at most 0, and below it, which is at least 0."""

    def kink(self, y: Array) -> Array:
        return y

    def value(self, y: Array, eta: Array) -> Array:
        return over_responses(jnp.abs(self.residual(y, eta) * (self.kink(y) - eta)))

    def residual(self, y: Array, eta: Array) -> Array:
        (lower, upper), distance = self.limits(y), self.kink(y) - eta
        return jnp.where(distance > 0, upper, jnp.where(distance < 0, lower, 0 * distance))

    def conjugate(self, y: Array, slope: Array) -> Array:
        return over_responses(slope * self.kink(y))

    def smoothed(self, multiplier: Array, width: Array) -> Loss:
        return _Smoothed(self, multiplier, width)

    def risk(self, y: Array, share: Array) -> RowRisk:
        return _Risk(self, y, share)


class _Risk(RowRisk):
    def slack(self, eta: Array, residual: Array, mean: Array) -> Array:
        """In this form an outlier adds exactly 0, however far off it is."""
        assert isinstance(self.loss, Kinked)
        return jnp.sum((self.residual(eta) - residual) * (self.loss.kink(self.y) - eta))


@dataclasses.dataclass(frozen=True)
class _Smoothed(Loss):
    """The same maximum, less ``width * (residual - multiplier)**2 / 2``.

    When its residual equals the multiplier, a fit is optimal for the kinked loss itself.
    """

    loss: Kinked
    multiplier: Array
    width: Array

    def value(self, y: Array, eta: Array) -> Array:
        residual = self.residual(y, eta)
        toll = self.width * (residual - self.multiplier) ** 2 / 2
        return over_responses(residual * (self.loss.kink(y) - eta) - toll)

    def residual(self, y: Array, eta: Array) -> Array:
        unlimited = self.multiplier + (self.loss.kink(y) - eta) * (1 / self.width)
        return jnp.clip(unlimited, *self.loss.limits(y))
