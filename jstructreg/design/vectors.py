"""A design as Newton's method needs it: each step weights the rows anew, so they carry none."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import dot


class Vectors(NamedTuple):
    """Centred columns of unit variance, (k, n). Values for the rows are (n,) or (n, q)."""

    matrix: Array
    rounded: Array
    """The same in float32, for the products with float32 values."""

    @classmethod
    def of(cls, matrix: Array) -> "Vectors":
        return cls(matrix, matrix.astype("float32"))

    def take(self, columns: Array) -> "Vectors":
        """An index past the last gives a column of zeros."""
        return Vectors.of(self.matrix.at[columns].get(mode="fill", fill_value=0))

    def times(self, coef: Array) -> Array:
        return dot(coef, self._for(coef)).T

    def correlate(self, residual: Array) -> Array:
        return dot(residual.T, self._for(residual), transposed=True)

    def squared_lengths(self, weight: Array, centred: bool) -> Array:
        """Of the columns under these row weights, which sum to 1."""
        weight = weight.astype("float32")
        squares = jnp.sum(self.rounded**2 * weight, axis=1)
        return squares - self.correlate(weight) ** 2 if centred else squares

    def _for(self, values: Array) -> Array:
        return self.matrix if values.dtype == self.matrix.dtype else self.rounded
