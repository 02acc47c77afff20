"""The groups in which a penalty selects columns, for the rules that count selections."""

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.solvers.term import Term


def group_labels(term: Term) -> Array | None:
    """For each column, the last one of its group; None if the penalty has no groups.

    Groups are the columns that share a step. An unpenalised column is a group of its own.
    """
    index = jnp.arange(len(term.factor), dtype=term.factor.dtype)
    pooled = term.penalty.pool(term.penalised(index))
    if term.penalty.separable or pooled.ndim == 0:
        return None
    return (pooled if term.free is None else jnp.where(term.free, index, pooled)).astype("int32")


def count_by_group(labels: Array, columns: Array) -> Array:
    """How many of a mask's columns each label has."""
    return jax.ops.segment_sum(columns.astype("int32"), labels, len(labels))
