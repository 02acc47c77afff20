"""One path, by the method that its plan names."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, pick, rarely
from jstructreg.solvers.certificate import certify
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
    start = trend or Trend.at_rest(top, null)
    if plan.method == "prox":
        solution = _by_prox(problem, stopping, lams)
        return start.extend(lams[-1], model.evaluate(solution.coef[-1])), solution

    far_end = FarEnd.of(problem, lams[-1], may_be_zero, plan.method == "newton")
    if plan.method == "newton":
        stopping = stopping.unless(model.gauge(null).unbounded)
    if plan.method != "spectral" and design.gram is None and plan.slots:
        return on_working_set(problem, plan, far_end, stopping, start, lams)

    if plan.method == "newton":
        return _descend(problem, plan, far_end, stopping, start, lams)

    def certified(coef: Array, n_steps: Array) -> tuple[Trend, Solution]:
        points = far_end.replace(lams, model.evaluate_all(coef))
        points, solution = confirm(model, term, stopping, lams, points, n_steps)
        return start.extend(lams[-1], pick(points, len(lams) - 1)), solution

    if plan.method == "fista":
        found = _descend(problem, plan, far_end, stopping, start, lams)
        if design.gram is None:
            return found
        coef, n_steps = found[1].coef, found[1].n_steps
        return rarely(model.cancels(coef), lambda _: certified(coef, n_steps), found)

    if plan.method == "spectral":
        assert spectrum is not None
        coef = jax.vmap(lambda lam: spectrum.ridge(design, term, model.response, lam))(lams)
        coef, n_steps = choose(lams >= top, null.coef[None], coef), jnp.zeros(len(lams), "int32")
    else:
        assert design.gram is not None
        coef, n_steps = walk_responses(
            design.gram, plan.n, term, null, start.lam, start.point, lams, stopping.max_steps
        )
    return certified(coef, n_steps)


def _descend(
    problem: Problem, plan: Plan, far_end: FarEnd, stopping: Stopping, trend: Trend, lams: Array
) -> tuple[Trend, Solution]:
    """An iterative method, without a block."""
    model, gram = problem.model, problem.model.design.gram

    def improve(lam: Array, start: Start) -> Start:
        point = far_end.replace(lam, start.point)
        return start._replace(point=point, trusted=start.trusted | (lam <= far_end.reach))

    if plan.method == "newton":
        own, window = model, 1
    elif gram is None or plan.window > 1:
        own, window = model.quadratic(), plan.dense_window
    else:
        own, window = Quadratic.of_gram(model.origin, gram), 1
    return descend(own, problem.term, stopping, trend, lams, window, improve)


def _by_prox(problem: Problem, stopping: Stopping, lams: Array) -> Solution:
    """With the identity for a design, each fit is one prox of the response."""
    model, term = problem.model, problem.term

    def one(lam: Array) -> Solution:
        coef = term.balanced()[1].prox(model.response, 1.0, lam)
        certificate = certify(model.gauge, term, model.evaluate(coef), lam, stopping.tol)
        return Solution(coef, certificate, jnp.int32(1))

    return lax.map(one, lams)


def warm_start(problem: Problem, plan: Plan, lam: Array, coef: Array) -> Trend | None:
    """A start from any coefficients that beat the null fit. The exact methods need none."""
    if plan.is_exact:
        return None
    warm = Trend.at_rest(lam, problem.model.evaluate(problem.term.clip(coef)))
    helps = warm.point.loss + problem.term.value(warm.point.coef, lam) < problem.null.loss
    return choose(helps & (lam < problem.top), warm, Trend.at_rest(problem.top, problem.null))
