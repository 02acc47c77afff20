"""Find the lam at which a fit meets a condition, such as a radius or a noise level."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon, pick
from jstructreg.solvers.certificate import certify
from jstructreg.solvers.descent import Trend
from jstructreg.solvers.model import Point
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Solution, Stopping
from jstructreg.solvers.solve import solve

MAX_TRIALS = 200
STRIDE = 0.2
"""Until the root is bracketed, a trial lowers lam by at most this factor: small lams are dear."""


class Condition(NamedTuple):
    surplus: Callable[[Array, Point], tuple[Array, Array]]
    """From a lam and its fit to a number that is positive above the root, and its tolerance."""
    power: int
    """Between the Lasso's knots the surplus is linear in ``lam**power``, so a secant is exact."""
    guess: Array
    lowest: Array
    may_be_zero: bool
    jumps: bool = False
    """Whether the fit may jump at the root, as under a kinked loss. The surplus must then be a
    constant less the penalty."""


class Level(NamedTuple):
    """A lam on the path, with its fit."""

    trend: Trend
    solution: Solution

    @classmethod
    def top(cls, problem: Problem, stopping: Stopping) -> "Level":
        model, term, _, null, top = problem
        finite = jnp.minimum(top, jnp.finfo(top.dtype).max ** 0.75)
        certificate = certify(model.gauge, term, null, finite, stopping.tol)
        solution = Solution.at(null, certificate, jnp.int32(0))
        return cls(Trend.at_rest(top, null), solution)


class _Search(NamedTuple):
    above: Level
    below: Array
    """The largest lam that is known to be too small, or -1."""
    beyond: Point | None
    """The fit there, if it may be needed."""
    trial: Array
    last: Array
    last_surplus: Array
    n_steps: Array
    trials: Array
    done: Array


def precision(array: Array) -> float:
    """How closely, relative to its size, a root can be found."""
    return max(1e-10, 100 * epsilon(array))


def find_level(
    problem: Problem, plan: Plan, stopping: Stopping, condition: Condition, start: Level
) -> Level:
    """Go down the path from ``start`` to the root, or to ``lowest``, by a guarded secant method.

    Each trial is solved from the nearest lam above the root, as the homotopy needs.
    """
    surplus, power, guess, lowest, may_be_zero, jumps = condition

    def attempt(now: _Search) -> _Search:
        lam, rest = now.trial, Trend.at_rest(*now.above.trend[:2])
        trend, solution = solve(problem, plan, lam[None], stopping, rest, may_be_zero)
        n_steps = now.n_steps + solution.n_steps[0]
        value, allowed = surplus(lam, trend.point)
        is_above = value >= -allowed
        found = Level(rest.extend(lam, trend.point), pick(solution, 0))
        above, below = choose(is_above, found, now.above), jnp.where(is_above, now.below, lam)

        upper, bracketed = above.trend.lam, below >= 0
        trial = _secant(now.last, now.last_surplus, lam, value, power)
        middle = jnp.where(jnp.isinf(upper), 4 * below, jnp.sqrt(upper) * jnp.sqrt(below))
        inside = (trial > below) & (trial < upper) & (now.trials % 5 != 4)
        stride = jnp.where(trial < upper, jnp.maximum(trial, STRIDE * upper), STRIDE * upper)
        charge = problem.term.value(trend.point.coef, lam)
        negligible = (charge < precision(lam) * problem.null.loss) & (lam < 1e-3 * guess)
        onward = jnp.where(negligible, lowest, jnp.maximum(stride, lowest))
        trial = jnp.where(bracketed, jnp.where(inside, trial, middle), onward)

        closed = bracketed & (below >= upper * (1 - precision(lam)))
        done = (jnp.abs(value) <= allowed) | closed | (lam <= lowest) | jnp.isnan(value)
        beyond = choose(is_above, now.beyond, trend.point) if jumps else None
        if beyond is not None:
            crossing = _crossing(problem, above.trend.point, beyond)
            trial = jnp.where(bracketed, jnp.clip(crossing, below, upper), trial)
            objective = found.solution.certificate.objective
            chord = now.above.trend.point.loss + problem.term.value(now.above.trend.point.coef, lam)
            done |= (now.below >= 0) & (chord - objective <= precision(lam) * objective)
        return _Search(above, below, beyond, trial, lam, value, n_steps, now.trials + 1, done)

    trend, zero = start.trend, jnp.int32(0)
    value, allowed = surplus(trend.lam, trend.point)
    earlier = surplus(trend.earlier_lam, trend.earlier)[0]
    trial = _secant(trend.earlier_lam, earlier, trend.lam, value, power)
    trial = jnp.where((trial < trend.lam) & (trial > STRIDE * guess), trial, guess)
    done = ~(value > allowed) | (trend.lam <= lowest)
    below = -jnp.ones_like(lowest)
    beyond = trend.point if jumps else None
    first = _Search(
        start, below, beyond, jnp.maximum(trial, lowest), trend.lam, value, zero, zero, done
    )
    end = lax.while_loop(lambda now: ~now.done & (now.trials < MAX_TRIALS), attempt, first)

    found = end.above
    trend = choose(found.trend.lam < trend.lam, trend.extend(*found.trend[:2]), trend)
    level = Level(trend, found.solution._replace(n_steps=end.n_steps))
    if end.beyond is None:
        return level
    return choose(end.below >= 0, _between(problem, stopping, condition, end), level)


def _crossing(problem: Problem, first: Point, second: Point) -> Array:
    """The lam at which two fits have the same objective. If none is better there, it is a jump."""
    charges = [problem.term.value(point.coef, 1.0) for point in (first, second)]
    return (first.loss - second.loss) / (charges[1] - charges[0])


def _between(problem: Problem, stopping: Stopping, condition: Condition, end: _Search) -> Level:
    """The mixture of the fits on each side of a jump that meets the condition."""
    model, lam, above, beyond = problem.model, end.last, end.above.trend.point, end.beyond
    assert beyond is not None
    near, far = (condition.surplus(lam, point)[0] for point in (above, beyond))
    point = model.mixture(above, beyond, jnp.clip(near / (near - far), 0, 1))
    dual = choose(lam == end.below, beyond, above)  # that of the last trial, which was at this lam
    rows = dual.rows._replace(fitted=point.rows.fitted, intercept=point.intercept)
    point = point._replace(pull=dual.pull, rows=rows)
    certificate = certify(model.gauge, problem.term, point, lam, stopping.tol)
    solution = Solution.at(point, certificate, end.n_steps)
    return Level(Trend.at_rest(lam, point), solution)


def _secant(first: Array, first_value: Array, second: Array, value: Array, power: int) -> Array:
    """The root of the line through two points, in ``lam**power``; NaN if there is none."""
    share = value / (value - first_value)
    return second * jnp.maximum(1 + share * ((first / second) ** power - 1), 0) ** (1 / power)
