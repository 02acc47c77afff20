"""LinSelect (Baraud, Giraud and Huet), which chooses lam without knowing the noise."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jstructreg.backend.arrays import dot
from jstructreg.estimators.repair import unshrink
from jstructreg.fitting.convert import cast
from jstructreg.fitting.estimates import Estimates, Prepared, Solved
from jstructreg.fitting.grid import Grid
from jstructreg.fitting.paths import (
    EVERY_FIT,
    MAX_STEPS,
    TOL,
    Request,
    solve_request,
    stopping_rule,
)
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Model
from jstructreg.fitting.task import Task, make_task
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.groups import count_by_group, group_labels
from jstructreg.selection.result import Selection, with_path_derivatives
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.least_squares import LeastSquares
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.supports import project, support_of
from jstructreg.theory.linselect import Curves, linselect_curves, linselect_penalty

K = 1.1
ALPHA = 0.5


def _largest_rank(n: int, p: int) -> int:
    return min(3 * p // 4 if p >= n else p, n - 5)


@cache
def _inflations(n: int, p: int) -> np.ndarray:
    """``K * pen(D) / (n - D)`` for each rank D that is allowed, and then ``inf``."""
    ranks = np.arange(_largest_rank(n, p) + 1)
    return np.append(K * linselect_penalty(n, p, ranks) / (n - ranks), np.inf)


@cache
def _curves(n: int, p: int) -> Curves:
    return linselect_curves(n, p, _largest_rank(n, p))


def _inflation(n: int, problem: Problem, supports: Array, rank: Array) -> Array:
    """Of each support. One that is made of whole groups was one of far fewer choices."""
    p, dtype, labels = supports.shape[1], problem.top.dtype, group_labels(problem.term)
    table = jnp.asarray(cast(_inflations(n, p), dtype))
    by_columns = table[jnp.minimum(rank, len(table) - 1)]
    if labels is None or _largest_rank(n, p) == 0:
        return by_columns

    sizes = count_by_group(labels, problem.model.design.norm > 0)
    used = jax.vmap(partial(count_by_group, labels))(supports)
    groups = jnp.sum(count_by_group(labels, labels >= 0) > 0).astype(dtype)
    active = jnp.minimum(jnp.sum(used > 0, axis=1), rank).astype(dtype)
    delta = _log_choose(groups, jnp.minimum(active, groups / 2), len(table)) + jnp.log1p(active)

    low, high, series = (jnp.asarray(x, dtype)[rank - 1] for x in _curves(n, p))
    place = 2 * (jnp.log(delta) - low) / (high - low) - 1
    angles = jnp.arccos(jnp.clip(place, -1, 1))[:, None] * jnp.arange(series.shape[1], dtype=dtype)
    by_groups = K * jnp.expm1(jnp.exp(jnp.sum(series * jnp.cos(angles), axis=1)))
    whole = jnp.all((used == 0) | (used == sizes), axis=1)
    return jnp.where(whole & (rank > 0) & (rank < len(table) - 1), by_groups, by_columns)


def _log_choose(total: Array, chosen: Array, most: int) -> Array:
    """By a sum, as log-gammas of a large total would cancel in float32. Half a total may be odd."""
    sizes = jnp.arange(most, dtype=total.dtype)
    terms = jnp.where(sizes < chosen[:, None], jnp.log((total - sizes) / (sizes + 1)), 0)
    half = gammaln(total + 1) - 2 * gammaln(total / 2 + 1)
    return jnp.where(chosen == total / 2, half, jnp.sum(terms, axis=1))


def _as_least_squares(plan: Plan, problem: Problem) -> Problem:
    """Newton's method, which MCP and SCAD need, keeps the response only as its first residual."""
    if plan.method != "newton":
        return problem
    design = problem.model.design.without_vectors()
    response = problem.model.origin.rows.residual / jnp.sqrt(design.share)
    return problem._replace(model=LeastSquares.of(design, response))


def _untied(prepared: Prepared) -> Prepared:
    """With a penalty whose active subspace is the whole support."""
    problem = prepared.problem
    if not problem.term.penalty.ties:
        return prepared
    return prepared._replace(problem=problem._replace(term=problem.term._replace(penalty=Lasso())))


