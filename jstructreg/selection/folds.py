"""Assign rows to folds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import is_traced
from jstructreg.fitting.grid import Count, require_count


class Folds(NamedTuple):
    labels: Any
    """Each row's fold, from 0."""
    number: Count
    largest: Count
    """No fold has more rows."""

    @classmethod
    def of(cls, folds: Any, n: int, key: Any, clusters: Any, strata: Any) -> "Folds":
        if not is_traced(folds) and np.ndim(folds) == 0:
            return cls._shuffled(np.asarray(folds).item(), n, key, clusters, strata)
        if clusters is not None or key is not None:
            raise ValueError(
                "key and clusters shape the shuffle of a count of folds, not given labels"
            )
        labels = label_codes("folds", folds, n)
        sizes = np.bincount(labels)
        if len(sizes) < 2:
            raise ValueError("folds must hold at least two different labels")
        return cls(labels, Count(len(sizes)), Count(sizes.max()))

    @classmethod
    def _shuffled(cls, count: int, n: int, key: Any, clusters: Any, strata: Any) -> "Folds":
        require_count("folds", count, least=2)
        units = (
            np.arange(n, dtype="int32")
            if clusters is None
            else label_codes("clusters", clusters, n)
        )
        sizes = np.bincount(units)
        if count > len(sizes):
            kind = "rows" if clusters is None else "clusters"
            raise ValueError(f"folds={count} is more than the {len(sizes)} {kind}; use fewer folds")
        largest = np.sort(sizes)[::-1][::count].sum()
        key = jax.random.key(0) if key is None else checked_key(key)
        return cls(_deal(key, units, sizes, strata, count), Count(count), Count(largest))

    def rows(self, fold: Array) -> tuple[Array, Array]:
        """The indices of a fold's rows, padded to ``largest``, and which of them are its own."""
        own = self.labels == fold
        rows = jnp.nonzero(own, size=self.largest, fill_value=jnp.argmax(own))[0]
        return rows, jnp.arange(self.largest) < jnp.sum(own)


@jax.jit
def _deal(key: Array, units: Array, sizes: Array, strata: Array | None, count: Array) -> Array:
    """Deal the rows or clusters out in turn: by size, then by stratum, and otherwise at random."""
    keys = [jax.random.permutation(key, len(sizes))]
    if strata is not None:
        keys.append(jax.ops.segment_sum(strata, units, len(sizes)))
    order = jnp.lexsort([*keys, -sizes])
    return (jnp.argsort(order) % count)[units].astype("int32")


def checked_key(key: Any) -> Any:
    if not (
        isinstance(key, Array | np.ndarray)
        and (key.dtype == "uint32" or jnp.issubdtype(key.dtype, jax.dtypes.prng_key))
    ):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0), not {key!r}")
    return key


def label_codes(name: str, labels: Any, n: int) -> np.ndarray:
    """Labels of any type as whole numbers from 0."""
    if is_traced(labels):
        raise TypeError(f"{name} must be concrete: close over it, or make it a static argument")
    labels = np.asarray(labels)
    if labels.shape != (n,):
        raise ValueError(f"{name} must hold one label a row, ({n},), not shape {labels.shape}")
    try:
        missing = bool(np.any(labels != labels))
        codes = np.unique(labels, return_inverse=True)[1]
    except TypeError:
        missing = True
    if missing:
        raise ValueError(f"{name} holds missing labels, or labels of mixed types")
    return codes.astype("int32")
