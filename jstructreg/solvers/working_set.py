"""A path on a working set: solve a stretch of lams on a few columns, then check them on all."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, entry, epsilon, pick, span
from jstructreg.design import Block
from jstructreg.penalties.separable import soft_threshold
from jstructreg.solvers.certificate import Certificate
from jstructreg.solvers.descent import Trend, descend
from jstructreg.solvers.homotopy import walk_responses
from jstructreg.solvers.least_squares import Point, Quadratic, rounding
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import FarEnd, Problem
from jstructreg.solvers.refine import Solution, Stopping, confirm

STRIDE = 0.3
"""A stretch lowers lam by at most this factor; a distant lam is reached by way of others."""
MAX_FAILURES = 40
"""Rounds that may keep nothing, besides one for each lam, before the block is given up."""
_NEEDED, _TRIED = 1e30, 1e20


class _Progress(NamedTuple):
    solutions: Solution
    count: Array
    trend: Trend
    block: Block
    priority: Array
    """Each column's claim to a slot. Above 1, it is expected to enter."""
    retries: Array
    """The failures since the last success."""
    failures: Array
    n_steps: Array
    """Those spent on the way to the next lam."""
    exact: Array
    """Whether the homotopy solves the block. It can only start from a point on the path."""


def on_working_set(
    problem: Problem,
    far_end: FarEnd,
    stopping: Stopping,
    trend: Trend,
    lams: Array,
    plan: Plan,
) -> tuple[Trend, Solution]:
    """Solve at falling lams. The lams before the first that missed a column are kept.

    If the columns in use outgrow the slots, FISTA takes the rest of the path on all of them.
    """
    model, term = problem.model, problem.term
    p, slots, stretch = plan.p, plan.slots, plan.stretch
    padded = jnp.pad(lams, (0, stretch), mode="edge")
    answered = padded <= far_end.reach
    goals = jnp.where(answered, jnp.min(jnp.where(answered, trend.lam, padded)), padded)

    def levels_after(count: Array, trend: Trend, retries: Array) -> Array:
        stride = STRIDE ** (0.5 ** retries.astype(lams.dtype) if plan.method != "fista" else 1)
        floor = jnp.where(jnp.isinf(problem.top), 0, trend.lam * stride - 1e-7 * problem.top)
        return jnp.maximum(span(goals, count, stretch), floor)

    def advance(now: _Progress) -> _Progress:
        levels = levels_after(now.count, now.trend, now.retries)
        reached = levels == span(goals, now.count, stretch)
        own_lams = jnp.where(reached, span(padded, now.count, stretch), levels)

        needed = now.priority >= _NEEDED
        crowded = (jnp.sum(needed) > 0.9 * slots) | (now.failures > MAX_FAILURES + len(lams))
        outside = now.block.outside(p)
        hopeful = jnp.minimum(jnp.sum(outside & (now.priority > 0.9)), 32 + jnp.sum(needed))
        newcomers = jnp.where(crowded, 0, jnp.maximum(hopeful, jnp.sum(outside & needed)))
        block = now.block.admit(model.design, now.priority, newcomers)
        budget = jnp.where(crowded, 0, stopping.max_steps - now.n_steps)
        coef, n_steps = _solve_block(
            problem, plan, block, now.trend, levels, stopping._replace(max_steps=budget), now.exact
        )
        n_steps += jnp.where(jnp.arange(stretch) == 0, now.n_steps, 0)

        points = jax.vmap(model.complete)(block.spread(coef, p), block.times(coef))
        points = far_end.replace(
            own_lams, choose(crowded, jax.vmap(now.trend.guess)(levels), points)
        )
        slack = epsilon(lams) ** 0.7 + jnp.where(
            now.exact, 0, stopping.accuracy(now.trend.point.coef) / 2
        )
        entering = jax.vmap(partial(_urge, problem))(points, own_lams) > 1 + slack
        missed = jnp.any(entering & block.outside(p), axis=1) & (own_lams > far_end.reach)
        lost = jnp.cumsum(missed & ~crowded & (n_steps < stopping.max_steps)) > 0
        points, solutions = confirm(
            model,
            term,
            stopping,
            own_lams,
            points,
            n_steps,
            guessed=crowded,
            excused=lost,
            lockstep=plan.method != "homotopy",
        )

        kept, done = jnp.sum(~lost, dtype="int32"), jnp.sum(~lost & reached, dtype="int32")
        usable = jnp.where(now.exact, kept, jnp.maximum(kept, 1))
        trend = now.trend
        for i in (usable - 2, usable - 1):
            at = jnp.maximum(i, 0)
            trend = choose(i >= 0, trend.extend(entry(levels, at), pick(points, at)), trend)
        exact = now.exact
        if plan.method == "hybrid":
            # The homotopy takes about as long over a stretch as two FISTA steps for each column.
            slow = jnp.sum(n_steps) > 2 * jnp.sum(needed) + 300
            exact |= slow & (now.count + done < len(lams))
            trend = choose(exact & ~now.exact, Trend.at_rest(problem.top, problem.null), trend)
        count, retries = now.count + done, jnp.where(kept > 0, 0, now.retries + 1)
        failure = jnp.minimum(kept, stretch - 1)
        end = levels_after(count, trend, retries)[-1]
        return _Progress(
            jax.tree.map(
                lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, now.count, 0),
                now.solutions,
                solutions,
            ),
            count,
            trend,
            block,
            _priority(problem, trend, end, pick(points, failure), entry(levels, failure)),
            retries,
            now.failures + (kept == 0),
            jnp.where(done == 0, solutions.n_steps[0], 0),
            exact,
        )

    zero, blank = jnp.int32(0), jnp.zeros_like(padded)
    coef = jnp.zeros((len(padded), *problem.null.coef.shape), lams.dtype)
    end = levels_after(zero, trend, zero)[-1]
    first = _Progress(
        Solution(coef, Certificate(blank, blank, blank), blank.astype("int32")),
        zero,
        trend,
        Block.empty(model.design, slots),
        _priority(problem, trend, end, trend.point, end),
        zero,
        zero,
        zero,
        jnp.array(plan.method == "homotopy"),
    )
    last = lax.while_loop(lambda now: now.count < len(lams), advance, first)
    return last.trend, jax.tree.map(lambda x: x[: len(lams)], last.solutions)


