"""Every knot of the Lasso's path, and the fits between them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import epsilon, with_entry
from jstructreg.solvers import homotopy
from jstructreg.solvers.least_squares import infer_loss
from jstructreg.solvers.model import Point
from jstructreg.solvers.problem import Problem


class Knots(NamedTuple):
    """Falling lams with their points. Entries past ``found`` repeat the last."""

    lams: Array
    points: Point
    found: Array

    def at(self, lam: Array) -> Point:
        """The coefficients and the pull are linear between knots, and the loss is quadratic."""
        above = jnp.clip(jnp.sum(self.lams >= lam) - 1, 0, self.found - 1)
        below = jnp.minimum(above + 1, self.found - 1)
        width = self.lams[above] - self.lams[below]
        share = jnp.clip((self.lams[above] - lam) / jnp.where(width > 0, width, jnp.inf), 0, 1)
        start, end = (jax.tree.map(lambda x, i=i: x[i], self.points) for i in (above, below))
        coef, pull = (a + share * (b - a) for a, b in zip(start[:2], end[:2], strict=True))
        return infer_loss(start, coef, pull)


class _Trail(NamedTuple):
    walk: homotopy.Walk
    lams: Array
    moves: Array
    found: Array
    taken: Array


def find_knots(problem: Problem, max_knots: int) -> Knots:
    """Walk from ``lambda_max`` to 0, or until ``max_knots`` are found. Ties share one knot."""
    model, term, _, null, top = problem
    design = model.design
    stairs = homotopy.Staircase.of(term, null.coef, top, null)

    def unfinished(trail: _Trail) -> Array:
        steps_left = trail.taken < homotopy.step_limit(trail.walk) + max_knots
        return (trail.walk.lam > 0) & (trail.found < max_knots) & steps_left

    def step(trail: _Trail) -> _Trail:
        knot = homotopy.next_knot(stairs, trail.walk)
        sweep = trail.walk.tableau.plan(knot.column, design.gram_row(knot.column))
        walk = homotopy.cross(stairs, trail.walk, knot, sweep)
        is_knot = jnp.any(walk.piece != trail.walk.piece) | (knot.lam == 0)
        is_new = is_knot & (knot.lam < trail.lams[trail.found - 1] * (1 - 8 * epsilon(top)))
        # Read from the side on which its coordinate is held, so that a zero is exact.
        released = homotopy.moving(walk.piece[knot.column]) | (knot.lam == 0)
        before, after = (homotopy.coef_at(stairs, side, knot.lam) for side in (trail.walk, walk))
        return _Trail(
            walk,
            with_entry(trail.lams, trail.found, knot.lam),
            with_entry(trail.moves, trail.found, jnp.where(released, before, after)),
            trail.found + is_new,
            trail.taken + 1,
        )

    moves = jnp.zeros((max_knots, design.shape[1]), top.dtype)
    walk = homotopy.begin(stairs, design.shape[0])
    start = _Trail(walk, jnp.full(max_knots, top), moves, jnp.int32(1), jnp.int32(0))
    end = lax.while_loop(unfinished, step, start)
    kept = jnp.minimum(jnp.arange(max_knots), end.found - 1)
    coef = term.clip(stairs.arrive(term, null.coef, end.moves[kept]))
    return Knots(end.lams[kept], model.evaluate_all(coef), end.found)
