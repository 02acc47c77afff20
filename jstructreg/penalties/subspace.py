"""The active subspace of a fit, for refits, degrees of freedom and unpenalised directions."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array


class Subspace(Protocol):
    """A pytree. The solvers' changes of scale blur ties, so a few roundings apart is tied."""

    def dimension(self) -> Array:
        """As an int32."""

    def project(self, direction: Array) -> Array:
        """Orthogonally."""

    def snap(self, coef: Array) -> Array:
        """The coefficients that it was made from, with their ties exact again."""


class Coordinates(NamedTuple):
    active: Array

    def dimension(self) -> Array:
        return jnp.sum(self.active, dtype="int32")

    def project(self, direction: Array) -> Array:
        return jnp.where(self.active, direction, 0)

    def snap(self, coef: Array) -> Array:
        return coef
