"""FISTA down a path, each lam started where the two before it point."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon, pick
from jstructreg.solvers.model import LossModel, Point
from jstructreg.solvers.refine import Round, Start, Stopping, refine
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
    model: LossModel,
    term: Term,
    stopping: Stopping,
    trend: Trend,
    lams: Array,
    window: int = 1,
    improve: Callable[[Array, Start], Start] = lambda _, start: start,
    keep: Callable[[Round], Any] = lambda end: end.solution,
) -> tuple[Trend, Any]:
    """Solve at falling lams, ``window`` of them at a time.

    One at a time takes about a fifth of the steps of ten, since the starts are closer. Several
    make their products with the Hessian one matrix product, which pays on large dense problems.

    A penalty that is not convex starts each fit from that of its majorant at 0, the Lasso. The
    path goes on from the Lasso's too, so that no fit depends on the lams before it.
    """
    convex = term.majorised(jnp.zeros_like(trend.point.coef), lams[0])

    def solve(trend: Trend, control: Any, lam: Array) -> tuple[Point, Any, Any]:
        trusted = lam >= trend.lam * (1 - 8 * epsilon(lam))
        start = Start(trend.guess(lam), trend.lam, trusted, control, jnp.int32(0))
        end = refine(model, convex, stopping, lam, improve(lam, start))
        if term.penalty.convex:
            return end.point, end.control, keep(end)
        onward = Start(end.point, lam, jnp.array(True), end.control, end.n_steps)
        return end.point, end.control, keep(refine(model, term, stopping, lam, onward))

    def advance(state: tuple[Trend, Any], lams: Array) -> tuple[tuple[Trend, Any], Any]:
        trend, control = state
        if window == 1:
            point, control, kept = solve(trend, control, lams[0])
            return (trend.extend(lams[0], point), control), jax.tree.map(lambda x: x[None], kept)
        points, controls, kept = jax.vmap(partial(solve, trend, control))(lams)
        for i in (max(window - 4, 0), window - 1):
            trend = trend.extend(lams[i], pick(points, i))
        return (trend, pick(controls, window - 1)), kept

    padded = jnp.pad(lams, (0, -len(lams) % window), mode="edge").reshape(-1, window)
    (trend, _), kept = lax.scan(advance, (trend, model.begin(trend.point)), padded)
    return trend, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(lams)], kept)
