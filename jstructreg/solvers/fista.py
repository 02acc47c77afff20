"""FISTA on a quadratic plus a penalty.

Beck and Teboulle's method takes a proximal step from a point ahead of the last. Here the loss is
quadratic, so the curvature along the last two moves comes free, and replaces their constants:

- The step size follows the curvature. A global Lipschitz constant is far too cautious.
- The point ahead minimises the objective's model over the plane of the two moves. That takes
  about two thirds of the steps of the best fixed rule for the inertia.
- A step that cannot be shown to descend is undone, and the inertia restarts.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, reduce_together
from jstructreg.solvers.least_squares import Point, Product
from jstructreg.solvers.term import Term

HESSIAN_NOISE = 2e-7
"""The float32 Hessian's error in one coordinate, for each unit of distance from the start."""


class Iterate(NamedTuple):
    coef: Array
    pull: Array
    ahead: Array
    """The extrapolated point that the next step starts from."""
    pull_ahead: Array
    step_size: Array
    max_inertia: Array
    """0 after a restart, when ``ahead`` is ``coef``; it grows with each success."""
    distance: Array
    n_steps: Array
    solved: Array


def fista(
    hessian: Product,
    term: Term,
    lam: Array,
    start: Point,
    step_size: Array,
    target: Array,
    budget: Array,
) -> Iterate:
    """Minimise ``move @ hessian(move) / 2 - start.pull @ move + term(start.coef + move)``.

    It stops when no coordinate of the objective's subgradient is above its ``target``.
    """

    def advance(now: Iterate) -> Iterate:
        t = now.step_size
        coef = term.prox(now.ahead + t * now.pull_ahead, t, lam)
        pull = start.pull - hessian(coef - start.coef)

        # s is the proximal step, m the move since the last point, and H the Hessian.
        # Minus a subgradient of the objective at the new point is s / t - H s.
        s, Hs, m, Hm = coef - now.ahead, now.pull_ahead - pull, coef - now.coef, now.pull - pull
        beyond = jnp.abs(s - t * Hs) - t * (target + HESSIAN_NOISE * now.distance)
        shortfall, travel = beyond + jnp.abs(beyond), (coef - start.coef) ** 2
        ss, sm, sHs, sHm, mHm, shortfall, travel = reduce_together(
            [s * s, s * m, s * Hs, m * Hs, m * Hm, shortfall, travel]
        )
        slope_s, slope_m = ss / t - sHs, sm / t - sHm
        solved, cautious = shortfall == 0, t * sHs <= ss
        accept = solved | jnp.where(now.max_inertia == 0, cautious, slope_m + mHm / 2 >= 0)

        max_inertia = jnp.maximum(1.5 * now.max_inertia, 1.5)
        area = sHs * mHm - sHm**2
        inertia = jnp.clip((slope_m * sHs - slope_s * sHm) / area, 0, max_inertia)
        inertia = jnp.where(area > 1e-5 * sHs * mHm, inertia, 0)
        # Beyond 1, this would magnify the rounding error that Hs carries from step to step.
        stretch = jnp.where(sHs > 0, jnp.clip((slope_s - inertia * sHm) / sHs, -1, 1), 0)
        ahead, pull_ahead = coef + stretch * s + inertia * m, pull - stretch * Hs - inertia * Hm
        return Iterate(
            *choose(accept, (coef, pull, ahead, pull_ahead), (now.coef, now.pull) * 2),
            jnp.where(cautious, jnp.minimum(1.1 * t, 4), 0.8 * ss / sHs),
            jnp.where(accept, jnp.minimum(max_inertia, 100), 0),
            jnp.sqrt(travel),
            now.n_steps + 1,
            solved,
        )

    zero, step_size = jnp.zeros_like(step_size), jnp.maximum(step_size, 0.05)
    first = Iterate(*start[:2], *start[:2], step_size, zero, zero, jnp.int32(0), jnp.array(False))
    return lax.while_loop(lambda now: ~now.solved & (now.n_steps < budget), advance, first)
