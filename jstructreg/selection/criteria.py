"""AIC, BIC and the extended BIC."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from jstructreg.backend.arrays import epsilon
from jstructreg.backend.rules import Rule, enforce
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
from jstructreg.fitting.task import Response, Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.freedom import effective_df, predictors
from jstructreg.selection.result import Selection, with_path_derivatives
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.plan import Plan

KINDS = ("aic", "bic", "ebic")


def _log_choose(total: int, most: int, chosen: Array, dtype: np.dtype) -> Array:
    """For up to ``most`` chosen. It is a table, as log-gammas would cancel in float32."""
    sizes = np.arange(min(total, most))
    table = np.cumsum(np.append(0, np.log((total - sizes) / (sizes + 1))))
    return jnp.asarray(table, dtype)[jnp.minimum(chosen, len(sizes))]


def _misfit(plan: Plan, n: int, prepared: Prepared, solved: Solved, sigma: Array | None) -> Array:
    problem, loss = prepared.problem, prepared.units.loss
    charge = jax.vmap(problem.term.value)(solved.solution.coef, solved.lams)
    mean = solved.solution.certificate.objective - charge
    if loss.location:  # its deviance may take a logarithm
        least = epsilon(mean) * problem.model.origin.loss
        mean = jnp.maximum(mean, jnp.maximum(least, jnp.finfo(mean.dtype).tiny))
    return loss.deviance(mean * (plan.n / n), n) if sigma is None else 2 * plan.n * mean / sigma**2


def _separates(prepared: Prepared, solved: Solved, y: Array) -> Array:
    """Whether each fit puts every row in its own class."""
    loss, model = prepared.units.loss, prepared.problem.model.base

    def one(coef: Array, intercept: Any) -> Array:
        return jnp.all(loss.classify(predictors(model, coef, intercept)) == loss.observed(y))

    return jax.vmap(one)(solved.solution.coef, solved.solution.intercept)


def _score(
    plan: Plan, kind: str, prepared: Prepared, solved: Solved, df: Array, y: Array, sigma: Any
) -> Array:
    n, p, dtype = min(y.size, plan.n * plan.responses), plan.p * plan.responses, y.dtype
    selects = plan.degree != 2  # ridge keeps every column, and saves freedom by shrinking them
    df = df if selects else effective_df(plan, prepared.problem, solved)
    cost = df.astype(dtype) * (2 if kind == "aic" else math.log(n))
    if kind == "ebic" and selects:
        cost += 2 * _log_choose(p, n // 2, df, dtype)

    # Towards interpolation a logarithm falls without limit, and no cost could balance it.
    competes = df <= n / 2
    if prepared.units.loss.has_classes and selects:
        # By Cover's count, some such set of columns would also separate labels drawn at random.
        ways = _log_choose(p, n // 2, df, dtype) + _log_choose(n, n // 2, df, dtype)
        competes &= ~(_separates(prepared, solved, y) & (ways >= n * math.log(2)))
    return jnp.where(competes, _misfit(plan, n, prepared, solved, sigma) + cost, jnp.inf)


def _noise_of(response: Response) -> Array:
    """The noise level of a signal that seldom changes, from the differences of neighbours."""
    y = response.y if response.offset is None else (response.y.T - response.offset.T).T
    spread = jnp.median(jnp.abs(jnp.diff(y, axis=0))) / (math.sqrt(2) * float(ndtri(0.75)))
    least = jnp.maximum(epsilon(y) * jnp.max(jnp.abs(y)), jnp.finfo(y.dtype).tiny ** 0.5)
    return jnp.maximum(spread, least)


@partial(jax.jit, static_argnames="kind")
def _program(
    task: Task, request: Request, sigma: Array | None, kind: str
) -> tuple[Estimates, Array]:
    return with_path_derivatives(partial(_scored_path, kind))(task, request, sigma)


def _scored_path(
    kind: str, task: Task, request: Request, sigma: Array | None
) -> tuple[Estimates, Array]:
    plan = plan_for(task, request.grid.size)
    if sigma is None and plan.identity and task.response.loss.quadratic:
        sigma = _noise_of(task.response)

    def path(prepared: Prepared, own: tuple[Request, Array, Any]) -> tuple[Estimates, Array]:
        request, y, sigma = own
        if sigma is not None:
            prepared = prepared._replace(valid=prepared.valid & _sigma_rule(sigma).holds(sigma))
        solved = solve_request(plan, prepared, request)
        estimates = prepared.estimates(solved)
        score = _score(plan, kind, prepared, solved, estimates.df, y, sigma)
        return estimates, jnp.where(solved.status == Status.BAD_INPUT, jnp.nan, score)

    return run(task, plan, path, (request, task.response.y, sigma))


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
    """Choose lam by ``deviance + cost(df)``, among the fits with ``df <= n / 2``.

    The squared loss's deviance is ``n * log(RSS / n)``; for others see ``Loss.deviance``.

    Args:
        kind: ``"aic"`` costs ``2 * df``, and ``"bic"`` costs ``df * log(n)``. ``"ebic"`` adds
            ``2 * log(choose(p, df))`` to that, which suits p > n.
        sigma: The noise level of the squared loss, which makes the first term ``RSS / sigma**2``.
            With ``X=None`` it defaults to the scaled median absolute difference of neighbours.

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
    if penalty.degree == 2 and task.is_sparse:
        raise ValueError(
            "ridge's effective degrees of freedom need an SVD of X, so X must be dense; "
            "use cross_validate, or pass X.toarray()"
        )
    if sigma is not None:
        if not loss.quadratic:
            raise ValueError(
                f"sigma is the noise level of the squared loss; the deviance of {loss!r} either "
                "has no scale or estimates its own, so leave sigma out"
            )
        enforce([_sigma_rule(sigma := shaped("sigma", sigma, task.dtype, ()))])
    elif task.settings.identity and task.shape[0] < 2:
        raise ValueError("a signal of one point tells nothing of its noise; give sigma")
    # Many tied coefficients can be few degrees of freedom, and ridge's count the rows at a kink.
    any_size = penalty.ties or (penalty.degree == 2 and not loss.smooth)
    polish = EVERY_FIT if any_size else task.response.y.size * 9 // 16 + 4
    stopping = stopping_rule(task, tol, max_steps, polish)
    request = Request(Grid.of(task, lams, n_lams, lam_min_ratio), stopping)
    estimates, score = _program(task, request, sigma, kind)
    report(estimates, task, context)
    return Selection.of(estimates, Model.of(task, context), score)
