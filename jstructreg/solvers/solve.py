"""One path, by the method that its plan names."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon
from jstructreg.design import Block
from jstructreg.solvers.descent import Trend, descend
from jstructreg.solvers.homotopy import Staircase, walk_grid
from jstructreg.solvers.least_squares import Point, Quadratic
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import FarEnd, Problem
from jstructreg.solvers.refine import Solution, Start, Stopping, confirm
from jstructreg.solvers.term import Term
from jstructreg.solvers.working_set import BlockSolver, on_working_set


def solve(
    problem: Problem,
    plan: Plan,
    lams: Array,
    stopping: Stopping,
    init: Array | None = None,
    may_be_zero: bool = False,
) -> Solution:
    """Solve at falling lams. FISTA starts from ``init`` if there is one."""
    model, term, spectrum, null, top = problem
    design = model.design
    far_end = FarEnd.of(problem, lams[-1], may_be_zero)
    trend = Trend.at_rest(top, null)
    if init is not None and plan.method == "fista":
        warm = Trend.at_rest(lams[0], model.quadratic().evaluate(term.clip(init)))
        trend = choose(lams[0] < top, warm, trend)

    if plan.method != "spectral" and design.gram is None and plan.slots:
        solver = _block_solver(problem, plan, stopping)
        return on_working_set(
            problem, far_end, stopping, trend, lams, solver, plan.slots, plan.stretch
        )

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
        coef, n_steps = _homotopy(design.gram, plan.n, term, null, trend, lams, stopping.max_steps)
    points = far_end.replace(lams, jax.vmap(model.quadratic().evaluate)(coef))
    return confirm(model, term, stopping, lams, points, n_steps)[1]


def _homotopy(
    gram: Array, rank: int, term: Term, null: Point, trend: Trend, lams: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Coefficients and step counts at falling lams. Each response has a path of its own."""

    def one(base: Array, coef: Array, pull: Array) -> tuple[Array, Array]:
        stairs = Staircase.of(term, base, trend.lam, Point(coef, pull, null.loss))
        move, n_steps = walk_grid(stairs, gram, rank, lams, max_steps)
        return stairs.arrive(term, base, move), n_steps

    responses = null.coef, trend.point.coef, trend.point.pull
    if null.coef.ndim == 1:
        return one(*responses)
    coef, n_steps = lax.map(lambda response: one(*response), responses)
    return coef.swapaxes(0, 1), jnp.max(n_steps, axis=0)


def _block_solver(problem: Problem, plan: Plan, stopping: Stopping) -> BlockSolver:
    exact = plan.method == "homotopy"

    def solve(block: Block, trend: Trend, lams: Array, max_steps: Array) -> tuple[Array, Array]:
        def restrict(point: Point) -> Point:
            return Point(block.take(point.coef), block.take(point.pull), point.loss)

        term, null = problem.term.restrict(block.columns), restrict(problem.null)
        own = trend._replace(point=restrict(trend.point), earlier=restrict(trend.earlier))
        if exact:
            return _homotopy(block.gram, plan.n, term, null, own, lams, max_steps)
        quadratic = Quadratic.of_gram(restrict(problem.model.origin), block.gram)
        rule = Stopping(0.9 * stopping.tol, max_steps)
        solution = descend(quadratic, term, rule, own, lams)
        return solution.coef, solution.n_steps

    floor = epsilon(problem.top) ** 0.7
    return BlockSolver(solve, floor if exact else floor + 0.5 * stopping.tol, exact)
