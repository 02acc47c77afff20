"""LinSelect (Baraud, Giraud and Huet), which chooses lam without knowing the noise."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import dot
from jstructreg.estimators.refit import unshrink
from jstructreg.fitting.convert import cast
from jstructreg.fitting.grid import Grid
from jstructreg.fitting.paths import (
    EVERY_FIT,
    MAX_STEPS,
    TOL,
    Request,
    solve_request,
    stopping_rule,
)
from jstructreg.fitting.program import Estimates, Prepared, Solved, plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Model
from jstructreg.fitting.task import Task, make_task
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.result import Selection
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.supports import project, support_of
from jstructreg.theory import linselect_penalty

K = 1.1
ALPHA = 0.5


@cache
def _inflations(n: int, p: int) -> np.ndarray:
    """``K * pen(D) / (n - D)`` for each rank D that is allowed, and then ``inf``."""
    ranks = np.arange(min(3 * p // 4 if p >= n else p, n - 5) + 1)
    return np.append(K * linselect_penalty(n, p, ranks) / (n - ranks), np.inf)


def _criterion(
    plan: Plan, problem: Problem, solved: Solved, inflations: Array, refit: bool
) -> Array:
    """Rows of each matrix are the spaces m, and columns the candidates l.

    Every term comes from the candidates' residuals r, which are far shorter than y.
    """
    coef, pull, loss = problem.model.evaluate_all(solved.solution.coef)
    supports = support_of(problem, coef)
    spaces = project(problem, plan, problem.model.origin.pull, supports, probes=pull)
    squares, projected = 2 * loss, spaces.lengths  # of r_l, and of P_m r_l
    rss = jnp.maximum(squares - jnp.diagonal(projected), 0)
    inflation = inflations[jnp.minimum(spaces.rank, len(inflations) - 1)]
    base = jnp.where(inflation < jnp.inf, rss * (1 + inflation), jnp.inf)
    if refit:
        return plan.n * base
    overlap = squares + jnp.sum(pull * coef, axis=1) - dot(spaces.coef, pull, transposed=True)
    outside = jnp.maximum(rss[:, None] - 2 * overlap + squares - projected, 0)  # f_l - P_m f_l
    base = jnp.where(solved.status == Status.BAD_INPUT, jnp.inf, base)
    return plan.n * jnp.min(base[:, None] + projected + ALPHA * outside, axis=0)


@partial(jax.jit, static_argnames="refit")
def _program(task: Task, request: Request, refit: bool) -> tuple[Estimates, Array]:
    plan = plan_for(task, request.grid.size)
    inflations = cast(_inflations(plan.n - task.settings.intercept, plan.p), task.dtype)

    def path(prepared: Prepared, request: Request) -> tuple[Estimates, Array]:
        def then(solved: Solved) -> tuple[Solved, Array]:
            score = _criterion(plan, prepared.problem, solved, jnp.asarray(inflations), refit)
            score = jnp.where(solved.status == Status.BAD_INPUT, jnp.nan, score)
            return unshrink(plan, prepared, request.stopping, solved)[1] if refit else solved, score

        solved, score = solve_request(plan, prepared, request, then)
        return prepared.estimates(solved), score

    return run(task, plan, path, request)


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
    task.refuse_weights("LinSelect")
    if task.response.y.ndim != 1:
        raise ValueError("linselect takes y of shape (n,); use jax.vmap for several responses")
    if penalty.degree == 2:
        raise ValueError("linselect compares supports, and ridge has only one; cross-validate it")
    if len(task.rows.X) - intercept < 5:
        raise ValueError(
            f"linselect needs at least {5 + intercept} rows, and X has {len(task.rows.X)}"
        )
    stopping = stopping_rule(task, tol, max_steps, EVERY_FIT)
    request = Request(Grid.of(task, lams, n_lams, lam_min_ratio), stopping)
    estimates, score = _program(task, request, bool(refit))
    report(estimates.status, task, context)
    return Selection.of(estimates, Model.of(task, context, polished=True), score)
