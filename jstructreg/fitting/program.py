"""The compiled program: from a task to the solvers' problem, and from their solution back."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend import device
from jstructreg.backend.arrays import choose, dot
from jstructreg.backend.batching import Stage, run_stages
from jstructreg.backend.kernel import fused
from jstructreg.backend.rules import all_hold
from jstructreg.design import Centring, Design, Identity, shares
from jstructreg.fitting.task import Columns, Response, Rows, Settings, Task
from jstructreg.losses import Loss
from jstructreg.penalties import Penalty
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.general import General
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
    loss: Loss

    def coef(self, term: Term, solved: Array) -> tuple[Array, Array]:
        """Several fits on X's scale, still with the columns last; and their degrees of freedom."""
        if term.penalty.ties:
            charged, df = lax.map(term.snapped, solved)
            return charged * (term.factor / self.scale), df
        coef = solved / self.scale
        df = jnp.sum(term.active(solved).reshape(len(solved), -1), axis=1, dtype="int32")
        if self.bounds is None:
            return coef, df
        wall = jnp.where(solved > 0, self.bounds[1], self.bounds[0])
        at_wall = term.blocked(solved, solved) & (solved != 0)
        return jnp.where(at_wall, wall, jnp.clip(coef, *self.bounds)), df

    def centre(self, solution: Solution) -> Array:
        """The prediction of each fit at the columns' means."""
        return self.y_mean + (0 if solution.intercept is None else solution.intercept)

    def solver_coef(self, coef: Array) -> Array:
        """The other way, from (lams, p) or (lams, p, q)."""
        return jnp.moveaxis(coef, 1, -1) * self.scale

    def estimates(self, term: Term, solved: "Solved") -> Estimates:
        """The user's view of each fit. One with bad input holds no plausible number."""
        lams, solution, status = solved
        coef, df = self.coef(term, solution.coef)
        intercept = self.loss.identified(self.centre(solution) - dot(coef, self.X_mean))
        numbers = [jnp.moveaxis(coef, -1, 1), intercept, *solution.certificate[:2]]
        valid = status != Status.BAD_INPUT
        coef, intercept, objective, gap = (choose(valid, x, jnp.nan) for x in numbers)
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

    design: Any
    """A ``Design``, or the ``Identity``."""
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
    settings, penalty = task.settings, task.columns.penalty
    shapes = *task.shape, math.prod(task.coef_shape[1:]), n_lams
    restricts = penalty.on(task.shape[1], None, task.dtype).restricts
    kind = penalty.degree, penalty.separable, penalty.convex, restricts
    plan = Plan(settings.method, *shapes, *kind, settings.identity)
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
        if settings.identity:
            return _Shared(Identity(shares(rows.sample_weight, rows.X)), all_hold(rows.rules()))
        design = Design.of(
            *rows,
            intercept=settings.intercept,
            gram=plan.forms_gram(uses),
            store=plan.stores_design(uses),
        )
        if plan.method == "newton":
            design = design.with_vectors(by_column=bool(plan.sizes) and not plan.slots)
        return _Shared(design, all_hold(rows.rules()) & jnp.all(jnp.isfinite(design.norm)))

    def make_term(shared: _Shared, columns: Columns, uses: int) -> _Shared:
        design = shared.design
        term = _term(design, columns, settings, task.coef_shape)
        spectrum = Spectrum.of(design, term) if plan.method == "spectral" else None
        valid = shared.valid & all_hold(columns.rules())
        return _Shared(design, valid, term, columns.bounds, spectrum)

    @fused
    def respond(shared: _Shared, own: tuple[Response, Any]) -> Any:
        response, extra = own
        design = shared.design
        valid = shared.valid & all_hold(response.rules(design.share))
        if plan.method == "newton":
            model, y_mean, valid = _general(design, response, valid, settings, plan)
        else:
            model, y_mean, valid = _least_squares(design, response, valid, settings)
        problem = Problem.of(model, shared.term, shared.spectrum)
        units = Units(design.scale, design.mean, y_mean, shared.bounds, response.loss)
        return then(Prepared(problem, units, valid), extra)

    def stage(function: Callable[..., Any]) -> Stage:
        return lambda state, own, uses: fused(partial(function, uses=uses))(state, own)

    # A tall design is one long loop over rows, which XLA's own operations share among the cores.
    first = make_design if plan.n >= 4096 else stage(make_design)
    stages = first, stage(make_term), lambda shared, own, _: respond(shared, own)
    return run_stages(stages, (task.rows, task.columns, (task.response, extra)), plan.workspace)


