"""FISTA down a path, each lam started where the two before it point."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon, pick
from jstructreg.solvers.model import Model, Point
from jstructreg.solvers.refine import Solution, Start, Stopping, refine
from jstructreg.solvers.term import Term

MAX_REACH = 16
"""Extrapolation magnifies the errors of its two points, so it goes at most this many spans."""


class Trend(NamedTuple):
    """The path's last two points."""

    lam: Array
    point: Point
    earlier_lam: Array
    earlier: Point

    @classmethod
    def at_rest(cls, lam: Array, point: Point) -> "Trend":
        return cls(lam, point, lam, point)

    def guess(self, lam: Array) -> Point:
        """The pull is linear in the coefficients, so it is exact; the loss is not."""
        reach = (self.lam - lam) / (self.earlier_lam - self.lam)
        reach = jnp.where(jnp.isfinite(reach), jnp.clip(reach, 0, MAX_REACH), 0)
        return jax.tree.map(lambda new, old: new + reach * (new - old), self.point, self.earlier)

    def extend(self, lam: Array, point: Point) -> "Trend":
        return choose(lam < self.lam, Trend(lam, point, *self[:2]), self._replace(point=point))


def descend(
    model: Model,
    term: Term,
    stopping: Stopping,
    trend: Trend,
    lams: Array,
    window: int = 1,
    improve: Callable[[Array, Start], Start] = lambda _, start: start,
) -> tuple[Trend, Solution]:
    """Solve at falling lams, ``window`` of them at a time.

    One at a time takes about a fifth of the steps of ten, since the starts are closer. Several
    make their products with the Hessian one matrix product, which pays on large dense problems.
    """

    def solve(trend: Trend, step_size: Array, lam: Array) -> tuple[Point, Array, Solution]:
        trusted = lam >= trend.lam * (1 - 8 * epsilon(lam))
        start = Start(trend.guess(lam), trend.lam, trusted, step_size, jnp.int32(0))
        start = improve(lam, start)
        if term.penalty.convex:
            end = refine(model, term, stopping, lam, start)
            return end.point, end.control.step_size, end.solution
        return _reweighted(model, term, stopping, lam, start)

    def advance(state: tuple[Trend, Array], lams: Array) -> tuple[tuple[Trend, Array], Solution]:
        trend, step_size = state
        if window == 1:
            point, step_size, solution = solve(trend, step_size, lams[0])
            return (trend.extend(lams[0], point), step_size), jax.tree.map(
                lambda x: x[None], solution
            )
        points, step_sizes, solutions = jax.vmap(partial(solve, trend, step_size))(lams)
        for i in (max(window - 4, 0), window - 1):
            trend = trend.extend(lams[i], pick(points, i))
        return (trend, step_sizes[-1]), solutions

    padded = jnp.pad(lams, (0, -len(lams) % window), mode="edge").reshape(-1, window)
    (trend, _), solutions = lax.scan(advance, (trend, jnp.float32(1)), padded)
    return trend, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(lams)], solutions)


def _reweighted(
    model: Model, term: Term, stopping: Stopping, lam: Array, start: Start
) -> tuple[Point, Array, Solution]:
    """Solve the majorant at 0, which is the Lasso, and reweight from there.

    The path goes on from the Lasso's point, so a fit does not depend on the lams before it.
    """
    lasso = refine(
        model, term.majorised(jnp.zeros_like(start.point.coef), lam), stopping, lam, start
    )
    step_size = lasso.control.step_size
    onward = Start(lasso.point, lam, jnp.array(True), step_size, lasso.n_steps)
    return lasso.point, step_size, refine(model, term, stopping, lam, onward).solution
