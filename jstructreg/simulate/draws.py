"""The random numbers of a replicate, which depend on the study's key and its index alone."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import is_traced
from jstructreg.fitting.task import shaped
from jstructreg.selection.folds import checked_key

_GENERATOR = "threefry2x32"
"""Under ``vmap``, the numbers of the ``rbg`` generators would depend on the whole batch."""


class Stream(enum.IntEnum):
    """The independent uses of a replicate's key."""

    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    ESTIMATORS = 3
    METRICS = 4


def words_of(key: Any) -> Array:
    """Two words from one key of any generator."""
    if (words := jax.random.key_data(checked_key(key))).ndim != 1:
        raise ValueError(f"key must be one key, not an array of {words.shape[:-1]} keys")
    return words if len(words) == 2 else jax.random.bits(key, (2,), "uint32")


def checked_index(replicate: Any) -> Any:
    """One replicate's index, in the type that a study gives it."""
    index = shaped("replicate", replicate, None, ())
    if index.dtype.kind not in "iu":
        raise TypeError(f"replicate must be a whole number, not {replicate!r}")
    if not is_traced(index) and not 0 <= int(index) < 2**32:
        raise ValueError(f"replicate must be from 0 to 2**32 - 1, not {replicate}")
    return index.astype("uint32")


@jax.jit
def stream_key(words: Array, replicate: Any, stream: Stream) -> Array:
    key = jax.random.wrap_key_data(words, impl=_GENERATOR)
    return jax.random.fold_in(jax.random.fold_in(key, replicate), stream)


def normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Drawn in float32, which takes half the time and gives both float types the same numbers."""
    return jax.random.normal(key, shape, jnp.float32).astype(dtype)
