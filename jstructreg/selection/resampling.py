"""What the rules that refit on some of the rows have in common."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.rules import all_hold
from jstructreg.fitting.estimates import flagged
from jstructreg.fitting.report import ConvergenceWarning, report
from jstructreg.fitting.task import Context, Task
from jstructreg.penalties import Penalty
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.plan import iterative_method


def on_rows(task: Task, weight: Array) -> Task:
    """The task with no weight on the other rows, so that X is shared and centred afresh."""
    settings = task.settings
    if settings.identity:  # one prox serves only rows of equal weight
        method = iterative_method(task.response.loss, task.columns.penalty, identity=True)
        settings = dataclasses.replace(settings, method=method)
    return task._replace(rows=task.rows._replace(sample_weight=weight), settings=settings)


def is_barren(task: Task) -> Array:
    """Whether these rows hold nothing to fit, such as no event. A missing class is bad input."""
    loss, weight = task.response.loss, task.rows.sample_weight
    if loss.has_classes:
        return jnp.array(False)
    return ~all_hold(loss.sample_rules(task.response.counted(weight), weight > 0))


def flagged_if_barren(status: Array, barren: Array) -> Array:
    return jnp.where(barren, jnp.int32(Status.UNBOUNDED), status)


def worst(status: Array) -> Array:
    """The status of a result that stands on all the fits along the first axis."""
    return flagged(jnp.max(status, axis=0), jnp.all(status != Status.BAD_INPUT, axis=0))


def report_resampled(found: Any, barren: Any, task: Task, context: Context, remedy: str) -> None:
    """``report``, but with the true reason if some of the rows held nothing to fit."""
    if (
        is_traced((found, barren))
        or not np.any(barren)
        or Status.BAD_INPUT in np.asarray(found.status)
    ):
        report(found, task, context)
        return
    message = (
        "Every lam is flagged UNBOUNDED, because one of the fits had no event, or no count above "
        f"0, among its rows. {remedy}"
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def require_predictable(task: Task, rule: str) -> None:
    """With X=None, only the penalty can tell a row that is left out from 0."""
    if not task.settings.identity:
        return
    rows = jnp.zeros(task.coef_shape, task.dtype).at[1::2].set(1)
    if not is_traced(filled := _fills_gaps(task.columns.penalty, rows)) and not filled:
        raise ValueError(
            f"{rule} leaves rows out, and with X=None this penalty puts each of them at 0 whatever "
            "lam is; use information_criterion, or a penalty that joins rows, such as FusedLasso()"
        )


@jax.jit
def _fills_gaps(penalty: Penalty, rows: Array) -> Array:
    return jnp.any(penalty.prox(rows, 1.0, 0.1)[::2] != 0)
