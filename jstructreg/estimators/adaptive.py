"""The adaptive Lasso: a weighted Lasso that hardly shrinks what a pilot fit found large."""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend.implicit import differentiable, moving_like
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule, enforce, finite, non_negative
from jstructreg.estimators.repair import unshrink
from jstructreg.estimators.scaled import named_level, solve_scaled
from jstructreg.fitting.convert import as_array
from jstructreg.fitting.derivatives import Balance
from jstructreg.fitting.estimates import Estimates, Prepared, flagged, worse
from jstructreg.fitting.grid import Count, Grid
from jstructreg.fitting.paths import (
    EVERY_FIT,
    MAX_STEPS,
    TOL,
    Request,
    first,
    solve_request,
    stopping_rule,
)
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Stopping
from jstructreg.solvers.supports import project


class _Inputs(NamedTuple):
    stopping: Stopping
    pilot: Any
    """A coefficient for each column, on X's scale, and a status."""
    pilot_lam: Any
    grid: Grid | None
    sigma: Any


@register
@dataclasses.dataclass(frozen=True)
class EntrywiseLasso(Lasso):
    """A Lasso with a weight for each entry of a (p, q) ``coef``."""

    weights: Array

    def strength(self, level: ArrayLike, coef: Array) -> Array:
        excluded = jnp.isinf(self.weights)
        return jnp.where(excluded, jnp.inf, level * jnp.where(excluded, 0, self.weights))

    def column_weights(self) -> Array:
        return self.weights.min(axis=-1)


def _weights(pilot: Array) -> Array:
    return jnp.where(pilot == 0, jnp.inf, 1 / jnp.abs(jnp.where(pilot == 0, 1, pilot)))


def _lasso(weights: Array) -> Lasso:
    return Lasso(weights) if weights.ndim == 1 else EntrywiseLasso(weights)


def _rank(plan: Plan, problem: Problem, support: Array) -> Array:
    pull = problem.model.origin.pull
    rank = project(problem, plan, pull, support[None], pull[None]).rank[0]
    return jnp.minimum(rank, jnp.sum(support))


def _positive(lam: Any) -> Rule:
    """The unpenalised fit can leave out a column, but not one of its coefficients."""
    return Rule("lam", lam, lambda x: x > 0, "be positive when there are several classes")


def _weighted(task: Task, weights: Array) -> Task:
    return task._replace(
        columns=task.columns._replace(penalty=_lasso(weights)),
        settings=dataclasses.replace(task.settings, standardize=False),
    )


def _solve(
    plan: Plan, intercept: bool, prepared: Prepared, inputs: _Inputs
) -> tuple[Estimates, Array]:
    """The fits, and the pilot's coefficients."""
    stopping, pilot, pilot_lam, grid, sigma = inputs
    model, scale = prepared.problem.model, prepared.units.scale
    if pilot is None:
        scaled, _ = solve_scaled(plan._replace(n_lams=1), prepared, pilot_lam, stopping, False)
        point, (_, _, status) = first(unshrink(plan, prepared, stopping, scaled))
        coef = point.coef / scale
    else:
        coef, status = pilot
        status = flagged(status, jnp.all(jnp.isfinite(coef)))
        coef = jnp.where(status == Status.BAD_INPUT, 0, coef)
        point = model.evaluate(coef.T * scale)

    if grid is None:
        if sigma is None:
            # The homotopy's columns are independent, as are the identity's.
            independent = plan.identity or (pilot is None and plan.is_exact)
            rank = jnp.sum(coef != 0) if independent else _rank(plan, prepared.problem, coef != 0)
            variance = 2 * point.loss * plan.n / (plan.n - rank - intercept)
        else:
            variance = jnp.where(sigma >= 0, sigma**2, jnp.nan)
        grid = Grid(Count(1), (variance * math.log(plan.p) / plan.n).astype(coef.dtype)[None])
    weights = _weights(coef)
    if weights.ndim == 2:
        status = flagged(status, _positive(grid.lams).holds(grid.lams))
    term = prepared.problem.term._replace(penalty=_lasso(weights), factor=scale)
    weighted = prepared._replace(problem=Problem.of(model, term, None))
    solved = solve_request(plan, weighted, Request(grid, stopping))
    return weighted.estimates(solved._replace(status=worse(status, solved.status))), coef


def _find(task: Task, inputs: _Inputs) -> tuple[Estimates, Array]:
    plan = plan_for(task, 1 if inputs.grid is None else inputs.grid.size)
    return run(task, plan, partial(_solve, plan, task.settings.intercept), inputs)


