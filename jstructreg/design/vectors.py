"""A design as Newton's method needs it: each step weights the rows anew, so they carry none."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import dot, entry, with_entry
from jstructreg.design.products import sparse_dot


class _Layouts(NamedTuple):
    """One matrix, held in either order or both: a product with several vectors prefers one."""

    by_column: Array | None
    """(k, n)."""
    by_row: Array | None

    def times(self, coef: Array, sparse: bool) -> Array:
        if self.by_column is not None:
            return (sparse_dot if sparse else dot)(coef, self.by_column).T
        assert self.by_row is not None
        return dot(self.by_row, coef, transposed=True)

    def correlate(self, residual: Array) -> Array:
        if self.by_row is not None:
            return dot(residual.T, self.by_row)
        assert self.by_column is not None
        return dot(residual.T, self.by_column, transposed=True)


class Vectors(NamedTuple):
    """k centred columns of unit variance. Values for the rows are (n,) or (n, q)."""

    exact: _Layouts
    rounded: _Layouts
    """In float32, for the products with float32 values."""

    @classmethod
    def of(cls, by_column: Array, both: bool = False) -> "Vectors":
        # The barrier keeps XLA from folding the transpose into each product.
        return cls._of(_Layouts(by_column, lax.optimization_barrier(by_column.T) if both else None))

    @classmethod
    def of_rows(cls, by_row: Array) -> "Vectors":
        return cls._of(_Layouts(None, by_row))

    @classmethod
    def _of(cls, exact: _Layouts) -> "Vectors":
        return cls(exact, jax.tree.map(lambda matrix: matrix.astype("float32"), exact))

    def take(self, columns: Array, count: Array, size: int) -> "Vectors":
        """The first ``count`` of these columns, and zeros up to ``size``; in float32 alone.

        XLA copies whole rows several times faster than it gathers them.
        """
        source = self.rounded.by_column
        assert source is not None

        def copy(k: Array, taken: Array) -> Array:
            return with_entry(taken, k, entry(source, entry(columns, k)))

        zeros = jnp.zeros((size, source.shape[1]), "float32")
        return Vectors.of(lax.fori_loop(jnp.int32(0), count, copy, zeros))

    def times(self, coef: Array, sparse: bool = False) -> Array:
        return self._for(coef).times(coef, sparse)

    def correlate(self, residual: Array) -> Array:
        return self._for(residual).correlate(residual)

    def squared_lengths(self, weight: Array, centred: bool) -> Array:
        """Of the columns under these row weights, which sum to 1."""
        weight = weight.astype("float32")
        squares = jax.tree.map(jnp.square, self.rounded).correlate(weight)
        return jnp.maximum(squares - centred * self.correlate(weight) ** 2, 1e-6 * squares)

    def _for(self, values: Array) -> _Layouts:
        return self.rounded if values.dtype == "float32" else self.exact
