"""FISTA on a quadratic plus a penalty.

Beck and Teboulle's method with O'Donoghue and Candes's restart, in the greedy form of Liang, Luo
and Schoenlieb: the inertia is 1 between restarts, which saves about a quarter of the steps.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, reduce_together
from jstructreg.solvers.least_squares import Point, Product
from jstructreg.solvers.term import Term

GROWTH = 1.1
HESSIAN_NOISE = 2e-7
"""The float32 Hessian's error in one coordinate, for each unit of distance from the start."""


class Iterate(NamedTuple):
    coef: Array
    pull: Array
    ahead: Array
    """The extrapolated point that the next step starts from."""
    pull_ahead: Array
    step_size: Array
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

    def step(now: Iterate) -> Iterate:
        coef = term.prox(now.ahead + now.step_size * now.pull_ahead, now.step_size, lam)
        pull = start.pull - hessian(coef - start.coef)
        move, resistance = coef - now.ahead, now.pull_ahead - pull
        allowed = now.step_size * (target + HESSIAN_NOISE * now.distance)
        beyond = jnp.abs(move - now.step_size * resistance) - allowed
        length, bend, progress, shortfall, travel = reduce_together(
            [
                move**2,
                move * resistance,
                move * (coef - now.coef),
                beyond + jnp.abs(beyond),
                (coef - start.coef) ** 2,
            ]
        )

        # The curvature along the move comes free, so the step size follows it, and no global
        # Lipschitz constant is needed. That constant is far too cautious for a sparse move.
        solved = shortfall == 0
        accept = solved | (now.step_size * bend <= length)
        step_size = jnp.where(accept, jnp.minimum(GROWTH * now.step_size, 4), 0.8 * length / bend)

        inertia = (progress > 0) & (now.n_steps > 0)
        ahead, pull_ahead = coef + inertia * (coef - now.coef), pull + inertia * (pull - now.pull)
        moved = choose(accept, (coef, pull, ahead, pull_ahead), now[:4])
        return Iterate(*moved, step_size, jnp.sqrt(travel), now.n_steps + 1, solved)

    step_size, still = jnp.maximum(step_size, 0.05), jnp.zeros_like(step_size)
    first = Iterate(*start[:2], *start[:2], step_size, still, jnp.int32(0), jnp.array(False))
    return lax.while_loop(lambda now: ~now.solved & (now.n_steps < budget), step, first)
