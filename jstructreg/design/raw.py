"""Products with X as it was given, which can be differentiated with respect to it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import dot
from jstructreg.backend.sparse import Compressed, Entries
from jstructreg.design.sparse import missing_weight


class Raw(NamedTuple):
    """Coefficients are (p,) or (p, q), and values for the rows (n,) or (n, q)."""

    X: Any
    """``None`` is the identity."""

    def times(self, coef: Array) -> Array:
        if isinstance(self.X, Compressed):
            return Entries.of(self.X).times(coef)
        return coef if self.X is None else dot(self.X, coef)

    def correlate(self, values: Array) -> Array:
        if isinstance(self.X, Compressed):
            return Entries.of(self.X).correlate(values)
        return values if self.X is None else dot(values.T, self.X).T

    def mean_squares(self, share: Array, centre: Array, unit: Array) -> Array:
        """Of the columns ``(X - centre) / unit``."""
        if not isinstance(self.X, Compressed):
            return dot(share, ((self.X - centre) / unit) ** 2)
        stored = Entries.of(self.X, centre, 1 / unit).correlate(share, jnp.square)
        return stored + missing_weight(self.X, share) * (centre / unit) ** 2
