"""A path on a working set: solve a stretch of lams on a few columns, then check them on all."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, epsilon, pick, rarely, span
from jstructreg.design import Block
from jstructreg.penalties.separable import soft_threshold
from jstructreg.solvers.certificate import Certificate
from jstructreg.solvers.descent import Trend, descend
from jstructreg.solvers.homotopy import walk_responses
from jstructreg.solvers.model import Point
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import FarEnd, Problem
from jstructreg.solvers.refine import Solution, Stopping, confirm, each_lam

STRIDE = 0.3
"""A stretch lowers lam by at most this factor; a distant lam is reached by way of others."""
MAX_FAILURES = 200
"""Rounds that may keep nothing, besides one for each lam, before the block is given up."""
_NEEDED, _TRIED, _MISSED = 1e30, 1e20, 1e6


class _Progress(NamedTuple):
    solutions: Solution
    finished: Array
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


class _Stretch(NamedTuple):
    """One round's fits."""

    levels: Array
    """The lams that they were solved for."""
    points: Point
    solutions: Solution
    kept: Array
    """How many came before the first that missed a column."""
    done: Array
    """How many of those are the caller's lams, and not steps on the way."""
    too_slow: Array


class _Course(NamedTuple):
    """What stays the same along the path."""

    problem: Problem
    plan: Plan
    far_end: FarEnd
    stopping: Stopping
    lams: Array
    """Padded by one stretch."""
    goals: Array
    """The same, without those that the far end answers."""

    def levels(self, count: Array, trend: Trend, retries: Array) -> Array:
        """The next stretch. The homotopy starts again after a failure, so it goes less far."""
        top = self.problem.top
        stride = STRIDE ** (1 if self.plan.is_iterative else 0.5 ** retries.astype(top.dtype))
        floor = jnp.where(jnp.isinf(top), 0, trend.lam * stride - 1e-7 * top)
        return jnp.maximum(span(self.goals, count, self.plan.stretch), floor)

    def attempt(self, now: _Progress, block: Block, crowded: Array) -> _Stretch:
        problem, plan, far_end, stopping, _, _ = self
        levels = self.levels(now.finished, now.trend, now.retries)
        reached = levels == span(self.goals, now.finished, plan.stretch)
        lams = jnp.where(reached, span(self.lams, now.finished, plan.stretch), levels)
        if plan.is_iterative:
            stopping = stopping.on_the_way(~jnp.any(reached))

        # The homotopy takes about as long over a stretch as two FISTA steps for each column.
        patience = 2 * jnp.sum(now.priority >= _NEEDED, dtype="int32") + 300
        on_trial = (plan.method == "hybrid") & ~now.exact
        budget = jnp.minimum(
            stopping.max_steps - now.n_steps, jnp.where(on_trial, patience // 2, 2**30)
        )
        own = stopping._replace(max_steps=budget).unless(crowded)
        points, n_steps = _solve_block(problem, plan, block, now.trend, levels, own, now.exact)
        gave_up = on_trial & (crowded | (n_steps >= patience // 2))
        too_slow = jnp.any(gave_up) | (on_trial & (jnp.sum(n_steps) > patience))
        n_steps += jnp.where(jnp.arange(plan.stretch) == 0, now.n_steps, 0)

        outside = block.outside(plan.p)
        points = problem.model.from_block(block, points)
        points = rarely(crowded, lambda _: jax.vmap(now.trend.guess)(levels), points)
        points = far_end.replace(lams, points)
        slack = jnp.where(now.exact, 0, stopping.accuracy(now.trend.point.coef) / 2)
        limits = lams * (1 + slack + epsilon(lams) ** 0.7)
        entry_levels = each_lam(problem.term, partial(_entry_levels, problem))(points)
        if not plan.is_iterative:
            # A copy of a column in use passes its limit by the same rounding error as that does.
            in_use = jax.vmap(_by_column)(problem.term.active(points.coef))
            drifted = jnp.max(
                jnp.where(block.take(in_use, False), block.take(entry_levels), 0), axis=1
            )
            limits = jnp.maximum(limits, drifted * (1 + epsilon(lams) ** 0.7))
        entering = entry_levels > limits[:, None]
        missed = jnp.any(entering & outside, axis=1) & (lams > far_end.reach)
        lost = ((missed & ~crowded) | gave_up) & (n_steps < stopping.max_steps)
        index = jnp.arange(plan.stretch, dtype="int32")
        kept = jnp.where(jnp.any(lost), jnp.argmax(lost).astype("int32"), plan.stretch)

        # What the homotopy leaves is rounding, which is not worth minutes of steps on all of X.
        by_homotopy, brief = now.exact & ~crowded, min(max(300, 2**32 // plan.size), 2**30)
        mended, solutions = confirm(
            problem.model,
            problem.term,
            stopping,
            lams,
            points,
            n_steps,
            guessed=crowded,
            excused=index >= kept,
            lockstep=plan.method in ("fista", "hybrid") and problem.term.penalty.separable,
            more_steps=jnp.where(by_homotopy, brief, stopping.max_steps),
        )
        points = choose(by_homotopy, points, mended)  # it can only go on from its own points
        done = jnp.sum((index < kept) & reached, dtype="int32")
        return _Stretch(levels, points, solutions, kept, done, too_slow)

    def advance(self, now: _Progress) -> _Progress:
        problem, plan = self.problem, self.plan
        needed, outside = now.priority >= _NEEDED, now.block.outside(plan.p)
        crowded = jnp.sum(needed) > 0.9 * plan.slots if plan.slots < plan.p else False
        crowded |= (now.failures > MAX_FAILURES + len(self.lams)) | (now.retries > 20)
        hopeful = jnp.minimum(jnp.sum(outside & (now.priority > 0.9)), 32 + jnp.sum(needed))
        newcomers = jnp.where(crowded, 0, jnp.maximum(hopeful, jnp.sum(outside & needed)))
        block = now.block.admit(problem.model.design, now.priority, newcomers)
        levels, points, solutions, kept, done, too_slow = self.attempt(now, block, crowded)

        trend, count = now.trend, now.finished + done
        usable = jnp.where(now.exact, kept, jnp.maximum(kept, 1))
        for i in (usable - 2, usable - 1):
            trend = choose(i >= 0, trend.extend(*pick((levels, points), jnp.maximum(i, 0))), trend)
        turns = too_slow & (count < len(self.lams) - plan.stretch)
        if plan.method == "hybrid":
            trend = choose(turns, Trend.at_rest(problem.top, problem.null), trend)

        def write(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(whole, part, now.finished, 0)

        retries = jnp.where(kept > 0, 0, now.retries + 1)
        end = self.levels(count, trend, retries)[-1]
        first_lost = pick((points, levels), jnp.minimum(kept, plan.stretch - 1))
        return _Progress(
            jax.tree.map(write, now.solutions, solutions),
            count,
            trend,
            block,
            _priority(problem, trend, end, *first_lost),
            retries,
            now.failures + (kept == 0),
            jnp.where(done == 0, solutions.n_steps[0], 0),
            now.exact | turns,
        )


def on_working_set(
    problem: Problem, plan: Plan, far_end: FarEnd, stopping: Stopping, trend: Trend, lams: Array
) -> tuple[Trend, Solution]:
    """Solve at falling lams. While the columns in use outgrow the slots, FISTA takes them all."""
    padded = jnp.pad(lams, (0, plan.stretch), mode="edge")
    answered = padded <= far_end.reach
    goals = jnp.where(answered, jnp.min(jnp.where(answered, trend.lam, padded)), padded)
    course = _Course(problem, plan, far_end, stopping, padded, goals)

    zero, null = jnp.int32(0), problem.null
    unknown = Certificate(null.loss, null.loss, null.loss, problem.model.gauge(null).unbounded)
    like = Solution.at(null, unknown, zero)
    end = course.levels(zero, trend, zero)[-1]
    first = _Progress(
        jax.tree.map(lambda x: jnp.zeros((len(padded), *x.shape), x.dtype), like),
        zero,
        trend,
        Block.empty(problem.model.design, plan.slots, plan.block_gram),
        _priority(problem, trend, end, trend.point, end),
        retries=zero,
        failures=zero,
        n_steps=zero,
        exact=jnp.array(plan.method == "homotopy"),
    )
    last = lax.while_loop(lambda now: now.finished < len(lams), course.advance, first)
    return last.trend, jax.tree.map(lambda x: x[: len(lams)], last.solutions)


def _solve_block(
    problem: Problem,
    plan: Plan,
    block: Block,
    trend: Trend,
    lams: Array,
    stopping: Stopping,
    exact: Array,
) -> tuple[Point, Array]:
    """The points in the block's slots at these lams, and the step counts."""
    term = problem.term.restrict(block.columns, plan.p)
    trend = trend._replace(point=trend.point.on(block), earlier=trend.earlier.on(block))

    def by_homotopy() -> tuple[Point, Array]:
        assert block.gram is not None
        null, start = problem.null.on(block), trend[:2]
        coef, n_steps = walk_responses(
            block.gram, plan.n, term, null, *start, lams, stopping.max_steps
        )
        return Point(coef, coef, lams), n_steps

    def by_fista() -> tuple[Point, Array]:
        model = problem.model.on_block(block, plan.sizes)
        own = stopping._replace(tol=0.9 * stopping.tol)
        return descend(model, term, own, trend, lams, keep=lambda end: (end.point, end.n_steps))[1]

    if plan.method == "hybrid":
        return lax.cond(exact, by_homotopy, by_fista)
    return by_fista() if plan.is_iterative else by_homotopy()


def _by_column(values: Array) -> Array:
    """The largest over the responses."""
    return values if values.ndim == 1 else jnp.max(values, axis=0)


def _entry_levels(problem: Problem, point: Point) -> Array:
    """The lam at which each column would enter, were it at 0."""
    term, noise = problem.term, problem.model.gauge(point).noise
    pull = term.net_pull(jnp.zeros_like(point.coef), soft_threshold(point.pull, noise), 0.0)
    return _by_column(term.entry_levels(pull))


def _priority(problem: Problem, trend: Trend, end: Array, attempt: Point, lam: Array) -> Array:
    """Columns in use come first, then those that the latest attempt used, missed or nearly did."""
    expected = divide(_entry_levels(problem, trend.guess(end)), end)
    urge = divide(_entry_levels(problem, attempt), lam)
    tie = epsilon(urge) ** 0.7
    urge = jnp.where(urge > 1 + tie, _MISSED * urge, jnp.maximum(urge, expected))
    needed = _by_column((trend.point.coef != 0) | (trend.earlier.coef != 0))
    needed |= jnp.isinf(expected) & (end > 0)
    needed = needed if problem.term.free is None else needed | problem.term.free
    # A column that stays exactly on its limit is a copy of some in use, and would add nothing.
    urge = jnp.where(jnp.abs(urge - 1) <= tie, 0.5, urge)
    hope = jnp.where(_by_column(attempt.coef != 0), _TRIED, jnp.minimum(urge, _TRIED / 2))
    return jnp.where(needed, _NEEDED, hope)
