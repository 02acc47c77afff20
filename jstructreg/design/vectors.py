"""A design as Newton's method needs it: each step weights the rows anew, so they carry none."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import dot, entry, with_entry
from jstructreg.design.products import sparse_dot


class Vectors(NamedTuple):
    """Centred columns of unit variance, (k, n). Values for the rows are (n,) or (n, q)."""

    matrix: Array
    rounded: Array
    """The same in float32, for the products with float32 values."""

    @classmethod
    def of(cls, matrix: Array) -> "Vectors":
        return cls(matrix, matrix.astype("float32"))

    def take(self, columns: Array, count: Array, size: int) -> "Vectors":
        """The first ``count`` of these columns, and zeros up to ``size``; in float32 alone.

        XLA copies whole rows several times faster than it gathers them.
        """

        def copy(k: Array, taken: Array) -> Array:
            return with_entry(taken, k, entry(self.rounded, entry(columns, k)))

        zeros = jnp.zeros((size, self.matrix.shape[1]), "float32")
        return Vectors.of(lax.fori_loop(jnp.int32(0), count, copy, zeros))

    def times(self, coef: Array, sparse: bool = False) -> Array:
        return (sparse_dot if sparse else dot)(coef, self._for(coef)).T

    def correlate(self, residual: Array) -> Array:
        return dot(residual.T, self._for(residual), transposed=True)

    def squared_lengths(self, weight: Array, centred: bool) -> Array:
        """Of the columns under these row weights, which sum to 1."""
        weight = weight.astype("float32")
        squares = jnp.sum(self.rounded**2 * weight, axis=1)
        return squares - self.correlate(weight) ** 2 if centred else squares

    def _for(self, values: Array) -> Array:
        return self.matrix if values.dtype == self.matrix.dtype else self.rounded
