"""A Newton step under a penalty, whose quadratic FISTA solves."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.solvers.fista import Outcome, fista
from jstructreg.solvers.model import Point
from jstructreg.solvers.newton import Habits, Local, Step, newton_step
from jstructreg.solvers.smooth import Smooth
from jstructreg.solvers.term import Term

HOPEFUL = 0.95
"""A column at 0 takes part in a step if it would enter at this share of lam."""
MANY_STEPS = 15
"""After more of FISTA's than this, the columns' lengths are worth measuring again."""


class Effort(NamedTuple):
    """How far FISTA goes: to ``target``, or until it has cut the error by ``forcing``."""

    target: Array
    forcing: Callable[[Array], ArrayLike]
    """From the error to the share of it that may be left."""
    budget: Array
    step_size: Array


def proximal_step(
    model: Smooth, term: Term, lam: Array, point: Point, habits: Habits, effort: Effort
) -> Step:
    """Its report is FISTA's outcome without the coefficients."""

    def minimise(local: Local) -> tuple[Array, Outcome]:
        loose = effort.forcing(local.error) * local.error
        end = fista(
            local.hessian, local.term, lam, local.coef, local.pull, model.scales.loss,
            effort.step_size, jnp.maximum(local.extra, loose) * local.unit, effort.budget,
            safe_step=1 / (local.coef.size * len(model.design.share)),
        )  # fmt: skip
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
    return step._replace(habits=step.habits._replace(stale=step.report.n_steps > MANY_STEPS))
