"""The scaled (square-root) Lasso, whose level does not depend on the noise."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from scipy.optimize import brentq
from scipy.special import ndtr

from jstructreg.backend.arrays import choose, divide, epsilon
from jstructreg.backend.implicit import differentiable, moving_like
from jstructreg.backend.rules import enforce, non_negative
from jstructreg.fitting.derivatives import Balance, usable
from jstructreg.fitting.estimates import Estimates, Prepared, Solved, flagged
from jstructreg.fitting.paths import (
    EVERY_FIT,
    MAX_STEPS,
    TOL,
    first,
    stopping_rule,
)
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.penalties.separable import soft_threshold
from jstructreg.solvers.certificate import Certificate, Status
from jstructreg.solvers.least_squares import magnitude
from jstructreg.solvers.level import Condition, Level, find_level, precision
from jstructreg.solvers.model import Point
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Stopping


@cache
def _quantile_level(p: int) -> float:
    """Sun and Zhang's ``sqrt(2) * L``, where the normal tail at L is ``(L**4 + 2 * L**2) / p``."""
    return math.sqrt(2) * brentq(lambda L: p * ndtr(-L) - L**4 - 2 * L**2, 0, 40)


_LEVELS: dict[str, Callable[[int], float]] = {
    "quantile": _quantile_level,
    "universal": lambda p: math.sqrt(2 * math.log(p)),
}


def named_level(task: Task, name: str) -> float:
    if name not in _LEVELS:
        raise ValueError(f"lam must be a number, 'quantile' or 'universal', not {name!r}")
    if not (task.columns.penalty.separable and task.columns.penalty.degree == 1):
        raise ValueError(
            f"the {name!r} level is for the Lasso; give this penalty's lam as a number"
        )
    task.refuse_weights(f"the {name!r} level")
    return _LEVELS[name](task.shape[1]) * _unit_level(task)


def _unit_level(task: Task) -> float:
    """The spread of the pull of unit noise: on columns of unit variance, or on the identity's."""
    n = task.shape[0]
    return 1 / n if task.settings.identity else 1 / math.sqrt(n)


def _default_level(task: Task) -> float:
    if not task.columns.penalty.calibrated:
        return named_level(task, "quantile")
    task.refuse_weights("the default level")
    return _unit_level(task)


def solve_scaled(
    plan: Plan, prepared: Prepared, lam: Array, stopping: Stopping, may_be_zero: bool
) -> tuple[Solved, Array]:
    """The ordinary fit at the level ``lam * sigma``, where sigma is that fit's own; and sigma."""
    problem, origin = prepared.problem, prepared.problem.model.origin
    valid = prepared.valid & (lam >= 0) & (lam < jnp.inf) & (stopping.tol >= 0)
    safe, eps = jnp.where(valid, lam, 1), epsilon(lam)
    # Below this floor, rounding in the sum of squares would swamp sigma.
    floor = max(1e-5, 10 * eps**0.5) * jnp.sqrt(2 * origin.loss)

    def surplus(level: Array, point: Point) -> tuple[Array, Array]:
        square = jnp.maximum(2 * point.loss, floor**2)
        value = jnp.where((safe == 0) & (level == 0), 0, (level / safe) ** 2 - square)
        return value, precision(lam) * square + 4 * eps * origin.loss

    guess = safe * jnp.sqrt(2 * problem.null.loss)
    condition = Condition(surplus, 2, guess, safe * floor, may_be_zero)
    level = find_level(problem, plan, stopping, condition, Level.top(problem, stopping))

    point = level.trend.point
    sigma = jnp.sqrt(2 * point.loss)
    floored = (sigma < floor) & (lam > 0)
    certificate = _certify(problem, level, safe, stopping.tol)
    solution = level.solution._replace(certificate=certificate)
    status = jnp.where(floored, jnp.int32(Status.SIGMA_FLOOR), solution.status(stopping))
    solved = Solved(lam, solution, flagged(status, valid))
    sigma = jnp.where(valid, jnp.where(floored, floor, sigma), jnp.nan)
    return jax.tree.map(lambda x: x[None], solved), sigma


