"""A Newton step under a penalty, whose quadratic FISTA solves."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.solvers.fista import Outcome, fista
from jstructreg.solvers.model import Point
from jstructreg.solvers.newton import Habits, Local, Step, newton_step
from jstructreg.solvers.smooth import Smooth
from jstructreg.solvers.term import Term

HOPEFUL = 0.95
"""A column at 0 takes part in a step if it would enter at this share of lam."""
MAX_REWEIGHTINGS = 30
REWEIGHTED_FORCING = 0.2


class Effort(NamedTuple):
    """How far FISTA goes: to ``target``, or until it has cut the error by ``forcing``."""

    target: Array
    forcing: float
    budget: Array
    step_size: Array


def proximal_step(
    model: Smooth, term: Term, lam: Array, point: Point, habits: Habits, effort: Effort
) -> Step:
    """Its report is FISTA's outcome without the coefficients."""

    def minimise(local: Local) -> tuple[Array, Outcome]:
        loose = effort.forcing * local.error
        solve = partial(
            fista, local.hessian, lam=lam, null_loss=model.scales.loss,
            safe_step=1 / (local.coef.size * len(model.design.share)),
        )  # fmt: skip
        target = jnp.maximum(local.extra, loose) * local.unit
        if term.penalty.convex:
            end = solve(
                local.term, start=local.coef, pull=local.pull, step_size=effort.step_size,
                target=target, budget=effort.budget,
            )  # fmt: skip
        else:
            end = _reweight(solve, local, lam, target, effort)
        final = jnp.all((local.extra >= loose) | (local.extra == 0))
        return end.coef, end._replace(coef=jnp.zeros(()), solved=end.solved & final)

    wanted = term.columns_with(point.coef != 0)
    if model.sizes:
        pull = term.net_pull(jnp.zeros_like(point.coef), point.pull, 0.0)
        wanted |= term.columns_with(term.entry_levels(pull) > HOPEFUL * lam)
    step = newton_step(
        model, term, point, habits, wanted,
        error=jnp.max(term.optimality(point.coef, point.pull, lam, model.scales.step)),
        minimise=minimise,
        charge=partial(term.value, lam=lam),
        extra=jnp.broadcast_to(effort.target, wanted.shape),
    )  # fmt: skip
    return step._replace(habits=step.habits._replace(stale=step.report.n_steps > 15))


def _reweight(solve: partial, local: Local, lam: Array, target: Array, effort: Effort) -> Outcome:
    """Minimise the majorant at the last point, again and again, each time roughly."""

    def once(state: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
        last, count = state
        pull = local.pull - local.hessian((last.coef - local.coef).astype("float32"))
        error = local.term.optimality(last.coef, pull, lam, 1.0)
        end = solve(
            local.term.majorised(last.coef, lam), start=last.coef, pull=pull,
            step_size=last.step_size, budget=effort.budget - last.n_steps,
            target=jnp.maximum(target, REWEIGHTED_FORCING * jnp.max(error)),
        )  # fmt: skip
        solved = jnp.all((error <= target) | (target == 0))
        return end._replace(n_steps=last.n_steps + end.n_steps, solved=solved), count + 1

    def going(state: tuple[Outcome, Array]) -> Array:
        last, count = state
        return ~last.solved & (last.n_steps < effort.budget) & (count < MAX_REWEIGHTINGS)

    first = Outcome(local.coef, effort.step_size, jnp.int32(0), jnp.array(False))
    return lax.while_loop(going, once, (first, jnp.int32(0)))[0]
