"""Stability selection (Meinshausen and Buehlmann): keep what most half-samples select."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, epsilon
from jstructreg.backend.implicit import not_differentiable
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule, enforce
from jstructreg.design import shares
from jstructreg.fitting.convert import Names
from jstructreg.fitting.estimates import Prepared, Solved, flagged, worse
from jstructreg.fitting.grid import Grid, require_count
from jstructreg.fitting.paths import (
    MAX_STEPS,
    TOL,
    Request,
    solve_request,
    stopping_rule,
)
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.result import static
from jstructreg.fitting.table import Table
from jstructreg.fitting.task import Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.folds import checked_key
from jstructreg.selection.groups import count_by_group, group_labels
from jstructreg.selection.resampling import (
    flagged_if_barren,
    is_barren,
    on_rows,
    report_resampled,
    require_predictable,
    worst,
)
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.term import Term

AT_ONCE = 10
"""Half-samples that are fitted as one batch, before they are added to the counts."""


@register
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


class _Limit(NamedTuple):
    """How much a half-sample's path may use."""

    count: Any
    by_default: Any
    """If so, the count is made from the penalty's groups, and is a count of them."""

    def on(self, term: Term) -> tuple[Array, Array, Array]:
        """The count, a label for the unit that each column is counted in, and the largest unit."""
        columns, labels = jnp.arange(len(term.factor), dtype="int32"), group_labels(term)
        labels = columns if labels is None else jnp.where(self.by_default, labels, columns)
        sizes = count_by_group(labels, columns >= 0)
        usual = jnp.ceil(jnp.sqrt(0.8 * jnp.sum(sizes > 0)) - 1e-4).astype("int32")
        return jnp.where(self.by_default, usual, self.count), labels, jnp.max(sizes)


