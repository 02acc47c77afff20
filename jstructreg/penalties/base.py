"""What the solvers ask of a penalty."""

import abc
from collections.abc import Iterator
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.rules import Rule


class Penalty(abc.ABC):
    """A convex term ``lam * penalty(coef)``, as a pytree whose numbers are leaves.

    ``coef`` is (p,) or (p, q). ``pull`` is minus the gradient of the loss, in the same shape.
    """

    separable: ClassVar[bool] = False
    """Whether it is a sum over coordinates, so that clipping its prox imposes bounds."""

    degree: ClassVar[int | None] = None
    """The d in ``penalty(t * coef) = t**d * penalty(coef)``, if there is one."""

    @abc.abstractmethod
    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        """The whole term."""

    @abc.abstractmethod
    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        """The minimiser of ``sum((coef - point)**2 / step) / 2 + value(coef, lam)``."""

    @abc.abstractmethod
    def entry_levels(self, pull: Array) -> Array:
        """For each coefficient at 0, the lam below which this pull moves it.

        For a norm, the largest of them is the dual norm.
        """

    @abc.abstractmethod
    def restrict(self, columns: Array) -> Self:
        """The penalty on these columns, with all others held at 0."""

    def conjugate(self, pull: Array, lam: ArrayLike) -> Array:
        """An upper bound on ``max over coef of sum(pull * coef) - value(coef, lam)``.

        A norm needs none, because the certificate also tries a pull scaled into the dual ball.
        """
        return jnp.array(jnp.inf, pull.dtype)

    def column_weights(self) -> ArrayLike:
        """Each column's weight, or one for all: 0 leaves it unpenalised, ``inf`` excludes it."""
        return 1.0

    def rules(self) -> Iterator[Rule]:
        """Conditions on the penalty's own numbers."""
        return iter(())
