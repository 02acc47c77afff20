"""A sparse design, which is centred, weighted and scaled inside each product."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import zeros_of
from jstructreg.backend.sparse import Compressed, Entries
from jstructreg.design.block import Block
from jstructreg.design.dense import scale_of, shares
from jstructreg.design.products import sparse_dot

_GRAM_BATCH = 32


class SparseVectors(NamedTuple):
    """``Vectors`` for the k columns ``factor[:, None] * (entries - shift)``."""

    entries: Entries
    shift: Array
    factor: Array

    @classmethod
    def of(cls, X: Compressed, mean: Array, gain: Any, factor: Array) -> "SparseVectors":
        """Of ``factor[:, None] * (X - mean) * gain``.

        Only a column with an entry in every row can lie far from 0, where centring its product
        would lose digits. Its entries are centred instead.
        """
        centre = jnp.where(missing_weight(X, (factor != 0).astype(X.dtype)) == 0, mean, 0)
        return cls(Entries.of(X, centre, gain), (mean - centre) * gain, factor)

    def on(self, columns: Array) -> "SparseVectors":
        matrix, _, centre, gain = self.entries
        own = (x.at[columns].get(mode="fill", fill_value=0) for x in (centre, gain, self.shift))
        centre, gain, shift = own
        return SparseVectors(Entries(matrix, columns, centre, gain), shift, self.factor)

    def times(self, coef: Array, sparse: bool = True) -> Array:
        level = jnp.sum(coef * self.shift.astype(coef.dtype), axis=-1)
        return ((self.entries.times(coef.T) - level).T * self.factor.astype(coef.dtype)).T

    def correlate(self, residual: Array) -> Array:
        weighted = residual.T * self.factor.astype(residual.dtype)
        total = jnp.sum(weighted, axis=-1, keepdims=True)
        return self.entries.correlate(weighted.T).T - total * self.shift.astype(residual.dtype)

    def squared_lengths(self, weight: Array, centred: bool) -> Array:
        weight = (weight * self.factor).astype("float32")
        sums, shift = self.entries.correlate(weight), self.shift.astype("float32")
        raw = self.entries.correlate(weight, jnp.square)
        squares = raw - (sums**2 if centred else shift * (2 * sums - shift))
        return jnp.maximum(squares, 1e-6 * (raw + shift**2))


def missing_weight(X: Compressed, weight: Array) -> Array:
    """For each column, the weight of the rows in which it has no entry."""
    return jnp.sum(weight, axis=0) - Entries.of(X).correlate(weight, jnp.ones_like)


def sparse_moments(X: Compressed, share: Array, intercept: bool) -> tuple[Array, Array]:
    """``Design``'s ``mean`` and ``norm``, measured from a row that counts for the same reasons."""
    count, missing = missing_weight(X, jnp.stack([share > 0, share], axis=1)).T
    missing = jnp.maximum(missing, 0) * (count > 0)
    mean = jnp.zeros_like(missing)
    if intercept:
        anchor = Entries.of(X).correlate(jnp.zeros_like(share).at[jnp.argmax(share)].set(1))
        anchor = jnp.where(count == 0, anchor, 0)
        mean = anchor + Entries.of(X, anchor).correlate(share)
    spread = Entries.of(X, mean).correlate(share, jnp.abs) + missing * jnp.abs(mean)
    unit = jnp.where(spread == 0, 1, spread)
    squares = Entries.of(X, mean, 1 / unit).correlate(share, jnp.square)
    return mean, unit * jnp.sqrt(squares + missing * (mean / unit) ** 2)


class SparseDesign(NamedTuple):
    """``Design``'s words for a Z that is never formed."""

    share: Array
    mean: Array
    norm: Array
    weighted: SparseVectors
    """The columns of Z."""
    gram: Array | None = None
    vectors: SparseVectors | None = None

    @classmethod
    def of(
        cls, X: Compressed, sample_weight: Array | None, *, intercept: bool, gram: bool, store: bool
    ) -> "SparseDesign":
        share = shares(sample_weight, X) + zeros_of((len(X),), X.dtype)
        mean, norm = sparse_moments(X, share, intercept)
        weighted = SparseVectors.of(X, mean, jnp.where(norm == 0, 0, 1 / norm), jnp.sqrt(share))
        design = cls(share, mean, norm, weighted)
        if not gram:
            return design
        columns = jnp.arange(len(norm), dtype="int32")
        return design._replace(gram=lax.map(design.gram_row, columns, batch_size=_GRAM_BATCH))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.share), len(self.norm)

    @property
    def scale(self) -> Array:
        return scale_of(self.norm)

    @property
    def is_identity(self) -> bool:
        return False

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def prefers_gram(self) -> bool:
        """A dense product takes about a sixteenth of the time for each entry."""
        stored = self.weighted.entries.matrix.values.size
        return self.gram is not None and self.gram.size < 16 * stored

    def times(self, coef: Array) -> Array:
        return self.weighted.times(coef).T

    def correlate(self, residual: Array) -> Array:
        return self.weighted.correlate(residual.T)

    def gram_times(self, coef: Array) -> Array:
        if self.gram is not None and self.prefers_gram:
            return sparse_dot(coef, self.gram)
        return self.correlate(self.times(coef))

    def gram_row(self, column: Array) -> Array:
        if self.gram is not None:
            return self.gram[column]
        return self.correlate(self.times(jnp.zeros_like(self.norm).at[column].set(1)))

    def take(self, columns: Array) -> Array:
        own = (self.vectors or self.weighted).on(columns)
        return own.times(jnp.eye(len(columns), dtype=self.norm.dtype)).T

    def on(self, block: Block, both: bool = False) -> SparseVectors:
        return (self.vectors or self.weighted).on(block.columns)

    def at_rows(self, rows: Array, coef: Array) -> Array:
        entries, ones = self.weighted.entries, jnp.ones_like(self.share)
        every_row = SparseVectors.of(entries.matrix, self.mean, entries.gain, ones)
        predictions = every_row.times(coef.reshape(-1, len(self.norm)))[rows]
        return predictions.T.reshape(*coef.shape[:-1], -1)

    def reach(self, values: Array) -> Array:
        return jnp.sqrt(jnp.sum(values**2))

    def with_vectors(self, by_column: bool) -> "SparseDesign":
        return self._replace(vectors=self.picked(None))

    def picked(self, columns: Array | None) -> SparseVectors:
        vectors = self.weighted._replace(factor=(self.share > 0).astype(self.share.dtype))
        return vectors if columns is None else vectors.on(columns)

    def without_vectors(self) -> "SparseDesign":
        return self._replace(vectors=None)

    def rounded(self) -> "SparseDesign":
        return self if self.gram is None else self._replace(gram=self.gram.astype("float32"))
