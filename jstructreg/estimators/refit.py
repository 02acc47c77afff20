"""Undo the shrinkage: the unpenalised fit on the active subspace of another."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import choose, dot, epsilon
from jstructreg.backend.implicit import differentiable, moving_like
from jstructreg.backend.rules import enforce
from jstructreg.estimators.repair import Repair, relax_rule
from jstructreg.fitting.convert import cast
from jstructreg.fitting.derivatives import Balance
from jstructreg.fitting.estimates import Estimates, Prepared, Solved, flagged
from jstructreg.fitting.grid import Count, Grid
from jstructreg.fitting.paths import (
    EVERY_FIT,
    Request,
    first,
    in_order,
    solve_request,
    stopping_rule,
)
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Context, Task, make_task, shaped
from jstructreg.solvers.certificate import Certificate, Status
from jstructreg.solvers.least_squares import magnitude
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Solution, Stopping


def _repair_given(
    polished: bool, eps: float, task: Task, given: Estimates, relax: Array, stopping: Stopping
) -> tuple[Repair, Estimates]:
    """The repair of the given fits once they are polished, and they as they apply to these rows."""
    plan = plan_for(task, len(given.lam))

    def repair(
        prepared: Prepared, own: tuple[Estimates, Array, Stopping]
    ) -> tuple[Repair, Estimates]:
        given, relax, stopping = own
        units, zeros = prepared.units, jnp.zeros_like(given.gap)
        at_means = dot(jnp.moveaxis(given.coef, 1, -1), units.X_mean)
        if plan.method == "newton":
            centre = given.intercept + at_means
        else:  # centring gives the best intercept for these rows
            centre, given = None, given._replace(intercept=units.y_mean - at_means)
        certificate = Certificate(given.objective, given.gap, zeros)
        solution = Solution(units.solver_coef(given.coef), certificate, given.n_steps, centre)
        if not polished:
            request = Request(Grid(Count(len(zeros)), given.lam, zeros=Count(1)), stopping)
            exact = solve_request(plan, prepared, request)
            solution = _polish(prepared.problem, given, solution, exact, eps)
        status = flagged(given.status, prepared.valid & relax_rule(relax).holds(relax))
        both = partial(Repair.of, plan, prepared, stopping, relax[None])
        return in_order(-given.lam, both, Solved(given.lam, solution, status)), given

    return run(task, plan, repair, (given, relax, stopping))


def _follow_given(
    polished: bool, eps: float, task: Task, given: Estimates, relax: Array, stopping: Stopping
) -> tuple[Repair, Estimates]:
    found, same = _repair_given(polished, eps, *lax.stop_gradient((task, given, relax, stopping)))
    if task.settings.method != "newton":
        given = given._replace(intercept=jax.vmap(Balance(task).best_intercept)(given.coef))
    fitted, same = (moving_like(fits, given, False, ()) for fits in (found.fitted, same))
    return found.following(task, fitted, relax[None]), same


@partial(jax.jit, static_argnames=("polished", "single"))
def _refit_program(
    task: Task, given: Estimates, relax: Array, stopping: Stopping, polished: bool, single: bool
) -> Estimates:
    eps = max(epsilon(given.coef), epsilon(relax))
    given = jax.tree.map(lambda x: x.astype(task.dtype) if x.dtype.kind == "f" else x, given)
    given = jax.tree.map(lambda x: x[None], given) if single else given
    forms = (partial(form, polished, eps) for form in (_repair_given, _follow_given))
    repair, given = differentiable(*forms)(task, given, relax, stopping)
    mixture = repair.relaxed(0)._replace(multiplier=None)
    unchanged = (relax == 1) & (repair.fitted.status != Status.BAD_INPUT)
    return first(choose(unchanged, given, mixture), single)


def _polish(
    problem: Problem, given: Estimates, own: Solution, exact: Solved, eps: float
) -> Solution:
    """The fits with exact supports, unless the given fit was made on other data.

    Only on its own data does a fit have the objective that it remembers.
    """
    model, coef = problem.model, own.coef
    loss, step = model.losses(coef, own.intercept), model.gauge(problem.null).step
    change = jnp.abs(loss + jax.vmap(problem.term.value)(coef, given.lam) - given.objective)
    rounding = 100 * eps * jax.vmap(partial(magnitude, model.origin))(coef / step**0.5) ** 2
    comparable = (given.status == Status.CONVERGED) & (exact.status == Status.CONVERGED)
    same_data = ~jnp.any(comparable & (change > rounding))
    better = exact.solution.coef, exact.solution.intercept
    coef, intercept = choose(comparable & same_data, better, (coef, own.intercept))
    return own._replace(coef=coef, intercept=intercept)


def _intercept_in(context: Context, fit: Fit) -> Array:
    """The fit's intercept for data that were shifted to save their precision."""
    origin = (
        np.zeros(fit.coef.shape[fit.lam.ndim]) if context.X_origin is None else context.X_origin
    )
    shifted = context.X_origin is not None or context.y_origin is not None
    if not shifted:
        return fit.intercept
    at_origin = fit.predict(origin[None], offset=0.0)
    at_origin = jnp.squeeze(at_origin, fit.lam.ndim)
    return (
        at_origin
        if context.y_origin is None
        else at_origin - cast(context.y_origin, at_origin.dtype)
    )


