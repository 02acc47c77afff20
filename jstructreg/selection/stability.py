"""Stability selection (Meinshausen and Buehlmann): keep what most half-samples select."""

import dataclasses
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, epsilon
from jstructreg.backend.rules import Rule, enforce
from jstructreg.design import shares
from jstructreg.fitting.convert import Names
from jstructreg.fitting.grid import Grid, require_count
from jstructreg.fitting.paths import (
    MAX_STEPS,
    TOL,
    Request,
    solve_request,
    stopping_rule,
)
from jstructreg.fitting.program import Prepared, Solved, flagged, plan_for, run, worse
from jstructreg.fitting.report import report
from jstructreg.fitting.result import static
from jstructreg.fitting.table import Table
from jstructreg.fitting.task import Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.folds import checked_key
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.plan import Plan

AT_ONCE = 10
"""Half-samples that are fitted as one batch, before they are added to the counts."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Stability:
    """How often each column is selected.

    Attributes:
        lams: The grid.
        frequency: (lams, p), the share of half-samples that select each column.
        selected: (p,), true where that share reaches the threshold at some lam.
        expected_false: A bound on the expected number of false selections, if the noise columns
            are exchangeable: ``q**2 / ((2 * threshold - 1) * p)``, where q is the mean number
            of penalised columns that a half-sample selects at any lam.
        status: (lams,), the worst ``Status`` of the fits at each lam.
    """

    lams: Array
    frequency: Array
    selected: Array
    expected_false: Array
    status: Array
    feature_names: Names | None = static(default=None)

    def table(self) -> Table:
        """The selected columns by name, with their highest frequency."""
        (columns,) = np.nonzero(np.asarray(self.selected))
        names = [self.feature_names[j] if self.feature_names else f"x{j}" for j in columns]
        return Table(feature=names, frequency=np.max(np.asarray(self.frequency), axis=0)[columns])


def _supports(
    plan: Plan, prepared: Prepared, own: tuple[Request, Array]
) -> tuple[Array, Array, Array]:
    """A half-sample's supports, the number of penalised columns in them, and their statuses."""
    request, limit = own
    term = prepared.problem.term

    def then(solved: Solved) -> tuple[Array, Array, Array]:
        """Once the path has used more columns than the limit, it stays where it last had not."""
        count = len(solved.lams)
        support = jnp.any((solved.solution.coef != 0).reshape(count, -1, plan.p), axis=1)
        index = jnp.arange(count, dtype="int32")
        entered = jnp.min(jnp.where(term.penalised(support) > 0, index[:, None], count), axis=0)
        used = jnp.cumsum(jnp.bincount(entered, length=count + 1)[:count])
        last = jnp.minimum(index, jnp.sum(used <= limit) - 1)
        return (
            support[last] & (last >= 0)[:, None],
            used[last] * (last >= 0),
            solved.status[jnp.maximum(last, 0)],
        )

    supports, used, status = solve_request(plan, prepared, request, then)
    return supports, jnp.max(used), status


