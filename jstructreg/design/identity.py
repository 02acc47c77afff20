"""The design of ``X=None``: one coefficient for each row."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Diagonal(NamedTuple):
    """``Vectors`` for columns that each hold ``sqrt(n)`` in one row."""

    n: int

    def times(self, coef: Array, sparse: bool = False) -> Array:
        return coef.T * self.n**0.5

    def correlate(self, residual: Array) -> Array:
        return residual.T * self.n**0.5

    def squared_lengths(self, weight: Array, centred: bool) -> Array:
        return (self.n * weight).astype("float32")


class Identity(NamedTuple):
    """``Design``'s words for a Z that is the identity, as it is where rows have equal shares."""

    share: Array

    @property
    def gram(self) -> None:
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.share), len(self.share)

    @property
    def norm(self) -> Array:
        return jnp.full_like(self.share, len(self.share) ** -0.5)

    @property
    def scale(self) -> Array:
        return self.norm

    @property
    def mean(self) -> Array:
        return jnp.zeros_like(self.share)

    @property
    def vectors(self) -> Diagonal:
        return Diagonal(len(self.share))

    @property
    def is_identity(self) -> bool:
        return True

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def prefers_gram(self) -> bool:
        return False

    def times(self, coef: Array) -> Array:
        return coef

    def correlate(self, residual: Array) -> Array:
        return residual

    def gram_times(self, coef: Array) -> Array:
        return coef

    def at_rows(self, rows: Array, coef: Array) -> Array:
        return coef[..., rows] / self.norm[0]

    def picked(self, columns: None) -> Diagonal:
        return self.vectors

    def reach(self, values: Array) -> Array:
        return jnp.max(jnp.abs(values))
