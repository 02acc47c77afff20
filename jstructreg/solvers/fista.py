"""FISTA on a quadratic plus a penalty, for several lams in lockstep.

Beck and Teboulle's method, with O'Donoghue and Candes's restart. Each lam is a *lane*; running
lanes side by side turns their products with the Hessian into one matrix-matrix product.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose
from jstructreg.solvers.term import Term

GROWTH = 1.1


class Lane(NamedTuple):
    """One subproblem: the quadratic's expansion point, the lam, and when to stop."""

    coef: Array
    pull: Array
    lam: Array
    step_size: Array
    target: Array
    """The optimality residual to reach, on the penalised scale."""
    noise: Array
    budget: Array


class Iterate(NamedTuple):
    coef: Array
    pull: Array
    ahead: Array
    """The extrapolated point that the next step starts from."""
    pull_ahead: Array
    momentum: Array
    step_size: Array
    n_steps: Array
    solved: Array


def fista(hessian: Callable[[Array], Array], term: Term, lanes: Lane) -> Iterate:
    """Minimise ``move @ hessian(move) / 2 - pull @ move + term(coef + move)`` in each lane."""

    def running(lane: Lane, now: Iterate) -> Array:
        return ~now.solved & (now.n_steps < lane.budget)

    def advance(lane: Lane, now: Iterate) -> Iterate:
        coef = term.prox(now.ahead + now.step_size * now.pull_ahead, now.step_size, lane.lam)
        pull = lane.pull - hessian(coef - lane.coef)
        move = coef - now.ahead

        # The curvature along the move comes free, so the step size follows it, and no global
        # Lipschitz constant is needed. That constant is far too cautious for a sparse move.
        length, bend = jnp.sum(move**2), jnp.sum(move * (now.pull_ahead - pull))
        residual = jnp.max((jnp.abs(move) / now.step_size - lane.noise) * term.factor)
        solved = residual <= lane.target
        accept = running(lane, now) & (solved | (now.step_size * bend <= length))
        step_size = jnp.where(accept, GROWTH * now.step_size, 0.8 * length / bend)

        previous = jnp.where(jnp.sum(move * (coef - now.coef)) < 0, 1, now.momentum)
        momentum = (1 + jnp.sqrt(1 + 4 * previous**2)) / 2
        inertia = (previous - 1) / momentum
        ahead, pull_ahead = coef + inertia * (coef - now.coef), pull + inertia * (pull - now.pull)
        return Iterate(
            *choose(accept, (coef, pull, ahead, pull_ahead, momentum), now[:5]),
            jnp.where(running(lane, now), jnp.minimum(step_size, 4), now.step_size),
            now.n_steps + running(lane, now),
            now.solved | (accept & solved),
        )

    start = Iterate(
        *(lanes.coef, lanes.pull) * 2,
        jnp.ones_like(lanes.lam),
        lanes.step_size,
        jnp.zeros_like(lanes.budget),
        jnp.zeros(lanes.lam.shape, bool),
    )
    return lax.while_loop(
        lambda now: jnp.any(running(lanes, now)), lambda now: jax.vmap(advance)(lanes, now), start
    )
