"""One path: the null fit, a start for each lam, then certified refinement."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, epsilon, rarely
from jstructreg.solvers.lasso_path import lasso_path
from jstructreg.solvers.least_squares import LeastSquares, Point, rounding
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.spectral import Spectrum, least_squares
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import settle
from jstructreg.solvers.working_set import Solution, Start, Stopping, refine


class Problem(NamedTuple):
    model: LeastSquares
    term: Term
    spectrum: Spectrum | None
    null: Point
    """The fit with every penalised coefficient at 0."""
    top: Array
    """The least lam at which the null fit is optimal."""

    @classmethod
    def of(cls, model: LeastSquares, term: Term, spectrum: Spectrum | None) -> "Problem":
        null = settle(model, term, model.origin)
        pull = term.net_pull(null.coef, null.pull, 0.0)
        pull = jnp.where(jnp.abs(pull) > 4 * rounding(model.origin, null.coef), pull, 0)
        return cls(model, term, spectrum, null, jnp.max(term.entry_levels(pull)))


def solve(
    problem: Problem, plan: Plan, lams: Array, stopping: Stopping, init: Array | None, zero: bool
) -> Solution:
    """Solve at falling lams. ``zero`` says whether one of them could be 0."""
    model, term, spectrum, null, top = problem
    ends = _Ends.of(problem, lams, zero)

    def finish(lams: Array, start: Start) -> Solution:
        return refine(model, term, lams, ends.improve(start, lams), stopping, plan.sizes)

    n_steps = jnp.zeros(len(lams), "int32")
    if plan.method == "homotopy":
        coef, n_steps = lasso_path(model, term, null, top, lams, stopping.max_steps)
    elif plan.method == "spectral":
        assert spectrum is not None
        coef = jax.vmap(lambda lam: spectrum.ridge(model.design, term, model.response, lam))(lams)
    elif init is not None:
        coef = jnp.broadcast_to(init, (len(lams), *init.shape))
    else:
        return _by_windows(problem, lams, plan.window, finish)
    return finish(lams, Start(coef, jnp.zeros_like(coef), lams, jnp.ones(len(lams), bool), n_steps))


class _Ends(NamedTuple):
    """The two ends of every path, which need no iteration."""

    problem: Problem
    unpenalised: Array | None
    feasible: Array

    @classmethod
    def of(cls, problem: Problem, lams: Array, zero: bool) -> "_Ends":
        model, term = problem.model, problem.term
        if not zero and term.free is None:
            return cls(problem, None, jnp.array(False))
        needed = _idle(term, lams[-1])
        coef = rarely(
            needed, lambda: least_squares(model.design, term, model.response), problem.null.coef
        )
        return cls(problem, coef, jnp.all(term.clip(coef) == coef))

    def improve(self, start: Start, lams: Array) -> Start:
        known = lams >= self.problem.top * (1 - 8 * epsilon(lams))
        coef = choose(known, self.problem.null.coef[None], start.coef)
        if self.unpenalised is not None:
            idle = self.feasible & _idle(self.problem.term, lams)
            coef, known = choose(idle, self.unpenalised[None], coef), known | idle
        return start._replace(coef=coef, trusted=start.trusted | known)


def _idle(term: Term, lams: Array) -> Array:
    """Whether the penalty has nothing to act on."""
    weights = term.weights()
    return (lams == 0) | jnp.all((weights == 0) | jnp.isinf(weights))


class _Trend(NamedTuple):
    """The path's last point, and the rate at which it was changing."""

    lam: Array
    coef: Array
    pull: Array
    coef_rate: Array
    pull_rate: Array


def _by_windows(problem: Problem, lams: Array, window: int, finish) -> Solution:
    """Walk down the path a window of lams at a time, each started by linear extrapolation."""
    n_windows = -(-len(lams) // window)
    padded = jnp.pad(lams, (0, n_windows * window - len(lams)), mode="edge")
    back = max(window - 4, 0)

    def advance(trend: _Trend, lams: Array) -> tuple[_Trend, Solution]:
        def guess(lam: Array) -> tuple[Array, Array]:
            fall = jnp.where(jnp.isinf(trend.lam), 0, jnp.maximum(trend.lam - lam, 0))
            return trend.coef + fall * trend.coef_rate, trend.pull + fall * trend.pull_rate

        level = jnp.where(jnp.isinf(trend.lam) | (lams == 0), lams, trend.lam)
        start = Start(*jax.vmap(guess)(lams), level, lams < 0, jnp.zeros(window, "int32"))
        solution = finish(lams, start)
        coef, pull, _ = solution.point
        fall = lams[back] - lams[-1]
        rate = jnp.where(fall > 1e-3 * lams[-1], divide(1.0, fall), 0)
        rates = rate * (coef[-1] - coef[back]), rate * (pull[-1] - pull[back])
        trend = _Trend(jnp.minimum(lams[-1], problem.top), coef[-1], pull[-1], *rates)
        return trend, solution

    still = jnp.zeros_like(problem.null.coef)
    first = _Trend(problem.top, problem.null.coef, problem.null.pull, still, still)
    _, solutions = lax.scan(advance, first, padded.reshape(n_windows, window))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(lams)], solutions)
