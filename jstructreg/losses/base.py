"""What the library asks of a loss. Only ``value`` has no default."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.rules import Rule
from jstructreg.losses.risk import Risk, RowRisk


class Loss(abc.ABC):
    """A convex function of the linear predictor ``eta``, (n,) or (n, q), as a pytree."""

    quadratic: ClassVar[bool] = False
    """Whether the loss is half the squared residual, so that centring removes the intercept."""

    location: ClassVar[bool] = False
    """Whether it depends on ``y - eta`` alone."""

    smooth: ClassVar[bool] = True
    """Whether it has a derivative everywhere. If not, it gives ``smoothed`` and ``conjugate``."""

    has_intercept: ClassVar[bool] = True
    """False if a shift of ``eta`` leaves it as it is."""

    may_escape: ClassVar[bool] = False
    """Whether it can fall for ever, like ``exp(-eta)``, so that no fit is the best."""

    @abc.abstractmethod
    def value(self, y: Array, eta: Array) -> Array:
        """The loss of each row, of shape (n,)."""

    def residual(self, y: Array, eta: Array) -> Array:
        """Minus its derivative, in the shape of ``eta``."""
        return -jax.grad(lambda eta: jnp.sum(self.value(y, eta)))(eta)

    def conjugate(self, y: Array, slope: Array) -> Array | None:
        """For each row, ``max over eta of slope * eta - value(y, eta)``. It gives fits a gap.

        The slope is always a shrunken derivative, so the maximum is finite.
        """
        return None

    def smoothed(self, multiplier: Array, width: Array) -> "Loss":
        """The smooth loss of the method of multipliers; ``width`` is eta for a unit of slope."""
        return self

    def response(self, eta: Array) -> Array:
        """The mean or probability that the linear predictor stands for."""
        return eta

    def identified(self, intercept: Array) -> Array:
        """The one to report, of the intercepts that give the same loss. Responses come last."""
        return intercept if self.has_intercept else jnp.zeros_like(intercept)

    def observed(self, y: Array) -> Array:
        """y on the scale of ``response``, such as 0 and 1 for two classes."""
        return y

    def classify(self, eta: Array) -> Array | None:
        """The likeliest class in the form that ``observed`` gives, if there are classes."""
        return None

    def strata(self, y: Array) -> Array | None:
        """The class of each row, if folds should share the classes out."""
        return None

    def outranks(self, row: Array, y: Array) -> Array:
        """For each row of y, whether this one is known to call for the larger ``eta``."""
        return self.observed(row) > self.observed(y)

    def risk(self, y: Array, share: Array) -> Risk:
        """The mean loss on these rows, whose shares sum to 1."""
        return RowRisk(self, y, share)

    def deviance(self, mean: Array, n: int) -> Array:
        """Minus twice the log-likelihood of n values with this mean loss, up to a constant."""
        return 2 * n * mean

    def responses(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one row's ``eta``, from y's. It raises if y cannot have that shape."""
        return shape[1:]

    def encode(self, y: Any) -> Any:
        """y in a form that a cast to float32 does not harm. It may be NumPy's, or traced."""
        return y

    def rules(self) -> Iterator[Rule]:
        """Conditions on the loss's own numbers."""
        return iter(())

    def data_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        """Conditions on each value of y. It is 0 in the rows outside the mask ``counted``."""
        return iter(())

    def sample_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        """What the rows of a fit must hold between them, such as each class."""
        return iter(())

    @property
    def has_classes(self) -> bool:
        return type(self).classify is not Loss.classify

    @property
    def additive(self) -> bool:
        """Whether the loss of a row is the same whatever the other rows are."""
        return type(self).risk is Loss.risk


def over_responses(values: Array) -> Array:
    """One sum for each row."""
    return values if values.ndim < 2 else jnp.sum(values, axis=-1)


def x_log_x(x: Array) -> Array:
    """With its limit at 0, which also serves for a rounding error below 0."""
    return x * jnp.log(jnp.where(x > 0, x, 1))