def _follow(task: Task, inputs: _Inputs) -> tuple[Estimates, Array]:
    found, coef = _find(*lax.stop_gradient((task, inputs)))
    balance = Balance(task)
    if inputs.pilot is None:
        level = lax.stop_gradient(balance.best_intercept(coef))
        still = jax.tree.map(lambda x: x[None], first(found)._replace(coef=coef, intercept=level))
        moved = balance.follow(still, still.lam, refitted=True).coef[0]
    coef = moving_like(coef, moved if inputs.pilot is None else inputs.pilot[0], False, ())
    if inputs.grid is not None:
        lams = inputs.grid.lams
    else:
        pilot = first(found)._replace(coef=coef, intercept=balance.best_intercept(coef))
        variance = balance.mean_loss(pilot) if inputs.sigma is None else inputs.sigma**2
        lams = found.lam * variance / lax.stop_gradient(jnp.where(variance > 0, variance, 1))
    balance = Balance(_weighted(task, _weights(coef)))
    return balance.finish(found, balance.follow(found, lams), (task, inputs)), coef


@partial(jax.jit, static_argnames="single")
def _program(task: Task, inputs: _Inputs, single: bool) -> tuple[Estimates, Array]:
    estimates, pilot = differentiable(_find, _follow)(task, inputs)
    return first(estimates, single), _weights(pilot)


def adaptive_lasso(
    X: Any,
    y: Any,
    *,
    pilot: Fit | None = None,
    lam: Any = None,
    sigma: Any = None,
    loss: Loss = Squared(),
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = True,
    unpenalized: Any = None,
    bounds: Any = None,
    tol: Any = TOL,
    max_steps: Any = MAX_STEPS,
    solver: str = "auto",
) -> Fit:
    """The Lasso with weights ``1 / abs(pilot.coef)``. A column that the pilot left out stays out.

    Args:
        pilot: One fit. The default is least squares on the support of ``scaled_lasso``.
        lam: One number or a grid. The default is ``sigma**2 * log(p) / n``.
        sigma: The noise level, for the default lam. It is otherwise estimated from the pilot,
            as ``sqrt(RSS / (n - rank - intercept))``.
        standardize: It touches only the default pilot, as the weights carry the columns' scale.

    A loss other than the squared one needs both ``pilot`` and ``lam``. The other arguments are
    those of ``fit``. The result's ``penalty`` holds the weights.

    >>> X, y = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]], [4.0, -2.0, 1.5, 1.0]
    >>> print(adaptive_lasso(X, y, lam=0.3).table())
    feature  coef
         x0   2.8
    """
    if pilot is not None and not (isinstance(pilot, Fit) and pilot.lam.ndim == 0):
        raise TypeError("pilot must be one Fit, such as jsr.cross_validate(X, y).best")
    task, context = make_task(
        X, y, Lasso(), loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=X is not None and standardize, unpenalized=unpenalized, bounds=bounds,
        solver=solver, exact_supports=True, names=pilot.feature_names if pilot else None,
    )  # fmt: skip
    if not loss.quadratic and (pilot is None or lam is None):
        raise ValueError(
            f"the default pilot and lam stand on the squared loss's noise level, so {loss!r} needs "
            "both pilot and lam; one pilot is jsr.cross_validate(X, y, loss=loss).best"
        )
    if task.response.y.ndim > 1 and len(task.coef_shape) > 1:
        raise ValueError("adaptive_lasso takes y of shape (n,); use jax.vmap for several responses")
    if lam is None:
        task.refuse_weights("the default lam")
    elif sigma is not None:
        raise ValueError("sigma only sets the default lam, so give one or the other")
    if sigma is not None:
        enforce([non_negative("sigma", sigma := shaped("sigma", sigma, task.dtype, ()))])

    given = pilot_lam = None
    if pilot is None:
        task.refuse_weights("the default pilot")
        pilot_lam = np.asarray(named_level(task, "quantile"), task.dtype)
    else:
        given = shaped("pilot.coef", pilot.coef, task.dtype, task.coef_shape), pilot.status
        enforce([finite("pilot.coef", given[0])])
        if lam is None and sigma is None:
            room = len(task.rows.X) - intercept
            demand = f"be below {room} to estimate the noise; give sigma or lam"
            enforce([Rule("pilot.df", pilot.df, lambda df: df < room, demand)])

    single = lam is None or as_array("lam", lam).ndim == 0
    grid = None if lam is None else Grid.of_lam(task, lam)
    if grid is not None and len(task.coef_shape) > 1:
        enforce([_positive(grid.lams)])
    inputs = _Inputs(stopping_rule(task, tol, max_steps, EVERY_FIT), given, pilot_lam, grid, sigma)
    estimates, weights = _program(task, inputs, single)
    report(estimates, task, context)
    model = Model.of(_weighted(task, weights), context, polished=True)
    return Fit.of(estimates, model, is_path=not single)