@partial(jax.jit, static_argnames="n_resamples")
def _program(
    task: Task, request: Request, key: Array, threshold: Array, limit: Array, n_resamples: int
) -> Stability:
    plan, weight = plan_for(task, request.grid.size), shares(task.rows.sample_weight, task.rows.X)

    def survey(prepared: Prepared, grid: Grid) -> tuple[Array, Array, Array]:
        weights = prepared.problem.term.weights()
        return (
            grid.resolve(prepared.problem),
            jnp.sum((weights > 0) & (weights < jnp.inf)),
            prepared.valid,
        )

    lams, candidates, valid = run(task, plan._replace(n_lams=0), survey, request.grid)
    request = request._replace(grid=request.grid._replace(lams=lams, min_ratio=None))

    def resample(index: Array) -> tuple[Array, Array, Array]:
        shuffled = jax.random.permutation(jax.random.fold_in(key, index), plan.n)
        counted = weight[shuffled] > 0
        drawn = counted & (jnp.cumsum(counted) <= jnp.sum(counted) // 2)
        rows = task.rows._replace(
            sample_weight=weight * jnp.zeros_like(drawn).at[shuffled].set(drawn)
        )
        return run(task._replace(rows=rows), plan, partial(_supports, plan), (request, limit))

    def add(totals: tuple[Array, ...], indices: Array) -> tuple[tuple[Array, ...], None]:
        supports, used, status = choose(
            indices < n_resamples, jax.vmap(resample)(indices), (False, 0, 0)
        )
        failure = flagged(jnp.max(status, axis=0), jnp.all(status != Status.BAD_INPUT, axis=0))
        counts = totals[0] + jnp.sum(supports, axis=0, dtype="int32")
        return (counts, totals[1] + jnp.sum(used, dtype="int32"), worse(totals[2], failure)), None

    width = min(AT_ONCE, n_resamples)
    batches = jnp.arange(n_resamples + -n_resamples % width).reshape(-1, width)
    zeros = tuple(jnp.zeros(shape, "int32") for shape in ((len(lams), plan.p), (), lams.shape))
    counts, used, status = lax.scan(add, zeros, batches)[0]

    status = flagged(status, valid & _threshold_rule(threshold).holds(threshold))
    valid, counts = status != Status.BAD_INPUT, counts.astype(lams.dtype)
    reached = choose(valid, counts >= threshold * n_resamples * (1 - 4 * epsilon(lams)), False)
    mean_used = used.astype(lams.dtype) / n_resamples
    expected_false = divide(mean_used**2, (2 * threshold - 1) * candidates.astype(lams.dtype))
    frequency = choose(valid, counts / n_resamples, jnp.nan)
    return Stability(
        lams,
        frequency,
        jnp.any(reached, axis=0),
        jnp.where(jnp.all(valid), expected_false, jnp.nan),
        status,
    )


def _threshold_rule(threshold: Any) -> Rule:
    return Rule("threshold", threshold, lambda x: (x > 0.5) & (x <= 1), "lie in (0.5, 1]")


def stability_selection(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    key: Any,
    n_resamples: int = 100,
    threshold: Any = 0.75,
    max_selected: int | None = None,
    lams: Any = None,
    n_lams: int = 100,
    lam_min_ratio: Any = None,
    loss: Loss = Squared(),
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    unpenalized: Any = None,
    bounds: Any = None,
    tol: Any = TOL,
    max_steps: Any = MAX_STEPS,
    solver: str = "auto",
) -> Stability:
    """Fit a path to each of many random halves of the rows, and count what they select.

    Args:
        key: A JAX random key.
        n_resamples: The number of half-samples.
        threshold: The share of them, above one half, that must select a column.
        max_selected: A half-sample's path is held at the last lam before it has used more
            columns than this. The default is ``ceil(sqrt(0.8 * p))``, or none with given ``lams``.

    The other arguments are those of ``path``.

    >>> X = np.random.default_rng(0).normal(size=(50, 100))
    >>> y = 3 * X[:, 0] + np.random.default_rng(1).normal(size=50)
    >>> stability_selection(X, y, key=jax.random.key(0)).table()["feature"]
    ['x0']
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
    )  # fmt: skip
    n, p = task.rows.X.shape
    if n < 2:
        raise ValueError("stability_selection needs at least 2 rows to draw half of them")
    if penalty.degree == 2:
        raise ValueError("stability_selection counts supports, and ridge selects every column")
    require_count("n_resamples", n_resamples)
    if max_selected is None:
        max_selected = math.ceil(math.sqrt(0.8 * p)) if lams is None else p
    require_count("max_selected", max_selected)
    enforce([_threshold_rule(threshold := shaped("threshold", threshold, task.dtype, ()))])
    limit = min(max_selected, p)
    stopping = stopping_rule(task, tol, max_steps, polish=2 * limit * (task.response.y.size // n))
    request = Request(Grid.of(task, lams, n_lams, lam_min_ratio), stopping)
    found = _program(task, request, checked_key(key), threshold, np.int32(limit), n_resamples)
    report(found.status, task, context)
    return dataclasses.replace(found, feature_names=context.names)
