"""What the solvers ask of the loss's side of the objective."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import divide, epsilon
from jstructreg.design import Block
from jstructreg.solvers.term import Term

Product = Callable[[Array], Array]


class Point(NamedTuple):
    """Coefficients, with the loss there and its negative gradient."""

    coef: Array
    pull: Array
    loss: Array
    rows: Any = None
    """What a loss that is not quadratic keeps of each row."""

    @property
    def intercept(self) -> Array | None:
        """None where centring has removed it."""
        return None if self.rows is None else self.rows.intercept

    def on(self, block: Block) -> "Point":
        return self._replace(coef=block.take(self.coef), pull=block.take(self.pull))


class Gauge(NamedTuple):
    """What the errors at one point are measured against."""

    null_loss: Array
    pull_scale: Array
    """The size of the pull before anything is fitted."""
    step: Array | float
    """About 1 over the curvature."""
    noise: Array
    """The error that rounding leaves in each entry of the pull."""
    loss_noise: Array
    slack: Callable[[Array], Array] | None
    """The loss's part of the gap, once the residual is shrunk by a factor; None if unknown."""
    kink: Array | None = None
    """The slack of the residual as it is, beyond rounding; None if that is the derivative."""
    bulk: Array | float = jnp.inf
    """Several times the null loss of most rows, which outliers do not raise."""
    unbounded: Array | None = None
    """Whether the loss was found to fall for ever from here."""

    def off_kink(self, objective: Array, tol: Array | float, roundings: int = 64) -> Array:
        """The kink's slack over its allowance. An outlier's loss must not excuse it."""
        if self.kink is None:
            return jnp.zeros_like(objective)
        floor = roundings * epsilon(objective) * jnp.minimum(self.bulk, self.null_loss)
        return divide(self.kink, tol * jnp.minimum(objective, self.bulk) + floor)


class Progress(NamedTuple):
    """The end of one round."""

    point: Point
    control: Any
    n_steps: Array
    solved: Array
    """Whether another round with the same target would gain nothing."""
    final: Array | bool = True
    """False after a rough step, or a shortened one, whose zeros and ties are not exact."""


class LossModel(Protocol):
    def gauge(self, point: Point) -> Gauge: ...

    def begin(self, point: Point, last: Any = None) -> Any:
        """The state that the rounds at one lam hand on, from that of the last lam."""

    def improve(
        self, term: Term, lam: Array, point: Point, control: Any, target: Array, budget: Array
    ) -> Progress:
        """One round, towards a subgradient within ``target``. With no budget it stays put."""
