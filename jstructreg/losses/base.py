"""What the library asks of a loss."""

import abc
from typing import ClassVar

from jax import Array


class Loss(abc.ABC):
    """A convex function of the linear predictor ``eta``, one term for each row."""

    quadratic: ClassVar[bool] = False
    """Whether the loss is half the squared residual, so that centring removes the intercept."""

    @abc.abstractmethod
    def value(self, y: Array, eta: Array) -> Array:
        """The loss of each row, of shape (n,)."""

    def response(self, eta: Array) -> Array:
        """The mean or probability that the linear predictor stands for."""
        return eta
