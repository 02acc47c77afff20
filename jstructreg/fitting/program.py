"""The compiled program: from a task to the solvers' problem, and from their solution back."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend import device
from jstructreg.backend.arrays import choose, dot
from jstructreg.backend.batching import Stage, run_stages
from jstructreg.backend.kernel import fused
from jstructreg.backend.rules import all_hold
from jstructreg.design import Centring, Design
from jstructreg.fitting.task import Columns, Response, Rows, Task
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.least_squares import LeastSquares
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Solution
from jstructreg.solvers.spectral import Spectrum
from jstructreg.solvers.term import Term


class Estimates(NamedTuple):
    """The arrays of a ``Fit``."""

    coef: Array
    intercept: Array
    lam: Array
    objective: Array
    gap: Array
    status: Array
    n_steps: Array
    df: Array


class Units(NamedTuple):
    """The way back from the solvers' coefficients to the user's."""

    scale: Array
    X_mean: Array
    y_mean: Array
    bounds: tuple[Array, Array] | None

    def coef(self, term: Term, solved: Array) -> Array:
        """On X's scale, still with the columns last."""
        coef = solved / self.scale
        if self.bounds is None:
            return coef
        wall = jnp.where(solved > 0, self.bounds[1], self.bounds[0])
        return jnp.where(
            term.blocked(solved, solved) & (solved != 0), wall, jnp.clip(coef, *self.bounds)
        )

    def solver_coef(self, coef: Array) -> Array:
        """The other way, from (lams, p) or (lams, p, q)."""
        return jnp.moveaxis(coef, 1, -1) * self.scale

    def estimates(self, term: Term, solved: "Solved") -> Estimates:
        """The user's view of each fit. One with bad input holds no plausible number."""
        lams, solution, status = solved
        coef = self.coef(term, solution.coef)
        intercept = self.y_mean - dot(coef, self.X_mean)
        numbers = [jnp.moveaxis(coef, -1, 1), intercept, *solution.certificate[:2]]
        valid = status != Status.BAD_INPUT
        coef, intercept, objective, gap = (choose(valid, x, jnp.nan) for x in numbers)
        df = jnp.sum(term.active(solution.coef).reshape(len(lams), -1), axis=1, dtype="int32")
        return Estimates(coef, intercept, lams, objective, gap, status, solution.n_steps, df)


class Solved(NamedTuple):
    """Fits on the solvers' scale, one for each lam."""

    lams: Array
    solution: Solution
    status: Array
    """``BAD_INPUT`` marks an entry that answers some other question."""


class Prepared(NamedTuple):
    problem: Problem
    units: Units
    valid: Array

    def estimates(self, solved: Solved) -> Estimates:
        return self.units.estimates(self.problem.term, solved)


class _Shared(NamedTuple):
    """What replicates of the response have in common."""

    design: Design
    valid: Array
    term: Any = None
    bounds: Any = None
    spectrum: Spectrum | None = None


def flagged(status: Array, valid: Array) -> Array:
    return jnp.where(valid, status, jnp.int32(Status.BAD_INPUT))


def worse(first: Array, second: Array) -> Array:
    """The status of a result that stands on two fits."""
    failure = jnp.where(first == Status.CONVERGED, second, first)
    return flagged(failure, second != Status.BAD_INPUT)


def plan_for(task: Task, n_lams: int) -> Plan:
    n, p = task.rows.X.shape
    plan = Plan(
        task.settings.method, n, p, task.response.y.size // n, n_lams, task.columns.penalty.degree
    )
    device.require_memory(
        plan.workspace * task.dtype.itemsize // 8,
        "ask for fewer lams, responses or columns at once",
    )
    return plan


def run(task: Task, plan: Plan, then: Callable[[Prepared, Any], Any], extra: Any) -> Any:
    """Prepare the task and call ``then(prepared, extra)``, sharing what a ``vmap`` allows.

    Bad values never reach a solver: their problem is replaced by a trivial one and marked.
    """
    settings = task.settings

    def make_design(_: None, rows: Rows, uses: int) -> _Shared:
        design = Design.of(
            *rows,
            intercept=settings.intercept,
            gram=plan.forms_gram(uses),
            store=plan.stores_design(uses),
        )
        return _Shared(design, all_hold(rows.rules()) & jnp.all(jnp.isfinite(design.norm)))

    def make_term(shared: _Shared, columns: Columns, uses: int) -> _Shared:
        design = shared.design
        term = _term(design, columns, settings.standardize, settings.has_free)
        spectrum = Spectrum.of(design, term) if plan.method == "spectral" else None
        valid = shared.valid & all_hold(columns.rules())
        return _Shared(design, valid, term, columns.bounds, spectrum)

    @fused
    def respond(shared: _Shared, own: tuple[Response, Any]) -> Any:
        response, extra = own
        design = shared.design
        y = response.counted(design.share).T
        y = y if response.offset is None else y - response.offset.T
        columns = jnp.atleast_2d(y).T
        centring = Centring.of(columns, design.share, settings.intercept)
        valid = shared.valid & all_hold(response.rules(design.share))
        valid &= _squares_in_range(1 / centring.gain)
        centred = centring._replace(gain=jnp.ones_like(centring.gain))(columns, design.share)
        centred = jnp.where(valid, centred, 0).T.reshape(y.shape)
        problem = Problem.of(LeastSquares.of(design, centred), shared.term, shared.spectrum)
        units = Units(
            design.scale, design.centring.mean, centring.mean.reshape(y.shape[:-1]), shared.bounds
        )
        return then(Prepared(problem, units, valid), extra)

    def stage(function: Callable[..., Any]) -> Stage:
        return lambda state, own, uses: fused(partial(function, uses=uses))(state, own)

    # A tall design is one long loop over rows, which XLA's own operations share among the cores.
    first = make_design if plan.n >= 4096 else stage(make_design)
    stages = first, stage(make_term), lambda shared, own, _: respond(shared, own)
    return run_stages(stages, (task.rows, task.columns, (task.response, extra)), plan.workspace)


def _term(design: Design, columns: Columns, standardize: bool, has_free: bool) -> Term:
    scale = design.scale
    penalty = jax.tree.map(lambda leaf: jnp.asarray(leaf, scale.dtype), columns.penalty)
    free = None
    if has_free:
        free = jnp.broadcast_to(penalty.column_weights() == 0, scale.shape)
        free = free if columns.unpenalized is None else free | columns.unpenalized
    bounds = jax.tree.map(lambda bound: bound * scale, columns.bounds)
    return Term(penalty, jnp.ones_like(scale) if standardize else scale, free, bounds)


def _squares_in_range(norm: Array) -> Array:
    """Whether the objective, and its rounding error, neither overflow nor underflow."""
    largest, info = jnp.max(norm), jnp.finfo(norm.dtype)
    return (largest > (info.tiny / info.eps) ** 0.5) & (largest < info.max**0.45)
