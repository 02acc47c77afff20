"""How much of a Newton step to take."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import epsilon
from jstructreg.solvers.model import Point
from jstructreg.solvers.smooth import RowState, Smooth

MAX_HALVINGS = 30


class Trial(NamedTuple):
    length: Array
    coef: Array
    rows: RowState
    loss: Array
    sound: Array


def search_line(
    model: Smooth,
    start: Point,
    coef: Array,
    goal: RowState,
    charge: Callable[[Array], Array | float],
    share: float,
    longest: Array,
) -> Trial:
    """Halve the step until it gains this share of what its slope promised, rounding aside.

    If that never happens, the start is given back with its best intercept. From a start outside
    the objective's domain, as an extrapolation may be, the whole step is taken.
    """
    before, rows = start.loss + charge(start.coef), start.rows
    gain = jnp.sum(rows.residual * (model.eta(goal) - model.eta(rows)))
    slope = jnp.minimum(start.loss - gain + charge(coef) - before, 0)
    fine = jnp.abs(rows.loss_noise) + 8 * epsilon(coef) * charge(start.coef)
    noise = fine + 8 * epsilon(coef) * jnp.abs(start.loss)

    def attempt(last: Trial) -> Trial:
        length = jnp.where(last.length > 0.5**MAX_HALVINGS, last.length / 2, 0)
        own, fitted, intercept = (
            jnp.where(length > 0, new + (1 - length) * (old - new), old)
            for new, old in (
                (coef, start.coef),
                (goal.fitted, rows.fitted),
                (goal.intercept, rows.intercept),
            )
        )
        near = model.rows(fitted, rows._replace(intercept=intercept))
        loss = model.risk.mean(model.eta(near))
        rise = loss + charge(own) - before - share * length * slope
        # Where the loss is too large to show the change, the slopes at both ends still do.
        fall = jnp.sum((rows.residual + near.residual) * (model.eta(near) - model.eta(rows))) / 2
        guess = charge(own) - charge(start.coef) - fall
        sound = (rise <= -noise) | ((rise <= noise) & (guess <= fine))
        return Trial(length, own, near, loss, sound | (length == 0) | (before == jnp.inf))

    first = Trial(2 * longest, start.coef, rows, start.loss, jnp.array(False))
    return lax.while_loop(lambda now: ~now.sound, attempt, first)
