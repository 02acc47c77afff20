"""Newton's method, which reduces a smooth loss to quadratics.

The curvature is damped by the optimality error over a radius. That keeps a step near the radius
where the loss is straight, and vanishes fast enough to leave Newton's rate as it is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, epsilon, rarely
from jstructreg.design.products import indices_of
from jstructreg.losses.risk import by_row
from jstructreg.solvers.intercept import intercept_solver
from jstructreg.solvers.line_search import search_line
from jstructreg.solvers.model import Point, Product
from jstructreg.solvers.smooth import Smooth
from jstructreg.solvers.term import Term

SUFFICIENT = 0.2
"""A step must gain this share of what its slope promises; under a concave penalty, anything."""


class Habits(NamedTuple):
    """What one step teaches the next."""

    radius: Array
    squares: Array
    """The columns' squared lengths under the rows' curvature, relative to its mean."""
    stale: Array
    """Whether to measure those again. That costs a step of FISTA, so it waits until many are."""


class Local(NamedTuple):
    """The quadratic of one step, on its own columns and scale."""

    term: Term
    coef: Array
    pull: Array
    hessian: Product
    """In the precision of its argument."""
    unit: Array
    """The solver's coefficients are this many times these."""
    error: Array
    extra: Any


class Step(NamedTuple):
    point: Point
    habits: Habits
    length: Array
    """The share of the whole step that was taken."""
    report: Any
    stride: Array
    """The whole step's typical move of eta, among the rows that resist it."""


def newton_step(
    model: Smooth,
    term: Term,
    point: Point,
    habits: Habits,
    wanted: Array,
    *,
    error: Array,
    minimise: Callable[[Local], tuple[Array, Any]],
    charge: Callable[[Array], Array | float],
    extra: Any,
    max_leap: float | None = None,
) -> Step:
    """One step on the ``wanted`` columns, from a point whose optimality ``error`` is known.

    ``minimise`` solves the quadratic, and gets its own columns of ``extra``. ``charge`` is the
    penalty. The point may be an extrapolation, whose residual is not quite that of its eta.
    ``max_leap`` caps the move of eta that any row which still pulls may feel.
    """
    vectors, share, eta = model.design.vectors, model.design.share, model.eta(point.rows)
    residual, curvature = model.risk.residual(eta), model.risk.curvature(eta)
    error += model.size(model.per_share(residual - point.rows.residual))
    damping = jnp.maximum(error / habits.radius, epsilon(eta) ** 2 / model.scales.step)
    shift_for = intercept_solver(curvature.shift, damping) if model.intercept else jnp.zeros_like

    def bend(move: Array) -> Array:
        return curvature.times(move) + damping * by_row(share, eta) * move

    def after_intercept(residual: Array) -> Array:
        """What is left of a residual once the intercept has answered it."""
        if not model.intercept:
            return residual
        return residual - bend(jnp.broadcast_to(shift_for(jnp.sum(residual, axis=0)), eta.shape))

    weight = curvature.diagonal + damping * share
    mean = jnp.sum(weight)
    squares = rarely(
        habits.stale,
        lambda _: vectors.squared_lengths(weight / mean, model.intercept),
        habits.squares,
    )
    unit, balanced = term.balanced(jnp.sqrt(mean * jnp.where(squares > 1e-12, squares, 1)))
    news = (after_intercept(residual) - point.rows.residual).astype("float32")

    def solve(vectors: Any, term: Term, coef: Array, pull: Array, unit: Array, extra: Any) -> Any:
        def hessian(change: Array) -> Array:
            own = unit.astype(change.dtype)
            move = vectors.times(own * change).astype(eta.dtype)
            return own * vectors.correlate(after_intercept(bend(move)).astype(change.dtype))

        pull = unit * (pull + vectors.correlate(news))
        return minimise(Local(term, coef, pull, hessian, unit, error, extra))

    columns = point.coef / unit, point.pull, jnp.broadcast_to(unit, wanted.shape), extra
    found, report = _on_working_set(solve, model, balanced, wanted, columns)
    coef = term.restored(balanced, unit, found)
    fitted = vectors.times(coef, sparse=bool(model.sizes))
    shift = shift_for(jnp.sum(residual - bend(fitted - point.rows.fitted), axis=0))

    goal = point.rows._replace(fitted=fitted, intercept=point.rows.intercept + shift)
    blur = model.blur(point.coef, point.rows, curvature.diagonal, squares)
    feasible = jnp.all(term.clip(point.coef) == point.coef)
    start = point._replace(
        loss=jnp.where(feasible, model.risk.mean(eta), jnp.inf),
        rows=point.rows._replace(residual=residual, blur=blur),
    )
    move = model.eta(goal) - eta
    bent = curvature.times(move)
    stride = divide(jnp.sum(jnp.abs(bent) * move**2), jnp.sum(jnp.abs(bent * move)))
    longest = jnp.ones_like(stride)
    if max_leap is not None:
        pulling = jnp.abs(model.per_share(residual)) > 1e-3 * model.size(model.per_share(residual))
        leaps = jnp.where(pulling, divide(jnp.abs(bent), by_row(curvature.diagonal, bent)), 0)
        longest = jnp.fmin(1, max_leap / jnp.max(leaps))
    end = search_line(model, start, coef, goal, charge, SUFFICIENT * term.penalty.convex, longest)

    radius, distance = habits.radius, model.size(model.eta(end.rows) - eta)
    grown = jnp.where(4 * distance > radius, 4 * radius, radius)
    shrunk = jnp.maximum(2 * jnp.minimum(distance, end.length * radius), 1e-3 * radius)
    habits = Habits(jnp.where(end.length == 1, grown, shrunk), squares, jnp.array(False))
    return Step(model.point(end.coef, end.rows, end.loss), habits, end.length, report, stride)


def _on_working_set(
    solve: Callable[..., Any], model: Smooth, term: Term, wanted: Array, arrays: tuple
) -> tuple[Array, Any]:
    """Solve on the wanted columns, in the least of the model's sizes that holds them, or on all."""
    vectors, p = model.design.vectors, len(wanted)
    if not model.sizes:
        return solve(vectors, term, *arrays)
    places, count = indices_of(wanted)

    def on_few(size: int) -> tuple[Array, Any]:
        columns, used = places[:size], jnp.arange(size) < count
        own = jax.tree.map(
            lambda x: jnp.where(used, jnp.take(x, columns, -1, mode="clip"), 0), arrays
        )
        columns = jnp.where(used, columns, p)
        found, report = solve(vectors.take(places, count, size), term.restrict(columns, p), *own)
        return jnp.zeros_like(arrays[0]).at[..., columns].set(found, mode="drop"), report

    rung = sum((count > size).astype("int32") for size in model.sizes)
    branches = (partial(on_few, size) for size in model.sizes)
    return lax.switch(rung, [*branches, lambda: solve(vectors, term, *arrays)])
