"""The constrained form: the least loss within a ball of the penalty."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose
from jstructreg.backend.implicit import differentiable, moving_like, not_differentiable
from jstructreg.backend.rules import Rule, enforce
from jstructreg.fitting.convert import Numbers, cast, one_or_several
from jstructreg.fitting.derivatives import Balance
from jstructreg.fitting.estimates import Estimates, Prepared, Solved, flagged
from jstructreg.fitting.paths import EVERY_FIT, MAX_STEPS, TOL, first, in_order, stopping_rule
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Task, make_task
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.solvers.certificate import certify
from jstructreg.solvers.level import Condition, Level, find_level, precision
from jstructreg.solvers.model import Point
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.refine import Solution, Stopping


def require_ball(penalty: Penalty) -> None:
    if not penalty.convex:
        raise ValueError(f"{penalty!r} is not convex, and its shape depends on lam: it has no ball")


def radius_rule(radius: Any) -> Rule:
    return Rule("radius", radius, lambda x: x >= 0, "be at least 0")


def checked_radii(radius: Any, dtype: Any) -> Numbers:
    radii = cast(one_or_several("radius", radius), dtype)
    enforce([radius_rule(radii)])
    return radii


def _solve(plan: Plan, prepared: Prepared, own: tuple[Array, Stopping]) -> Estimates:
    problem, (radii, stopping) = prepared.problem, own
    valid = prepared.valid & (radii >= 0) & (stopping.tol >= 0)

    def widen(start: Level, radius: Array) -> tuple[Level, tuple[Array, Solution]]:
        def surplus(_: Array, point: Point) -> tuple[Array, Array]:
            """Aimed just inside the ball, so that the whole tolerance is feasible."""
            allowed = precision(radius) * jnp.minimum(radius, jnp.finfo(radius.dtype).max)
            return radius - allowed - problem.term.value(point.coef, 1.0), allowed

        # The penalty's term never exceeds the null loss, which bounds the multiplier.
        guess = jnp.minimum(start.trend.lam / 2, problem.null.loss / radius)
        jumps = not prepared.units.loss.smooth
        condition = Condition(surplus, 1, guess, jnp.zeros_like(guess), True, jumps)
        level = find_level(problem, plan, stopping, condition, start)

        # With dependent columns, the fit of least norm may lie outside a ball that does not bind.
        # The search then ends at a negligible lam, on another unpenalised fit.
        lam, point, zero = level.trend.lam, level.trend.point, jnp.zeros_like(radius)
        unpenalised = certify(problem.model.gauge, problem.term, point, zero, stopping.tol)
        slack, allowed = surplus(lam, point)
        loose = zero, level.solution._replace(certificate=unpenalised)
        is_loose = (slack > allowed) & (unpenalised.excess <= 1)
        return level, choose(is_loose, loose, (lam, level.solution))

    def rising(radii: Array) -> tuple[Array, Solution]:
        return lax.scan(widen, Level.top(problem, stopping), radii)[1]

    radii = jnp.where(valid, radii, 0)
    lams, solution = in_order(radii, rising, radii)
    status = solution.status(stopping)
    return prepared.estimates(Solved(lams, solution, flagged(status, valid)))


def _find(task: Task, radii: Array, stopping: Stopping) -> Estimates:
    plan = plan_for(task, radii.size)
    return run(task, plan, partial(_solve, plan), (radii, stopping))


def _follow(task: Task, radii: Array, stopping: Stopping) -> Estimates:
    if not task.response.loss.smooth and task.columns.penalty.degree == 1:
        not_differentiable(
            (task, radii), "under a kinked loss and a norm, differentiate jsr.fit at a lam instead"
        )
    found, balance = _find(*lax.stop_gradient((task, radii, stopping))), Balance(task)

    def overshoot(balance: Balance, fits: Estimates) -> Array:
        return jax.vmap(lambda fit: balance.charge(fit, 1.0))(fits) - radii

    model = balance.follow(found, balance.level(found, overshoot))
    model = model._replace(lam=moving_like(found.lam, model.lam, radii == 0, (task, radii)))
    return balance.finish(found, model, (task, radii))


@partial(jax.jit, static_argnames="single")
def _program(task: Task, radii: Array, stopping: Stopping, single: bool) -> Estimates:
    return first(differentiable(_find, _follow)(task, jnp.atleast_1d(radii), stopping), single)


def fit_constrained(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    radius: Any,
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
) -> Fit:
    """Minimise the mean loss subject to ``penalty(coef) <= radius``, for one radius or a grid.

    The result is the fit at ``lam``, the constraint's multiplier, with that fit's objective and
    certificate. A radius that does not bind gives the unpenalised fit, and a ``lam`` of 0. The
    other arguments are those of ``fit``.

    >>> X, y = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]], [4.0, -2.0, 1.0, 1.0]
    >>> print(f"{fit_constrained(X, y, radius=2.0).lam:.3f}")
    0.500
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
    )  # fmt: skip
    require_ball(penalty)
    radii = checked_radii(radius, task.dtype)
    estimates = _program(
        task, radii, stopping_rule(task, tol, max_steps, EVERY_FIT), radii.ndim == 0
    )
    report(estimates, task, context)
    return Fit.of(estimates, Model.of(task, context, polished=True), is_path=radii.ndim == 1)
