"""Products of new rows with coefficients, which keep the digits of columns far from 0."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.sparse import Compressed
from jstructreg.design.sparse import SparseVectors
from jstructreg.fitting.convert import cast, split


def product(X: Any, origin: Array | None, coef: Array) -> Array:
    """``(X - origin) @ coef``. The origin is in two parts, and X is split to match."""
    if isinstance(X, Compressed):
        return _sparse_product(X, origin, coef)
    if origin is None:
        rows = jnp.asarray(cast(X, coef.dtype))
    else:
        rows = jnp.sum(split(X, coef.dtype) - origin[..., None, :], axis=-3)
    return jnp.einsum("...np,...pq->...nq", rows, coef, precision="highest")


def _sparse_product(X: Compressed, origin: Array | None, coef: Array) -> Array:
    if origin is None:
        return _times_parts(X.holding(cast(X.values, coef.dtype)[None]), None, coef)
    return _times_parts(X.holding(split(X.values, coef.dtype)), origin, coef)


@jax.jit
def _times_parts(parts: Compressed, origin: Array | None, coef: Array) -> Array:
    def one(origin: Array, coef: Array) -> Array:
        ones = jnp.ones(parts.n, coef.dtype)
        pairs = zip(parts.values, origin, strict=True)
        return sum(SparseVectors.of(parts.holding(x), at, 1, ones).times(coef.T) for x, at in pairs)  # type: ignore[return-value]

    origin = jnp.zeros((1, coef.shape[-2]), coef.dtype) if origin is None else origin
    return jnp.vectorize(one, signature="(k,p),(p,q)->(n,q)")(origin, coef)