def _least_squares(
    design: Any, response: Response, valid: Array, settings: Settings
) -> tuple[Any, Array, Array]:
    """The model, the part of the intercept that it has removed, and whether all is still valid."""
    y = response.counted(design.share).T
    y = y if response.offset is None else y - response.offset.T
    columns = jnp.atleast_2d(y).T
    centring = Centring.of(columns, design.share, settings.intercept)
    valid &= _squares_in_range(1 / centring.gain)
    centred = centring._replace(gain=jnp.ones_like(centring.gain))(columns, design.share)
    centred = jnp.where(valid, centred, 0).T.reshape(y.shape)
    return LeastSquares.of(design, centred), centring.mean.reshape(y.shape[:-1]), valid


def _general(
    design: Any, response: Response, valid: Array, settings: Settings, plan: Plan
) -> tuple[Any, Array, Array]:
    """The same for any loss. A bad problem gets an offset of NaN, which ends every loop at once."""
    loss, y = response.loss, jnp.asarray(response.counted(design.share))
    zeros = jnp.zeros((len(y), *loss.responses(y.shape)), y.dtype)
    if (shape := jax.eval_shape(loss.value, y, zeros).shape) != (len(y),):
        raise ValueError(f"a loss's value must give one number a row, ({len(y)},), not {shape}")
    offset = zeros if response.offset is None else (zeros.T + response.offset.T).T
    intercept, centre, spread = settings.intercept and loss.has_intercept, zeros[0], jnp.inf
    if loss.location:
        centre, spread = _bulk(y - offset, design.share, intercept)
        y, offset = y - offset - centre, zeros
    sizes = () if plan.slots else plan.sizes
    model = General.of(design, loss, y, jnp.where(valid, offset, jnp.nan), intercept, sizes, spread)
    size = model.base.scales.residual
    valid &= jnp.isfinite(model.origin.loss) & _squares_in_range(jnp.where(size == 0, 1, size))
    return model, centre, valid


def _bulk(y: Array, share: Array, intercept: bool) -> tuple[Array, Array]:
    """A centre and a spread that outliers do not move, from a sample of rows; 0 and inf if none."""
    sample = jnp.where(share > 0, y.T, jnp.nan).T[:: len(y) // 512 + 1]
    centre = jnp.nan_to_num(jnp.nanmedian(sample, axis=0)) * intercept
    spread = 2 * jnp.nanquantile(jnp.abs(sample - centre), 0.75)
    return centre, jnp.where(spread > 0, spread, jnp.inf)


def _term(design: Any, columns: Columns, settings: Settings, shape: tuple[int, ...]) -> Term:
    scale = design.scale
    penalty = jax.tree.map(jnp.asarray, columns.penalty)
    free = None
    if settings.has_free:
        free = jnp.broadcast_to(penalty.column_weights() == 0, scale.shape)
        free = free if columns.unpenalized is None else free | columns.unpenalized
    penalty = penalty.on(len(scale), columns.unpenalized, scale.dtype)
    zeros = jnp.zeros(shape, scale.dtype)
    if not penalty.has_dual:  # so it is a user's own
        _check_shapes(penalty, zeros)
    flat = penalty.subspace(zeros) if settings.has_flat else None
    bounds = jax.tree.map(lambda bound: bound * scale, columns.bounds)
    return Term(
        penalty, jnp.ones_like(scale) if settings.standardize else scale, free, bounds, flat
    )


def _check_shapes(penalty: Penalty, coef: Array) -> None:
    value, moved = jax.eval_shape(lambda: (penalty.value(coef), penalty.prox(coef, 1.0)))
    if value.shape or moved.shape != coef.shape:
        raise ValueError(
            f"for a coef of shape {coef.shape}, a penalty's value must be one number and its prox "
            f"of that shape, but theirs are {value.shape} and {moved.shape}"
        )


def _squares_in_range(norm: Array) -> Array:
    """Whether the objective, and its rounding error, neither overflow nor underflow."""
    largest, info = jnp.max(norm), jnp.finfo(norm.dtype)
    return (largest > (info.tiny / info.eps) ** 0.5) & (largest < info.max**0.45)
