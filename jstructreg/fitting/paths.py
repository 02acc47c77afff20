"""A path as one compiled program."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.rules import enforce, non_negative
from jstructreg.fitting.grid import Grid, require_count
from jstructreg.fitting.program import Estimates, Prepared, plan_for, run
from jstructreg.fitting.task import Task, shaped
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.refine import Stopping
from jstructreg.solvers.solve import solve

TOL = 1e-4
MAX_STEPS = 50_000


class Request(NamedTuple):
    """What to solve a prepared problem for."""

    grid: Grid
    stopping: Stopping
    init: Any = None


def stopping_rule(task: Task, tol: Any = TOL, max_steps: Any = MAX_STEPS) -> Stopping:
    tol = shaped("tol", tol, task.dtype, ())
    enforce([non_negative("tol", tol)])
    if not isinstance(max_steps, Array):
        require_count("max_steps", max_steps)
        max_steps = min(max_steps, 2**30)
    return Stopping(tol, shaped("max_steps", max_steps, np.dtype("int32"), ()))  # type: ignore[arg-type]


def solve_request(plan: Plan, prepared: Prepared, request: Request) -> Estimates:
    """Solve at each lam of the grid, and return them in the grid's order."""
    problem, units, valid = prepared
    lams = request.grid.resolve(problem)
    valid &= (lams >= 0) & (lams < jnp.inf) & (request.stopping.tol >= 0)
    init = request.init
    if init is not None:
        valid &= jnp.all(jnp.isfinite(init))
        usable = (problem.model.design.norm > 0) & jnp.isfinite(problem.term.weights())
        init = jnp.where(usable & valid[0], init.T * units.scale, 0)

    safe = jnp.where(valid, lams, jnp.where(jnp.isfinite(problem.top), problem.top, 0) + 1)
    given = request.grid.lams is not None
    order = jnp.argsort(-safe) if given and len(lams) > 1 else slice(None)
    stopping = request.stopping._replace(max_steps=request.stopping.max_steps * jnp.any(valid))
    solution = solve(problem, plan, safe[order], stopping, init, bool(request.grid.zeros))
    if not isinstance(order, slice):
        place = jnp.zeros_like(order).at[order].set(jnp.arange(len(lams)))
        solution = jax.tree.map(lambda x: x[place], solution)
    return units.estimates(problem.term, solution, solution.status(request.stopping), lams, valid)


@partial(jax.jit, static_argnames="single")
def path_program(task: Task, request: Request, single: bool = False) -> Estimates:
    plan = plan_for(task, request.grid.size)
    estimates = run(task, plan, partial(solve_request, plan), request)
    return jax.tree.map(lambda x: x[0], estimates) if single else estimates


@jax.jit
def top_program(task: Task) -> tuple[Array, Array]:
    """``lambda_max``, and whether the input was valid."""
    plan = plan_for(task, 0)._replace(method="fista")

    def top(prepared: Prepared, _: None) -> tuple[Array, Array]:
        return jnp.where(prepared.valid, prepared.problem.top, jnp.nan), prepared.valid

    return run(task, plan, top, None)