def _solve_block(
    problem: Problem,
    plan: Plan,
    block: Block,
    trend: Trend,
    lams: Array,
    stopping: Stopping,
    exact: Array,
) -> tuple[Array, Array]:
    """The coefficients in the block's slots at these lams, and the step counts."""

    def restrict(point: Point) -> Point:
        return Point(block.take(point.coef), block.take(point.pull), point.loss)

    term = problem.term.restrict(block.columns)
    trend = trend._replace(point=restrict(trend.point), earlier=restrict(trend.earlier))

    def by_homotopy() -> tuple[Array, Array]:
        null, start = restrict(problem.null), trend[:2]
        return walk_responses(block.gram, plan.n, term, null, *start, lams, stopping.max_steps)

    def by_fista() -> tuple[Array, Array]:
        model = Quadratic.of_gram(restrict(problem.model.origin), block.gram)
        _, solution = descend(model, term, stopping._replace(tol=0.9 * stopping.tol), trend, lams)
        return solution.coef, solution.n_steps

    if plan.method == "hybrid":
        return lax.cond(exact, by_homotopy, by_fista)
    return by_fista() if plan.method == "fista" else by_homotopy()


def _by_column(values: Array) -> Array:
    """The largest over the responses."""
    return values if values.ndim == 1 else jnp.max(values, axis=0)


def _urge(problem: Problem, point: Point, lam: Array) -> Array:
    """The lam at which each column would enter, over this lam."""
    term, noise = problem.term, rounding(problem.model.origin, point.coef)
    pull = term.net_pull(jnp.zeros_like(point.coef), soft_threshold(point.pull, noise), lam)
    return _by_column(divide(term.entry_levels(pull), lam))


def _priority(problem: Problem, trend: Trend, end: Array, attempt: Point, lam: Array) -> Array:
    """Columns in use come first, then those of the latest attempt, then those nearest to entry."""
    urge = jnp.maximum(_urge(problem, trend.guess(end), end), _urge(problem, attempt, lam))
    needed = _by_column((trend.point.coef != 0) | (trend.earlier.coef != 0))
    needed |= jnp.isinf(urge) & (end > 0)
    needed = needed if problem.term.free is None else needed | problem.term.free
    hope = jnp.where(_by_column(attempt.coef != 0), _TRIED, jnp.minimum(urge, _TRIED / 2))
    return jnp.where(needed, _NEEDED, hope)
