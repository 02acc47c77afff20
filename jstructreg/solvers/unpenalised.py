"""Exact minimisation of a quadratic along directions that the penalty is not charged for."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.solvers.model import Point, Product
from jstructreg.solvers.term import Directions, Term

FREE_ROUNDING = 16
"""An unpenalised direction counts as solved within this many roundings."""


class Search(NamedTuple):
    coef: Array
    pull: Array
    direction: Array
    previous: Array
    """The last squared residual; ``inf`` restarts the search."""
    held: Array
    n_steps: Array


def free_pull(term: Term, along: Directions, coef: Array, pull: Array) -> Array:
    """The part of the pull that the coefficients can follow."""
    return jnp.where(term.blocked(coef, pull), 0, along.project(pull))


def largest_free_pull(term: Term, along: Directions, point: Point) -> Array:
    unit, balanced = term.balanced()
    return jnp.max(jnp.abs(free_pull(balanced, along, point.coef / unit, point.pull * unit)))


def conjugate_gradients(
    hessian: Product, term: Term, along: Directions, coef: Array, pull: Array, allowed: Product
) -> Search:
    """Until the pull is within what is ``allowed`` at the coefficients, for a balanced term.

    The search restarts whenever a bound catches or lets go.
    """
    most = 100 + 20 * along.dimension()

    def unsettled(now: Search) -> Array:
        residual = free_pull(term, along, now.coef, now.pull)
        return jnp.any(jnp.abs(residual) > allowed(now.coef)) & (now.n_steps < most)

    def search(now: Search) -> Search:
        held, residual = term.blocked(now.coef, now.pull), free_pull(term, along, *now[:2])
        size = jnp.sum(residual**2)
        direction = residual + size / now.previous * now.direction
        if term.bounds is not None:
            stopped = (direction != 0) & term.blocked(now.coef, direction)
            stale = jnp.any(stopped | along.project(held != now.held))
            direction = jnp.where(stale, residual, direction)
        bent = hessian(direction)
        curvature = jnp.sum(direction * bent)
        step = jnp.where(curvature > 0, jnp.sum(residual * direction) / curvature, 0)
        coef = now.coef + step * direction
        if term.bounds is not None:
            wall = jnp.where(direction > 0, term.bounds[1], term.bounds[0])
            room = jnp.where(direction == 0, jnp.inf, (wall - now.coef) / direction)
            size = jnp.where(jnp.min(room) < step, jnp.inf, size)
            step = jnp.minimum(step, jnp.min(room))
            coef = jnp.where(room <= step, wall, now.coef + step * direction)
        n_steps = jnp.where(curvature > 0, now.n_steps + 1, most)
        return Search(coef, now.pull - step * bent, direction, size, held, n_steps)

    never = jnp.array(jnp.inf, coef.dtype)
    start = Search(coef, pull, jnp.zeros_like(coef), never, term.blocked(coef, pull), jnp.int32(0))
    return lax.while_loop(unsettled, search, start)
