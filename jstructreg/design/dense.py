"""A dense design, with its columns centred, weighted and scaled to unit length."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import dot, rarely
from jstructreg.design.block import Block
from jstructreg.design.products import gram_of, sparse_dot, sum_over_rows
from jstructreg.design.vectors import Vectors

_WORTH_SAMPLING = 2**18


def shares(sample_weight: Array | None, X: Any) -> Array:
    """Row weights that sum to 1."""
    if sample_weight is None:
        return jnp.full(len(X), 1 / len(X), X.dtype)
    relative = sample_weight / jnp.max(sample_weight)
    return relative / jnp.sum(relative)


def scale_of(norm: Array) -> Array:
    """A constant column takes the largest, so that it never widens the range of scales."""
    largest = jnp.max(norm)
    return jnp.where(norm > 0, norm, jnp.where(largest > 0, largest, 1))


class Centring(NamedTuple):
    """The map from columns of data to ``sqrt(share) * (column - mean) * gain``.

    The mean is ``anchor + shift``. Measuring from a row that counts makes a constant column
    exactly 0, and keeps a large mean from swamping the sums.
    """

    anchor: Array
    shift: Array
    gain: Array

    @classmethod
    def of(cls, columns: Array, share: Array, intercept: bool) -> "Centring":
        """With a gain that brings each column near unit length, to keep its squares in range."""
        anchor = columns[jnp.argmax(share)] if intercept else jnp.zeros_like(columns[0])

        def moments(columns: Array, share: Array) -> tuple[Array, Array]:
            return dot(share, columns - anchor), dot(share, jnp.abs(columns - anchor))

        shift, spread = sum_over_rows(moments, columns, share)
        return cls(anchor, shift * intercept, jnp.where(spread == 0, 1, 1 / spread))

    @property
    def mean(self) -> Array:
        return self.anchor + self.shift

    def __call__(self, columns: Array, share: Array) -> Array:
        return jnp.sqrt(share)[:, None] * (columns - self.anchor - self.shift) * self.gain


def _sample(X: Array, sample_weight: Array | None) -> tuple[Array, Array]:
    """Some rows that stand for all, and their shares."""
    stride = min(len(X) // 8 + 1, 32)
    if sample_weight is None:
        sample = lax.slice_in_dim(X, 0, None, stride)
        return sample, shares(None, sample)
    share, count = shares(sample_weight, X), len(X) // stride
    if X.size < _WORTH_SAMPLING:
        return X, share
    places = (jnp.arange(count, dtype=X.dtype) + 0.5) / count
    rows = jnp.minimum(jnp.searchsorted(jnp.cumsum(share), places), len(X) - 1)
    return X[rows], shares((share[rows] > 0).astype(X.dtype), X)


class Design(NamedTuple):
    """The matrix Z whose columns are X's, centred, weighted and of unit length.

    Solvers see only Z, so their coefficients are ``scale`` times the user's. That change of
    variable is the diagonal preconditioner. Coefficients have the columns on their last axis.
    """

    X: Array
    share: Array
    centring: Centring
    norm: Array
    """Each column's standard deviation, or its root mean square without an intercept. It is not
    finite if the column is not."""
    stored: Array | None
    """Z, unless the Gram matrix will answer all but one product."""
    gram: Array | None
    vectors: Vectors | None = None

    @classmethod
    def of(
        cls, X: Array, sample_weight: Array | None, *, intercept: bool, gram: bool, store: bool
    ) -> "Design":
        share = shares(sample_weight, X)
        # A sample of rows centres the columns well enough that one pass over X can do the rest.
        rough, at_once = Centring.of(*_sample(X, sample_weight), intercept), gram and not store

        def moments(X: Array, share: Array) -> tuple[Array, Array]:
            columns = rough(X, share)
            squares = gram_of(columns) if at_once else dot(jnp.ones_like(share), columns**2)
            return dot(jnp.sqrt(share), columns) * intercept, squares

        shift, products = sum_over_rows(moments, X, share, least_rows=1024 if at_once else 8)
        products -= jnp.outer(shift, shift) if at_once else shift**2
        squares = jnp.maximum(jnp.diagonal(products) if at_once else products, 0)
        length = jnp.sqrt(squares)
        gain = jnp.where(length == 0, 0, 1 / length)
        centring = Centring(rough.anchor, rough.shift + shift / rough.gain, rough.gain * gain)
        design = cls(X, share, centring, length / rough.gain, None, None)
        if at_once:
            return design._replace(gram=products * (gain[:, None] * gain))
        stored = design.matrix if store else None
        return design._replace(
            stored=stored, gram=gram_of(stored) if stored is not None and gram else None
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    @property
    def scale(self) -> Array:
        return scale_of(self.norm)

    @property
    def mean(self) -> Array:
        return self.centring.mean

    @property
    def is_identity(self) -> bool:
        return False

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def matrix(self) -> Array:
        return self.centring(self.X, self.share) if self.stored is None else self.stored

    @property
    def prefers_gram(self) -> bool:
        """Whether one dense product with the Gram matrix is cheaper than two with Z."""
        n, p = self.shape
        return self.gram is not None and p < 2 * n

    def times(self, coef: Array) -> Array:
        return dot(coef, self.matrix, transposed=True)

    def correlate(self, residual: Array) -> Array:
        if self.stored is not None:
            return dot(residual, self.stored)

        def part(X: Array, share: Array, residual: Array) -> Array:
            return dot(residual.T, self.centring(X, share))

        # Centring after the product is quicker, but loses digits to a mean far from 0.
        mean, gain, weighted = (
            self.centring.mean,
            self.centring.gain,
            residual * jnp.sqrt(self.share),
        )
        quick = (dot(weighted, self.X) - jnp.sum(weighted, axis=-1, keepdims=True) * mean) * gain
        far = ~jnp.all(jnp.abs(mean * gain) <= 1)
        return rarely(far, lambda _: sum_over_rows(part, self.X, self.share, residual.T), quick)

    def gram_times(self, coef: Array) -> Array:
        if self.gram is not None and self.prefers_gram:
            return sparse_dot(coef, self.gram)
        return self.correlate(self.times(coef))

    def gram_row(self, column: Array) -> Array:
        return self.correlate(self.matrix[:, column]) if self.gram is None else self.gram[column]

    def take(self, columns: Array) -> Array:
        """These columns as rows: of ``vectors`` if the design has them, and else of Z."""
        matrix = self.matrix if self.vectors is None else self.vectors.exact.by_row
        return jnp.take(matrix, columns, axis=1, mode="clip").T  # type: ignore[arg-type]

    def on(self, block: Block, both: bool = False) -> Vectors:
        """The columns that a block has taken."""
        assert block.vectors is not None
        return Vectors.of(block.vectors, both)

    def at_rows(self, rows: Array, coef: Array) -> Array:
        """The centred predictions for these rows, whether or not they have a share."""
        matrix = self.centring(self.X[rows], jnp.ones(len(rows), coef.dtype))
        return dot(coef, matrix, transposed=True)

    def reach(self, values: Array) -> Array:
        """The most that a product of these values with a column or a row of Z can be."""
        return jnp.sqrt(jnp.sum(values**2))

    def with_vectors(self, by_column: bool) -> "Design":
        matrix = self._unweighted(None)
        return self._replace(vectors=Vectors.of(matrix.T) if by_column else Vectors.of_rows(matrix))

    def picked(self, columns: Array | None) -> Vectors:
        """``vectors`` for these columns, or all, straight from X. The index p gives zeros."""
        return Vectors.of_rows(self._unweighted(columns))

    def _unweighted(self, columns: Array | None) -> Array:
        X, centring = self.X, self.centring
        if columns is not None:
            take = partial(jnp.take, indices=columns, axis=-1, fill_value=0)
            X, centring = jax.tree.map(take, (X, centring))
        return centring(X, (self.share > 0).astype(self.share.dtype))

    def without_vectors(self) -> "Design":
        return self._replace(stored=self.matrix, vectors=None)

    def rounded(self) -> "Design":
        """The same products in float32."""
        if self.gram is not None and self.prefers_gram:
            return self._replace(gram=self.gram.astype("float32"))
        return self._replace(stored=self.matrix.astype("float32"))