def _certify(problem: Problem, level: Level, lam: Array, tol: Array) -> Certificate:
    """The square-root problem's gap, at the residual shrunk into both dual balls."""
    term, origin, point = problem.term, problem.model.origin, level.trend.point
    sigma, ordinary = jnp.sqrt(2 * point.loss), level.solution.certificate
    objective = sigma + term.value(point.coef, lam)
    without_gap = ordinary._replace(objective=objective, gap=jnp.full_like(sigma, jnp.nan))
    if not term.penalty.has_dual:
        return without_gap
    pull = term.net_pull(point.coef, point.pull, level.trend.lam)
    dual_norm = jnp.max(term.entry_levels(soft_threshold(pull, problem.model.gauge(point).noise)))
    # Where a bound holds a coefficient back, the net pull leaves out its multiplier's share.
    dual = divide(
        sigma**2 + jnp.sum(term.penalised(pull * point.coef)), jnp.maximum(sigma, dual_norm / lam)
    )
    size = magnitude(origin, point.coef)
    noise = epsilon(lam) * divide(size**2, jnp.maximum(sigma, epsilon(lam) ** 0.5 * size))
    gap = jnp.maximum(objective - jnp.where(ordinary.excess <= 1, dual, 0), 0) + noise
    excess = jnp.maximum(ordinary.excess, divide(gap, jnp.maximum(tol * objective, 25 * noise)))
    certificate = ordinary._replace(objective=objective, gap=gap, excess=excess)
    return choose(lam > 0, certificate, without_gap._replace(objective=sigma))


def _find(may_be_zero: bool, task: Task, lam: Array, stopping: Stopping) -> tuple[Estimates, Array]:
    plan = plan_for(task, 1)

    def fit(prepared: Prepared, own: tuple[Array, Stopping]) -> tuple[Estimates, Array]:
        solved, sigma = solve_scaled(plan, prepared, *own, may_be_zero)
        return prepared.estimates(solved), sigma

    return run(task, plan, fit, (lam, stopping))


def _follow(
    may_be_zero: bool, task: Task, lam: Array, stopping: Stopping
) -> tuple[Estimates, Array]:
    found, sigma = _find(may_be_zero, *lax.stop_gradient((task, lam, stopping)))
    ordinary, balance = found._replace(lam=found.lam * sigma), Balance(task)

    def noise(balance: Balance, fits: Estimates) -> Array:
        return jnp.sqrt(2 * balance.mean_loss(first(fits)))

    level = balance.level(ordinary, lambda balance, fits: fits.lam - lam * noise(balance, fits))
    model, fixed = balance.follow(ordinary, level), usable(found)
    objective = noise(balance, fixed) + balance.charge(first(fixed), lam)
    fits = balance.finish(
        found, model._replace(lam=lam[None], objective=objective[None]), (task, lam)
    )
    failed = found.status[0] != Status.CONVERGED
    return fits, moving_like(sigma, noise(balance, model), failed, (task, lam))


@partial(jax.jit, static_argnames="may_be_zero")
def _program(
    task: Task, lam: Array, stopping: Stopping, may_be_zero: bool
) -> tuple[Estimates, Array]:
    forms = (partial(form, may_be_zero) for form in (_find, _follow))
    estimates, sigma = differentiable(*forms)(task, lam, stopping)
    return first(estimates), sigma


def scaled_lasso(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    lam: Any = None,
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
    """Minimise ``norm(residual) / sqrt(n) + lam * penalty(coef)``, for a penalty that is a norm.

    The result's ``lam``, ``objective`` and ``gap`` belong to this problem, and its ``sigma`` is
    ``norm(residual) / sqrt(n)``. If the residual vanishes, as it does for p > n and a small lam,
    sigma is held at a floor and the status is ``SIGMA_FLOOR``.

    ``lam`` is a number. For the Lasso it may be ``"quantile"`` (Sun and Zhang's level, the default)
    or ``"universal"``, ``sqrt(2 * log(p) / n)``; for SLOPE it defaults to ``1 / sqrt(n)``. These
    presume columns of unit variance, so ``standardize`` is on by default. ``X=None`` is never
    standardised, and divides them by ``sqrt(n)`` instead. The other arguments are those of ``fit``.

    >>> X, y = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]], [4.0, -2.0, 1.0, 1.0]
    >>> print(f"{scaled_lasso(X, y, lam=2.0).sigma:.3f}")
    2.121
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=X is not None and standardize, unpenalized=unpenalized, bounds=bounds,
        solver=solver, exact_supports=True,
    )  # fmt: skip
    if not loss.quadratic:
        raise ValueError(
            f"scaled_lasso estimates the noise level of the squared loss, which {loss!r} does not "
            "have; use cross_validate or information_criterion"
        )
    if penalty.degree != 1 or not penalty.convex:
        raise ValueError(
            f"scaled_lasso needs a penalty that is a norm, so that the fit scales with y, and "
            f"{penalty!r} is none; a norm of your own says so by degree = 1"
        )
    named = lam is None or isinstance(lam, str)
    if named:
        lam = _default_level(task) if lam is None else named_level(task, lam)
    lam = shaped("lam", lam, task.dtype, ())
    enforce([non_negative("lam", lam)])
    stopping = stopping_rule(task, tol, max_steps, EVERY_FIT)
    estimates, sigma = _program(
        task, lam, stopping, may_be_zero=not named or task.coef_shape[0] == 1
    )
    report(estimates, task, context)
    fit = Fit.of(estimates, Model.of(task, context, polished=True), is_path=False)
    return dataclasses.replace(fit, sigma=sigma)
