"""FISTA on a quadratic plus a penalty.

Beck and Teboulle's method takes a proximal step from a point ahead of the last. Here the loss is
quadratic, so the curvature along the last two moves comes free, and replaces their constants:

- The step size follows the curvature. A global Lipschitz constant is far too cautious.
- The point ahead minimises the objective's model over the plane of the two moves. That takes
  about two thirds of the steps of the best fixed rule for the inertia.
- A step that cannot be shown to descend is undone, and the inertia restarts.

A penalty that is not convex is reweighted at each step: its majorant there stands in for it.

All but the prox works in float32, on the move away from the start. Its rounding error shrinks with
that move, so a second call from the first one's end reaches the full precision of the data.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, reduce_together
from jstructreg.solvers.model import Product
from jstructreg.solvers.term import Term

NOISE = 3e-7
"""Float32's error in one coordinate, for each unit of distance from the start."""


class Move(NamedTuple):
    """A change in the coefficients, and its product with the Hessian."""

    change: Array
    bend: Array


class Iterate(NamedTuple):
    candidate: Array
    """The coefficients that the last step gave, with their exact zeros."""
    best: Move
    ahead: Move
    """The extrapolated point that the next step starts from."""
    step_size: Array
    max_inertia: Array
    """0 after a restart, when ``ahead`` is ``best``; it grows with each success."""
    distance: Array
    n_steps: Array
    solved: Array


class Outcome(NamedTuple):
    coef: Array
    step_size: Array
    n_steps: Array
    solved: Array


def fista(
    hessian: Product,
    term: Term,
    lam: Array,
    start: Array,
    pull: Array,
    null_loss: Array,
    step_size: Array,
    target: Array,
    budget: Array,
    safe_step: float,
) -> Outcome:
    """Minimise until no coordinate of the objective's subgradient is above its ``target``.

    The term is balanced, ``hessian`` works in float32, and a step of ``safe_step`` always descends.
    """
    # Moves are measured in a unit that keeps their squares within the range of float32.
    unit = jnp.where(null_loss > 0, 1e-6 * jnp.sqrt(null_loss), 1)

    def narrow(values: Array) -> Array:
        return (values * (1 / unit)).astype("float32")

    def widen(values: Array) -> Array:
        return unit * values.astype(unit.dtype)

    def advance(now: Iterate) -> Iterate:
        t, step = now.step_size, now.step_size.astype(unit.dtype)
        point = start + step * pull + widen(now.ahead.change - t * now.ahead.bend)
        majorised = term.majorised(start + widen(now.ahead.change), lam)
        candidate = majorised.prox(point, step, lam)
        change = narrow(candidate - start)
        new = Move(change, hessian(change))

        # s is the proximal step, m the move since the best point, and H the Hessian.
        # Minus a subgradient of the objective at the new point is s / t - H s.
        (s, Hs), (m, Hm) = (map(jnp.subtract, new, old) for old in (now.ahead, now.best))
        beyond = jnp.abs(s - t * Hs) - t * narrow_target - NOISE * now.distance * (t + 0.1)
        ss, sm, sHs, sHm, mHm, shortfall, travel = reduce_together(
            [s * s, s * m, s * Hs, m * Hs, m * Hm, beyond + jnp.abs(beyond), change * change]
        )
        slope_s, slope_m = ss / t - sHs, sm / t - sHm
        solved, cautious = shortfall == 0, (t * sHs <= ss) | (t <= safe_step)
        accept = solved | jnp.where(now.max_inertia == 0, cautious, slope_m + mHm / 2 >= 0)

        max_inertia = jnp.maximum(1.5 * now.max_inertia, 1.5)
        overlap = sHm / sHs
        across = mHm - overlap * sHm
        inertia = jnp.clip((slope_m - overlap * slope_s) / across, 0, max_inertia)
        inertia = jnp.where(across > 1e-4 * mHm, inertia, 0)
        # Beyond 1, this would magnify the rounding error that Hs carries from step to step.
        stretch = jnp.where(sHs > 0, jnp.clip(slope_s / sHs - inertia * overlap, -1, 1), 0)
        ahead = Move(change + stretch * s + inertia * m, new.bend + stretch * Hs + inertia * Hm)
        return Iterate(
            candidate,
            *choose(accept, (new, ahead), (now.best, now.best)),
            jnp.where(cautious, jnp.minimum(1.1 * t, 4), jnp.fmax(0.8 * ss / sHs, safe_step)),
            jnp.where(accept, jnp.minimum(max_inertia, 100), 0),
            jnp.sqrt(travel),
            now.n_steps + 1,
            solved,
        )

    narrow_target = narrow(target)
    zero, still = jnp.float32(0), Move(*[jnp.zeros(start.shape, "float32")] * 2)
    step_size = jnp.maximum(step_size, 0.05)
    first = Iterate(start, still, still, step_size, zero, zero, jnp.int32(0), jnp.array(False))
    end = lax.while_loop(lambda now: ~now.solved & (now.n_steps < budget), advance, first)
    best = start + widen(end.best.change)
    best = jnp.where(jnp.abs(best) < NOISE * jnp.abs(start), 0, best)
    coef = jnp.where(end.max_inertia > 0, end.candidate, best)
    return Outcome(coef, end.step_size, end.n_steps, end.solved)
