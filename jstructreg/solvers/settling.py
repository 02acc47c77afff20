"""Newton's method without a penalty, on a subspace, whose quadratics conjugate gradients solve."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import epsilon
from jstructreg.solvers.model import Point
from jstructreg.solvers.newton import Habits, Local, newton_step
from jstructreg.solvers.smooth import Smooth
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import (
    FREE_ROUNDING,
    conjugate_gradients,
    free_pull,
    largest_free_pull,
)

MAX_STEPS = 200
PATIENCE = 5
MAX_LEAP = 5.0
"""A longer step could land so far out on a falling loss that no slope is left to see."""


class _Settling(NamedTuple):
    point: Point
    habits: Habits
    error: Array
    least: Array
    moving: Array
    """Whether the last step did enough to be worth another, however small the pull."""
    stalls: Array
    n_steps: Array


def settle(
    model: Smooth, term: Term, point: Point, habits: Habits, anchor: Array | None = None
) -> Point:
    """Minimise to rounding along the unpenalised directions, and the active ones of ``anchor``.

    Near a minimum the steps vanish with the gains. If eta still moves by about 1 a step when the
    gains have gone, the loss is falling like an exponential, and has no minimum.
    """
    if term.free is None and anchor is None:
        return point
    # One size of working set is enough for the few unpenalised columns.
    model = model._replace(sizes=model.sizes[-1:])

    def advance(now: _Settling) -> _Settling:
        last = now.point

        def minimise(local: Local) -> tuple[Array, None]:
            own = None if anchor is None else local.extra / jnp.where(local.unit > 0, local.unit, 1)
            along = local.term.directions(own)
            pull = free_pull(local.term, along, local.coef, local.pull)
            floor = (
                epsilon(pull)
                * model.size(model.per_share(last.rows.residual))
                * model.scales.step**0.5
            )
            allowed = jnp.maximum(1e-3 * jnp.max(jnp.abs(pull)), floor)
            found = conjugate_gradients(
                local.hessian, local.term, along, local.coef, local.pull, lambda _: allowed
            )
            return found.coef, None

        used = last.coef != 0 if anchor is None else (last.coef != 0) | (anchor != 0)
        point, habits, _, _, stride = newton_step(
            model, term, last, now.habits._replace(stale=now.habits.stale | (now.n_steps > 1)),
            term.columns_with(used),
            error=now.error, minimise=minimise, charge=lambda _: 0.0, extra=anchor,
            max_leap=MAX_LEAP if model.may_escape else None,
        )  # fmt: skip
        eps, error = epsilon(stride), largest_free_pull(term, along, point)
        likely = point.rows.loss_noise / len(model.design.share) ** 0.5  # the rows' errors cancel
        moving = last.loss - point.loss > likely + 4 * eps * jnp.abs(point.loss)
        if model.may_escape:
            spent = (
                ~moving
                | (point.loss < eps**0.75 * model.scales.loss)
                | (now.n_steps == MAX_STEPS - 1)
            )
            point = point._replace(rows=point.rows._replace(drift=jnp.where(spent, stride, 0)))
        stalls = jnp.where(moving | (error < now.least / 2), 0, now.stalls + 1)
        least = jnp.minimum(now.least, error)
        return _Settling(point, habits, error, least, moving, stalls, now.n_steps + 1)

    def unsettled(now: _Settling) -> Array:
        going = (now.stalls < PATIENCE) & (now.n_steps < MAX_STEPS) & ~has_escaped(now.point)
        return (now.moving | (now.error > FREE_ROUNDING / 4 * now.point.rows.noise)) & going

    along, zero = term.directions(anchor), jnp.int32(0)
    error = largest_free_pull(term, along, point)
    first = _Settling(point, habits, error, error, jnp.array(False), zero, zero)
    return lax.while_loop(unsettled, advance, first).point


def has_escaped(point: Point) -> Array:
    return point.rows.drift > 0.5
