"""A dense design, with its columns centred, weighted and scaled to unit length."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import dot


def shares(sample_weight: Array | None, X: Array) -> Array:
    """Row weights that sum to 1."""
    if sample_weight is None:
        return jnp.full(len(X), 1 / len(X), X.dtype)
    relative = sample_weight / jnp.max(sample_weight)
    return relative / jnp.sum(relative)


def centre(columns: Array, share: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Columns (n, k) as ``mean + norm * unit / sqrt(share)``; returns (unit, mean, norm).

    Measuring from a row that counts makes a constant column exactly 0, and keeps a large mean
    from swamping the sums. Dividing before squaring keeps tiny and huge columns in range.
    A column that is not finite gets a norm that is not finite.
    """
    anchor = columns[jnp.argmax(share)] if intercept else jnp.zeros_like(columns[0])
    shift = dot(share, columns - anchor) if intercept else anchor
    weighted = jnp.sqrt(share)[:, None] * (columns - anchor - shift)
    peak = jnp.max(jnp.abs(weighted), axis=0)
    peak = jnp.where(peak == 0, 1, peak)
    norm = peak * jnp.sqrt(jnp.sum((weighted / peak) ** 2, axis=0))
    return jnp.where(norm > 0, weighted / norm, 0), anchor + shift, norm


class Design(NamedTuple):
    """The matrix Z whose columns are X's, centred, weighted and of unit length.

    Solvers see only Z, so their coefficients are ``scale`` times the user's. That change of
    variable is the diagonal preconditioner. Coefficients have the columns on their last axis.
    """

    matrix: Array
    share: Array
    mean: Array
    norm: Array
    """Each column's standard deviation; its root mean square without an intercept."""
    gram: Array | None

    @classmethod
    def of(cls, X: Array, sample_weight: Array | None, *, intercept: bool, gram: bool) -> "Design":
        share = shares(sample_weight, X)
        matrix, mean, norm = centre(X, share, intercept)
        return cls(matrix, share, mean, norm, _gram(matrix) if gram else None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def scale(self) -> Array:
        return jnp.where(self.norm > 0, self.norm, 1)

    @property
    def prefers_gram(self) -> bool:
        """Whether one product with the Gram matrix is cheaper than two with Z."""
        n, p = self.shape
        return self.gram is not None and p < 2 * n

    def times(self, coef: Array) -> Array:
        return dot(coef, self.matrix, transposed=True)

    def correlate(self, residual: Array) -> Array:
        return dot(residual, self.matrix)

    def gram_times(self, coef: Array) -> Array:
        if self.gram is not None and self.prefers_gram:
            return dot(coef, self.gram)
        return self.correlate(self.times(coef))

    def gram_row(self, column: Array) -> Array:
        return self.correlate(self.matrix[:, column]) if self.gram is None else self.gram[column]

    def restrict(self, columns: Array | None, *, gram: bool, dtype: jnp.dtype) -> "Design":
        """The design of some columns (``None`` for all), with their Gram matrix if asked."""

        def take(array: Array, axis: int = -1) -> Array:
            return array if columns is None else jnp.take(array, columns, axis, mode="clip")

        matrix = take(self.matrix).astype(dtype)
        if self.gram is not None:
            block = take(take(self.gram, 0)).astype(dtype)
        else:
            block = _gram(matrix) if gram else None
        return Design(matrix, self.share, take(self.mean), take(self.norm), block)


def _gram(matrix: Array) -> Array:
    return dot(matrix.T, matrix)