def _criterion(plan: Plan, n: int, problem: Problem, solved: Solved, refit: bool) -> Array:
    """Rows of each matrix are the spaces m, and columns the candidates l.

    Every term comes from the candidates' residuals r, which are far shorter than y.
    """
    coef, pull, loss, _ = problem.model.evaluate_all(solved.solution.coef)
    supports = support_of(problem, coef)
    spaces = project(problem, plan, problem.model.origin.pull, supports, probes=pull)
    squares, projected = 2 * loss, spaces.lengths  # of r_l, and of P_m r_l
    rss = jnp.maximum(squares - jnp.diagonal(projected), 0)
    inflation = _inflation(n, problem, supports, spaces.rank)
    base = jnp.where(inflation < jnp.inf, rss * (1 + inflation), jnp.inf)
    if refit:
        return plan.n * base
    overlap = squares + jnp.sum(pull * coef, axis=1) - dot(spaces.coef, pull, transposed=True)
    outside = jnp.maximum(rss[:, None] - 2 * overlap + squares - projected, 0)  # f_l - P_m f_l
    base = jnp.where(solved.status == Status.BAD_INPUT, jnp.inf, base)
    return plan.n * jnp.min(base[:, None] + projected + ALPHA * outside, axis=0)


@partial(jax.jit, static_argnames="refit")
def _program(task: Task, request: Request, refit: bool) -> tuple[Estimates, Array]:
    return with_path_derivatives(partial(_scored_path, refit), refit)(task, request)


def _scored_path(refit: bool, task: Task, request: Request) -> tuple[Estimates, Array]:
    plan = plan_for(task, request.grid.size)
    n = plan.n - task.settings.intercept

    def path(prepared: Prepared, request: Request) -> tuple[Estimates, Array]:
        problem = _as_least_squares(plan, prepared.problem)
        reported = _untied(prepared) if refit else prepared

        def then(solved: Solved) -> tuple[Solved, Array]:
            score = _criterion(plan, n, problem, solved, refit)
            score = jnp.where(solved.status == Status.BAD_INPUT, jnp.nan, score)
            return unshrink(plan, reported, request.stopping, solved)[1] if refit else solved, score

        solved, score = solve_request(plan, prepared, request, then)
        return reported.estimates(solved), score

    return run(task, plan, path, request)


def _check(task: Task) -> None:
    loss, penalty, (n, p) = task.response.loss, task.columns.penalty, task.shape
    task.refuse_weights("LinSelect")
    if not loss.quadratic:
        raise ValueError(
            f"linselect stands on Gaussian noise and the squared loss, not {loss!r}; "
            "use cross_validate or information_criterion"
        )
    if task.settings.identity:
        raise ValueError("linselect projects on columns of X; for X=None use information_criterion")
    if penalty.degree == 2:
        raise ValueError("linselect compares supports, and ridge has only one; cross-validate it")
    if penalty.ties and not penalty.on(p, None, task.dtype).restricts:
        raise ValueError(
            f"linselect compares supports, and the fits of {type(penalty).__name__} are simple in "
            "another way; use cross_validate or information_criterion"
        )
    if task.response.y.ndim != 1:
        raise ValueError("linselect takes y of shape (n,); use jax.vmap for several responses")
    if n < (least := 5 + task.settings.intercept):
        raise ValueError(f"linselect needs at least {least} rows, and X has {n}")


def linselect(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    refit: bool = False,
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
) -> Selection:
    """Choose lam by LinSelect. A fit with values f scores the least, over the path's supports, of

        |y - P f|**2 + |f - P f|**2 / 2 + 1.1 * pen(D) * |y - P y|**2 / (n - D),

    where P projects on the support's span, D is its rank, and pen is ``theory.linselect_penalty``.
    For a support of whole groups, pen counts the ways to choose the groups, not the columns.
    With ``refit=True`` the path holds least squares on each support, scored on its own span.
    The other arguments are those of ``path``.

    >>> X = np.random.default_rng(0).normal(size=(50, 100))
    >>> y = 3 * X[:, 0] + np.random.default_rng(1).normal(size=50)
    >>> linselect(X, y, refit=True).best.table()["feature"]
    ['x0']
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
        exact_supports=True,
    )  # fmt: skip
    _check(task)
    stopping = stopping_rule(task, tol, max_steps, EVERY_FIT)
    request = Request(Grid.of(task, lams, n_lams, lam_min_ratio), stopping)
    estimates, score = _program(task, request, bool(refit))
    report(estimates, task, context)
    return Selection.of(estimates, Model.of(task, context, polished=True), score)
