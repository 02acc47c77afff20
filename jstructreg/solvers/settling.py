"""Newton's method without a penalty, on a subspace, whose quadratics conjugate gradients solve."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import epsilon
from jstructreg.solvers.model import Point
from jstructreg.solvers.newton import Habits, Local, newton_step
from jstructreg.solvers.smooth import Smooth
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import FREE_ROUNDING, conjugate_gradients, largest_free_pull

MAX_STEPS = 200
PATIENCE = 5


class _Settling(NamedTuple):
    point: Point
    habits: Habits
    error: Array
    least: Array
    stalls: Array
    n_steps: Array


def settle(
    model: Smooth, term: Term, point: Point, habits: Habits, anchor: Array | None = None
) -> Point:
    """Minimise to rounding along the unpenalised directions, and the active ones of ``anchor``.

    Near a minimum the steps vanish with the pull. If eta still moves by about 1 a step when the
    pull has gone, the loss is falling like an exponential, and has no minimum.
    """
    if term.free is None and anchor is None:
        return point
    # One size of working set is enough for the few unpenalised columns.
    model = model._replace(sizes=model.sizes[-1:])

    def advance(now: _Settling) -> _Settling:
        last, noise = now.point, now.point.rows.noise

        def minimise(local: Local) -> tuple[Array, None]:
            own = None if anchor is None else local.extra / jnp.where(local.unit > 0, local.unit, 1)
            allowed = jnp.maximum(1e-3 * local.error, noise / 2) * local.term.finest(local.unit)
            found = conjugate_gradients(
                local.hessian, local.term, local.term.directions(own), local.coef, local.pull,
                lambda _: allowed,
            )  # fmt: skip
            return found.coef, None

        used = last.coef != 0 if anchor is None else (last.coef != 0) | (anchor != 0)
        point, habits, _, _ = newton_step(
            model, term, last, now.habits._replace(stale=now.habits.stale | (now.n_steps > 1)),
            term.columns_with(used),
            error=now.error, minimise=minimise, charge=lambda _: 0.0, extra=anchor,
        )  # fmt: skip
        if model.may_escape:
            faint = jnp.maximum(epsilon(noise) ** 0.75 * model.scales.residual, 32 * noise)
            move = (model.eta(point.rows) - model.eta(last.rows)).T * (model.design.share > 0)
            drift = jnp.where(now.error <= faint, jnp.max(jnp.abs(move)), 0)
            point = point._replace(rows=point.rows._replace(drift=drift))
        error = largest_free_pull(term, along, point)
        gained = (error < now.least / 2) | (point.loss < last.loss - point.rows.loss_noise)
        stalls = jnp.where(gained, 0, now.stalls + 1)
        return _Settling(
            point, habits, error, jnp.minimum(now.least, error), stalls, now.n_steps + 1
        )

    def unsettled(now: _Settling) -> Array:
        going = (now.stalls < PATIENCE) & (now.n_steps < MAX_STEPS) & ~has_escaped(now.point)
        return (now.error > FREE_ROUNDING / 4 * now.point.rows.noise) & going

    along, zero = term.directions(anchor), jnp.int32(0)
    error = largest_free_pull(term, along, point)
    return lax.while_loop(
        unsettled, advance, _Settling(point, habits, error, error, zero, zero)
    ).point


def has_escaped(point: Point) -> Array:
    return point.rows.drift > 0.5
