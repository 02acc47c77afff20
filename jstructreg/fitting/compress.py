"""Turn SciPy's and JAX's sparse matrices into the one layout that the sparse design reads."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax
from jax.experimental.sparse import BCOO, BCSR

from jstructreg.backend.arrays import extended, is_traced
from jstructreg.backend.sparse import TILE, Compressed


def is_sparse(X: Any) -> bool:
    return isinstance(X, BCOO | BCSR) or scipy.sparse.issparse(X)


def compressed(X: Any) -> Compressed:
    """Repeated entries are summed, as both libraries do. X is left as it is."""
    if X.ndim != 2:
        raise ValueError(f"X must be (rows, columns), not {X.shape}")
    if X.dtype.kind == "c":
        raise TypeError(f"X must hold real numbers, but it is a sparse matrix of {X.dtype}")
    if scipy.sparse.issparse(X):
        return _from_scipy(X)
    X = (X.to_bcoo() if isinstance(X, BCSR) else X).update_layout(n_batch=0, n_dense=0)
    if is_traced(X):
        return _from_traced(X)
    values, places = np.asarray(X.data), np.asarray(X.indices)
    inside = np.all(places < X.shape, axis=1)  # a BCOO pads itself with places out of range
    values = values.astype("float32") if X.dtype.itemsize == 2 else values
    return _from_scipy(scipy.sparse.coo_array((values[inside], places[inside].T), shape=X.shape))


def _from_scipy(X: Any) -> Compressed:
    X = X.tocsc()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if X.nnz >= 2**30:
        raise ValueError(f"X has {X.nnz:,} entries, and the limit is {2**30:,}; drop some columns")
    # One of four lengths an octave, so that similar matrices share a compiled program.
    stride = max(2 ** (X.nnz.bit_length() - 3), 256)
    spare = TILE + -(X.nnz + TILE) % stride
    counts = np.concatenate([np.diff(X.indptr), [spare]])
    return Compressed(
        extended(X.data[: X.nnz], X.nnz + spare),
        extended(X.indices[: X.nnz], X.nnz + spare, "int32"),
        np.repeat(np.arange(len(counts), dtype="int32"), counts),
        X.indptr.astype("int32"),
        int(X.shape[0]),
    )


def _from_traced(X: BCOO) -> Compressed:
    (n, p), count = X.shape, len(X.data) + TILE
    rows, columns = jnp.pad(X.indices.astype("int32"), ((0, TILE), (0, 0)), constant_values=n + p).T
    inside = (rows < n) & (columns < p)
    keys = jnp.where(inside, columns, p), jnp.where(inside, rows, 0), jnp.arange(count)
    columns, rows, order = lax.sort(keys, num_keys=2)
    place = jnp.cumsum((jnp.diff(rows, prepend=-1) != 0) | (jnp.diff(columns, prepend=-1) != 0)) - 1
    values = jax.ops.segment_sum(
        jnp.where(inside, jnp.pad(X.data, (0, TILE)), 0)[order], place, count
    )
    columns = jnp.full_like(columns, p).at[place].set(columns)
    starts = jnp.searchsorted(columns, jnp.arange(p + 1, dtype="int32")).astype("int32")
    return Compressed(values, jnp.zeros_like(rows).at[place].set(rows), columns, starts, n)
