"""Exact minimisation over the unpenalised columns, which makes the residual dual feasible."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.solvers.certificate import FREE_ROUNDING
from jstructreg.solvers.least_squares import Point, Quadratic, infer_loss, rounding
from jstructreg.solvers.term import Term


class _Search(NamedTuple):
    coef: Array
    pull: Array
    direction: Array
    previous: Array
    """The last squared residual; ``inf`` restarts the search."""
    movable: Array
    n_steps: Array


def settle(model: Quadratic, term: Term, point: Point) -> Point:
    """Conjugate gradients on the free columns, restarted whenever a bound catches or lets go."""
    free = term.free
    if free is None:
        return point

    def movable(coef: Array, pull: Array) -> Array:
        return free & ~term.blocked(coef, pull)

    def unsettled(now: _Search) -> Array:
        worst = jnp.max(jnp.where(movable(now.coef, now.pull), jnp.abs(now.pull), 0))
        allowed = FREE_ROUNDING / 4 * rounding(model.origin, now.coef)
        return (worst > allowed) & (now.n_steps < 100 + 20 * jnp.sum(free))

    def search(now: _Search) -> _Search:
        moving = movable(now.coef, now.pull)
        residual = jnp.where(moving, now.pull, 0)
        size = jnp.sum(residual**2)
        direction = residual + size / now.previous * now.direction
        stale = jnp.any(moving != now.movable) | jnp.any(moving & term.blocked(now.coef, direction))
        direction = jnp.where(stale, residual, direction)
        bent = model.hessian(direction)
        step = jnp.sum(residual * direction) / jnp.sum(direction * bent)
        coef = now.coef + step * direction
        if term.bounds is not None:
            wall = jnp.where(direction > 0, term.bounds[1], term.bounds[0])
            room = jnp.where(direction == 0, jnp.inf, (wall - now.coef) / direction)
            size = jnp.where(jnp.min(room) < step, jnp.inf, size)
            step = jnp.minimum(step, jnp.min(room))
            coef = jnp.where(room <= step, wall, now.coef + step * direction)
        return _Search(coef, now.pull - step * bent, direction, size, moving, now.n_steps + 1)

    never = jnp.full_like(point.loss, jnp.inf)
    start = _Search(
        *point[:2], jnp.zeros_like(point.coef), never, movable(*point[:2]), jnp.int32(0)
    )
    end = lax.while_loop(unsettled, search, start)
    return infer_loss(point, end.coef, end.pull)
