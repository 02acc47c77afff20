"""AIC, BIC and the extended BIC."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import epsilon
from jstructreg.backend.rules import Rule, enforce
from jstructreg.fitting.grid import Grid
from jstructreg.fitting.paths import MAX_STEPS, TOL, Request, solve_request, stopping_rule
from jstructreg.fitting.program import Estimates, Prepared, Solved, plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Model
from jstructreg.fitting.task import Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.result import Selection
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.spectral import Spectrum

KINDS = ("aic", "bic", "ebic")


def _score(
    plan: Plan, kind: str, problem: Problem, solved: Solved, df: Array, sigma: Array | None
) -> Array:
    n, p, dtype = plan.n * plan.responses, plan.p * plan.responses, solved.lams.dtype
    charge = jax.vmap(problem.term.value)(solved.solution.coef, solved.lams)
    least = jnp.maximum(epsilon(charge) * problem.model.origin.loss, jnp.finfo(dtype).tiny)
    rss = 2 * plan.n * jnp.maximum(solved.solution.certificate.objective - charge, least)
    misfit = n * jnp.log(rss / n) if sigma is None else rss / sigma**2

    if plan.degree == 2:  # ridge keeps every column, and saves freedom by shrinking them
        spectrum = problem.spectrum or Spectrum.of(problem.model.design, problem.term)
        df = plan.responses * jax.vmap(spectrum.effective_df)(solved.lams)
    cost = df.astype(dtype) * (2 if kind == "aic" else math.log(n))
    if kind == "ebic" and plan.degree != 2:
        sizes = np.arange(min(p, n // 2))  # on the host, as log-gammas would cancel in float32
        log_choose = np.cumsum(np.append(0, np.log((p - sizes) / (sizes + 1))))
        cost += 2 * jnp.asarray(log_choose, dtype)[jnp.minimum(df, len(sizes))]
    # Towards interpolation the logarithm falls without limit, and no cost could balance it.
    return jnp.where(df <= n / 2, misfit + cost, jnp.inf)


@partial(jax.jit, static_argnames="kind")
def _program(
    task: Task, request: Request, sigma: Array | None, kind: str
) -> tuple[Estimates, Array]:
    plan = plan_for(task, request.grid.size)

    def path(prepared: Prepared, own: tuple[Request, Array | None]) -> tuple[Estimates, Array]:
        request, sigma = own
        if sigma is not None:
            prepared = prepared._replace(valid=prepared.valid & _sigma_rule(sigma).holds(sigma))
        solved = solve_request(plan, prepared, request)
        estimates = prepared.estimates(solved)
        score = _score(plan, kind, prepared.problem, solved, estimates.df, sigma)
        return estimates, jnp.where(solved.status == Status.BAD_INPUT, jnp.nan, score)

    return run(task, plan, path, (request, sigma))


def _sigma_rule(sigma: Any) -> Rule:
    return Rule("sigma", sigma, lambda x: (x > 0) & (x < np.inf), "be positive and finite")


def information_criterion(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    kind: str = "ebic",
    sigma: Any = None,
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
    """Choose lam by ``n * log(RSS / n) + cost(df)``, among the fits with ``df <= n / 2``.

    Args:
        kind: ``"aic"`` costs ``2 * df``, and ``"bic"`` costs ``df * log(n)``. ``"ebic"`` adds
            ``2 * log(choose(p, df))`` to that, which suits p > n.
        sigma: The noise level, if it is known. The first term is then ``RSS / sigma**2``.

    Ridge is charged for its effective degrees of freedom. The other arguments are ``path``'s.

    >>> X = np.random.default_rng(0).normal(size=(50, 100))
    >>> y = 3 * X[:, 0] + np.random.default_rng(1).normal(size=50)
    >>> information_criterion(X, y).best.table()["feature"]
    ['x0']
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
    )  # fmt: skip
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    task.refuse_weights("an information criterion")
    if sigma is not None:
        enforce([_sigma_rule(sigma := shaped("sigma", sigma, task.dtype, ()))])
    stopping = stopping_rule(task, tol, max_steps, polish=task.response.y.size * 9 // 16 + 4)
    request = Request(Grid.of(task, lams, n_lams, lam_min_ratio), stopping)
    estimates, score = _program(task, request, sigma, kind)
    report(estimates.status, task, context)
    return Selection.of(estimates, Model.of(task, context), score)
