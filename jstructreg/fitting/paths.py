"""A path as one compiled program."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import rarely
from jstructreg.backend.implicit import differentiable, not_differentiable
from jstructreg.backend.rules import enforce, non_negative
from jstructreg.fitting.derivatives import Balance
from jstructreg.fitting.estimates import Estimates, Prepared, Solved, flagged
from jstructreg.fitting.grid import Grid, require_count
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.task import Task, shaped
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.refine import Stopping
from jstructreg.solvers.solve import solve, warm_start

TOL = 1e-4
MAX_STEPS = 50_000
_SMOOTH = 1e-7
"""The optimality residual of a fit that is differentiated. Each digit costs steps of FISTA."""
EVERY_FIT = 2**30
"""As ``polish``: make each support exact, however large."""


class Request(NamedTuple):
    """What to solve a prepared problem for."""

    grid: Grid
    stopping: Stopping
    init: Any = None

    def polished(self) -> "Request":
        """For derivatives: with exact supports."""
        own = self.stopping.polish is not None
        stopping = self.stopping._replace(polish=jnp.int32(EVERY_FIT))
        return self._replace(stopping=stopping if own else stopping._replace(polish_to=_SMOOTH))


def stopping_rule(
    task: Task, tol: Any = TOL, max_steps: Any = MAX_STEPS, polish: int | None = None
) -> Stopping:
    tol = shaped("tol", tol, task.dtype, ())
    enforce([non_negative("tol", tol)])
    if not isinstance(max_steps, Array):
        require_count("max_steps", max_steps)
        max_steps = min(max_steps, 2**30)
    steps: Any = shaped("max_steps", max_steps, np.dtype("int32"), ())
    return Stopping(tol, steps, None if polish is None else np.int32(polish))  # type: ignore[arg-type]


def in_order(keys: Array, function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a function to arrays sorted by rising key, and put its results back in their order."""
    if len(keys) == 1:
        return function(*arrays)
    order, index = jnp.argsort(keys), jnp.arange(len(keys))
    results = function(*jax.tree.map(lambda x: x[order], arrays))

    def restore(results: Any) -> Any:
        place = jnp.zeros_like(order).at[order].set(index)
        return jax.tree.map(lambda x: x[place], results)

    return rarely(jnp.any(order != index), restore, results)


def solve_request(
    plan: Plan,
    prepared: Prepared,
    request: Request,
    then: Callable[[Solved], Any] = lambda same: same,
) -> Any:
    """Solve at each lam of the grid. ``then`` sees them falling, and the result is in its order."""
    problem, units, valid = prepared
    grid, stopping, init = request
    lams = grid.resolve(problem)
    valid &= (lams >= 0) & (lams < jnp.inf) & (stopping.tol >= 0)
    safe = jnp.where(valid, lams, jnp.where(jnp.isfinite(problem.top), problem.top, 0) + 1)
    trend = None
    if init is not None:
        valid &= jnp.all(jnp.isfinite(init))
        usable = (problem.model.design.norm > 0) & jnp.isfinite(problem.term.weights())
        init = jnp.where(usable & valid[0], init.T * units.scale, 0)
        trend = warm_start(problem, plan, safe[0], init)

    def falling(lams: Array, safe: Array, valid: Array) -> Any:
        _, solution = solve(
            problem, plan, safe, stopping.unless(~jnp.any(valid)), trend, bool(grid.zeros)
        )
        return then(Solved(lams, solution, flagged(solution.status(stopping), valid)))

    arrays = lams, safe, valid
    return falling(*arrays) if grid.lams is None else in_order(-safe, falling, *arrays)


def first(tree: Any, single: bool = True) -> Any:
    """A single fit is a path of one lam."""
    return jax.tree.map(lambda x: x[0], tree) if single else tree


def follow_path(task: Task, grid: Grid, found: Estimates, refitted: bool = False) -> Estimates:
    """A path that was found on this grid, with its derivatives. A default grid moves as well."""
    balance, lams = Balance(task), grid.lams
    if lams is None:
        lams = found.lam * _top_ratio(balance, first(found))
        if grid.min_ratio is not None:
            depth = np.linspace(0, 1, grid.size, dtype=task.dtype)
            lams *= (grid.min_ratio / lax.stop_gradient(grid.min_ratio)) ** depth
    return balance.finish(found, balance.follow(found, lams, refitted), (task, grid), refitted)


def _top_ratio(balance: Balance, null: Estimates) -> Array | float:
    task = balance.task
    if task.columns.penalty.degree != 2:
        return balance.top_ratio(null)
    # Ridge's grid comes from X's spectrum, and the loss's scale unless that is the squared loss.
    shaping = task.rows, task.columns, None if task.response.loss.quadratic else task.response
    not_differentiable(shaping, "ridge's default grid has no derivative; pass lams")
    return 1.0


def _solve_path(task: Task, request: Request) -> Estimates:
    plan = plan_for(task, request.grid.size)

    def path(prepared: Prepared, request: Request) -> Estimates:
        return prepared.estimates(solve_request(plan, prepared, request))

    return run(task, plan, path, request)


def _follow_path(task: Task, request: Request) -> Estimates:
    found = _solve_path(*lax.stop_gradient((task, request.polished())))
    return follow_path(task, request.grid, found)


@partial(jax.jit, static_argnames="single")
def path_program(task: Task, request: Request, single: bool = False) -> Estimates:
    return first(differentiable(_solve_path, _follow_path)(task, request), single)
