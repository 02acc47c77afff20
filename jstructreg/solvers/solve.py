"""One path, by the method that its plan names."""

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import choose, pick
from jstructreg.solvers.descent import Trend, descend
from jstructreg.solvers.homotopy import walk_responses
from jstructreg.solvers.least_squares import Quadratic
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import FarEnd, Problem
from jstructreg.solvers.refine import Solution, Start, Stopping, confirm
from jstructreg.solvers.working_set import on_working_set


def solve(
    problem: Problem,
    plan: Plan,
    lams: Array,
    stopping: Stopping,
    trend: Trend | None = None,
    may_be_zero: bool = False,
) -> tuple[Trend, Solution]:
    """Solve at falling lams, going on from the ``trend`` that an earlier call returned."""
    model, term, spectrum, null, top = problem
    design = model.design
    far_end = FarEnd.of(problem, lams[-1], may_be_zero)
    trend = trend or Trend.at_rest(top, null)

    if plan.method != "spectral" and design.gram is None and plan.slots:
        return on_working_set(problem, plan, far_end, stopping, trend, lams)

    if plan.method == "fista":

        def improve(lam: Array, start: Start) -> Start:
            point = far_end.replace(lam, start.point)
            return start._replace(point=point, trusted=start.trusted | (lam <= far_end.reach))

        if design.gram is None or plan.window > 1:
            return descend(
                model.quadratic(), term, stopping, trend, lams, plan.dense_window, improve
            )
        quadratic = Quadratic.of_gram(model.origin, design.gram)
        return descend(quadratic, term, stopping, trend, lams, 1, improve)

    if plan.method == "spectral":
        assert spectrum is not None
        coef = jax.vmap(lambda lam: spectrum.ridge(design, term, model.response, lam))(lams)
        coef, n_steps = choose(lams >= top, null.coef[None], coef), jnp.zeros(len(lams), "int32")
    else:
        assert design.gram is not None
        coef, n_steps = walk_responses(
            design.gram, plan.n, term, null, trend.lam, trend.point, lams, stopping.max_steps
        )
    points = far_end.replace(lams, jax.vmap(model.quadratic().evaluate)(coef))
    points, solution = confirm(model, term, stopping, lams, points, n_steps)
    return trend.extend(lams[-1], pick(points, len(lams) - 1)), solution


def warm_start(problem: Problem, plan: Plan, lam: Array, coef: Array) -> Trend | None:
    """A start for FISTA from any coefficients. The exact methods need none."""
    if plan.is_exact:
        return None
    warm = Trend.at_rest(lam, problem.model.quadratic().evaluate(problem.term.clip(coef)))
    return choose(lam < problem.top, warm, Trend.at_rest(problem.top, problem.null))