def _supports(
    plan: Plan, prepared: Prepared, own: tuple[Request, _Limit]
) -> tuple[Array, Array, Array]:
    """A half-sample's supports, the number of penalised columns in them, and their statuses."""
    (request, limit), term = own, prepared.problem.term
    allowed, labels, largest = limit.on(term)
    polish = jnp.minimum(allowed, plan.p // largest) * largest * (2 * plan.responses)
    request = request._replace(stopping=request.stopping._replace(polish=polish))

    def then(solved: Solved) -> tuple[Array, Array, Array]:
        """Once the path has used more than the limit, it stays where it last had not."""
        count = len(solved.lams)
        support = jnp.any((solved.solution.coef != 0).reshape(count, -1, plan.p), axis=1)
        index = jnp.arange(count, dtype="int32")
        entered = jnp.min(jnp.where(term.penalised(support) > 0, index[:, None], count), axis=0)
        columns, used = (
            jnp.cumsum(jnp.bincount(jnp.minimum(at, count), length=count + 1)[:count])
            for at in (entered, jax.ops.segment_min(entered, labels, plan.p))
        )
        within = used <= allowed
        if term.penalty.ties:  # columns that can only enter together must not be kept out
            within |= limit.by_default & (used == used[jnp.argmax(used > 0)])
        last = jnp.minimum(index, jnp.sum(within) - 1)
        return (
            support[last] & (last >= 0)[:, None],
            columns[last] * (last >= 0),
            solved.status[jnp.maximum(last, 0)],
        )

    supports, used, status = solve_request(plan, prepared, request, then)
    return supports, jnp.max(used), status


def _half(key: Array, strata: Array) -> Array:
    """A mask of half the rows of each stratum, rounded down but not to none. Stratum -1 is out."""
    order = jax.random.permutation(key, len(strata))
    order = order[jnp.argsort(strata[order], stable=True)]
    start, end = (
        jnp.searchsorted(strata[order], strata[order], side) for side in ("left", "right")
    )
    drawn = jnp.arange(len(strata)) < start + jnp.maximum((end - start) // 2, 1)
    return jnp.zeros_like(drawn).at[order].set(drawn) & (strata >= 0)


@partial(jax.jit, static_argnames="n_resamples")
def _program(
    task: Task, request: Request, key: Array, threshold: Array, limit: _Limit, n_resamples: int
) -> tuple[Stability, Array]:
    """The result, and whether a half-sample held nothing to fit."""
    message = "frequencies of selection have no derivative; pass the data through lax.stop_gradient"
    task, request = not_differentiable((task, request), message)
    weight, strata = (
        shares(task.rows.sample_weight, task.rows.X),
        task.response.loss.strata(task.response.y),
    )
    strata = jnp.where(weight > 0, 0 if strata is None else strata, -1)
    plan = plan_for(on_rows(task, weight), request.grid.size)

    def survey(prepared: Prepared, grid: Grid) -> tuple[Array, Array, Array]:
        weights = prepared.problem.term.weights()
        return (
            grid.resolve(prepared.problem),
            jnp.sum((weights > 0) & (weights < jnp.inf)),
            prepared.valid,
        )

    lams, candidates, valid = run(task, plan_for(task, 0), survey, request.grid)
    request = request._replace(grid=request.grid._replace(lams=lams, min_ratio=None))

    def resample(index: Array) -> tuple[Array, Array, Array, Array]:
        part = on_rows(task, weight * _half(jax.random.fold_in(key, index), strata))
        supports, used, status = run(part, plan, partial(_supports, plan), (request, limit))
        barren = is_barren(part)
        return supports & ~barren, used * ~barren, flagged_if_barren(status, barren), barren

    def add(totals: tuple[Array, ...], indices: Array) -> tuple[tuple[Array, ...], Array]:
        supports, used, status, barren = choose(
            indices < n_resamples, jax.vmap(resample)(indices), (False, 0, 0, False)
        )
        counts = totals[0] + jnp.sum(supports, axis=0, dtype="int32")
        used = totals[1] + jnp.sum(used, dtype="int32")
        return (counts, used, worse(totals[2], worst(status))), barren

    width = min(AT_ONCE, n_resamples)
    batches = jnp.arange(n_resamples + -n_resamples % width).reshape(-1, width)
    zeros = tuple(jnp.zeros(shape, "int32") for shape in ((len(lams), plan.p), (), lams.shape))
    (counts, used, status), barren = lax.scan(add, zeros, batches)

    status = flagged(status, valid & _threshold_rule(threshold).holds(threshold))
    valid, counts = status != Status.BAD_INPUT, counts.astype(lams.dtype)
    reached = choose(valid, counts >= threshold * n_resamples * (1 - 4 * epsilon(lams)), False)
    mean_used = used.astype(lams.dtype) / n_resamples
    expected_false = divide(mean_used**2, (2 * threshold - 1) * candidates.astype(lams.dtype))
    frequency = choose(valid, counts / n_resamples, jnp.nan)
    expected_false = jnp.where(jnp.all(valid), expected_false, jnp.nan)
    return Stability(lams, frequency, jnp.any(reached, axis=0), expected_false, status), barren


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

    A half-sample takes half of each class, or of the events and of the censored rows.

    Args:
        key: A JAX random key.
        n_resamples: The number of half-samples.
        threshold: The share of them, above one half, that must select a column.
        max_selected: A half-sample's path is held at the last lam before it has used more
            columns than this. The default is ``ceil(sqrt(0.8 * p))``, or none with given ``lams``.
            For a penalty on groups, that default counts groups in place of columns.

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
    n, p = task.shape
    if n < 2:
        raise ValueError("stability_selection needs at least 2 rows to draw half of them")
    if penalty.degree == 2:
        raise ValueError("stability_selection counts supports, and ridge selects every column")
    require_count("n_resamples", n_resamples)
    if max_selected is not None:
        require_count("max_selected", max_selected)
    require_predictable(task, "stability_selection")
    enforce([_threshold_rule(threshold := shaped("threshold", threshold, task.dtype, ()))])
    limit = _Limit(np.int32(min(max_selected or p, p)), max_selected is None and lams is None)
    request = Request(
        Grid.of(task, lams, n_lams, lam_min_ratio), stopping_rule(task, tol, max_steps)
    )
    found, barren = _program(task, request, checked_key(key), threshold, limit, n_resamples)
    report_resampled(found, barren, task, context, "The data are too few to halve.")
    return dataclasses.replace(found, feature_names=context.names)