def refit(
    X: Any, y: Any, fit: Fit, *, relax: Any = 0.0, sample_weight: Any = None, offset: Any = None
) -> Fit:
    """Drop the penalty on the active subspace of a fit, or of each fit of a path.

    That keeps the zeros, the fused segments, the clusters, or the row and column spaces. The
    result is ``relax * fit + (1 - relax) * unpenalised``, with the fit's loss, intercept and
    bounds. Least squares on dependent columns has the least norm.
    Its ``objective`` is the mean loss alone, and its ``gap`` is NaN.

    On the data of the fit, the support is first made exact. On other rows, as in sample
    splitting, it is taken as it is.

    >>> import jstructreg as jsr
    >>> X, y = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]], [4.0, -2.0, 1.0, 1.0]
    >>> print(refit(X, y, jsr.fit(X, y, lam=0.5)).table())
    feature  coef
         x0     3
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be the result of jsr.fit or jsr.path, not {type(fit).__name__}")
    if fit.lam.ndim > fit._is_path:
        raise ValueError("fit is a batch; use jax.vmap(jsr.refit) over it and its data")
    model, settings = fit._model, fit._model.settings
    for name, used, value in (
        ("sample_weight", model.used_weights, sample_weight),
        ("offset", model.used_offset, offset),
    ):
        if used and value is None:
            raise ValueError(f"this fit used {name}, so refit needs it too: pass {name}=")
    task, context = make_task(
        X, y, fit.penalty, loss=fit.loss, intercept=settings.intercept, sample_weight=sample_weight,
        offset=offset, standardize=settings.standardize, unpenalized=model.columns.unpenalized,
        bounds=model.columns.bounds, names=fit.feature_names,
    )  # fmt: skip
    if task.coef_shape != fit.coef.shape[fit.lam.ndim :]:
        raise ValueError(
            f"X and y call for coefficients of shape {task.coef_shape}, "
            f"but the fit's are {fit.coef.shape[fit.lam.ndim :]}"
        )
    task = task._replace(
        settings=dataclasses.replace(
            task.settings, has_free=settings.has_free, has_flat=settings.has_flat
        )
    )
    relax = shaped("relax", relax, task.dtype, ())
    enforce([relax_rule(relax)])
    given = fit._estimates
    given = given._replace(intercept=_intercept_in(context, fit))
    stopping = stopping_rule(task, polish=EVERY_FIT)
    estimates = _refit_program(task, given, relax, stopping, model.polished, not fit._is_path)
    report(estimates, task, context)
    return Fit.of(estimates, Model.of(task, context, model.polished), fit._is_path)
