"""``lambda_max`` as one compiled program."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.implicit import differentiable, moving_like
from jstructreg.fitting.derivatives import Balance
from jstructreg.fitting.estimates import Prepared, flagged
from jstructreg.fitting.grid import Count, Grid
from jstructreg.fitting.paths import Request, first, path_program, stopping_rule
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.task import Task
from jstructreg.solvers.certificate import Status


class Top(NamedTuple):
    """``lambda_max``, and whether its input was bad."""

    lam: Array
    status: Array


def _find_top(task: Task) -> Top:
    plan = plan_for(task, 0)
    plan = plan._replace(method="fista") if plan.method == "spectral" else plan

    def top(prepared: Prepared, _: None) -> Top:
        status = flagged(jnp.int32(Status.CONVERGED), prepared.valid)
        return Top(jnp.where(prepared.valid, prepared.problem.top, jnp.nan), status)

    return run(task, plan, top, None)


def _follow_top(task: Task) -> Top:
    still = lax.stop_gradient(task)
    top = _find_top(still)
    null = first(path_program(still, Request(Grid(Count(1), top.lam[None]), stopping_rule(task))))
    model = top._replace(lam=top.lam * Balance(task).top_ratio(null))
    return moving_like(top, model, null.status != Status.CONVERGED, task)


@jax.jit
def top_program(task: Task) -> Top:
    return differentiable(_find_top, _follow_top)(task)
