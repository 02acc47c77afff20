"""The compiled program: its stages are the design, the penalty's term and the response."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend import device
from jstructreg.backend.batching import Stage, run_stages
from jstructreg.backend.kernel import fused
from jstructreg.backend.rules import all_hold
from jstructreg.fitting.estimates import Prepared, Units
from jstructreg.fitting.posing import pose_any_loss, pose_design, pose_least_squares, pose_term
from jstructreg.fitting.task import Columns, Response, Rows, Task
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.spectral import Spectrum


class _Shared(NamedTuple):
    """What replicates of the response have in common."""

    design: Any
    """A ``Design``, a ``SparseDesign`` or the ``Identity``."""
    valid: Array
    term: Any = None
    bounds: Any = None
    spectrum: Spectrum | None = None


def plan_for(task: Task, n_lams: int) -> Plan:
    settings, penalty = task.settings, task.columns.penalty
    shapes = *task.shape, math.prod(task.coef_shape[1:]), n_lams
    restricts = penalty.on(task.shape[1], None, task.dtype).restricts
    kind = penalty.degree, penalty.separable, penalty.convex, restricts
    entries = task.rows.X.values.size if task.is_sparse else None
    plan = Plan(settings.method, *shapes, *kind, settings.identity, entries)
    device.require_memory(
        plan.workspace * task.dtype.itemsize // 8,
        "ask for fewer lams, responses or columns at once",
    )
    return plan


def run(task: Task, plan: Plan, then: Callable[[Prepared, Any], Any], extra: Any) -> Any:
    """Prepare the task and call ``then(prepared, extra)``, sharing what a ``vmap`` allows.

    Bad values never reach a solver: their problem is replaced by a trivial one and marked.
    """
    settings, coef_shape = task.settings, task.coef_shape

    def make_design(_: None, rows: Rows, uses: int) -> _Shared:
        forms = {"gram": plan.forms_gram(uses), "store": plan.stores_design(uses)}
        design = pose_design(rows, settings, **forms)
        if plan.method == "newton" and not settings.identity:
            design = design.with_vectors(by_column=bool(plan.sizes) and not plan.slots)
        return _Shared(design, all_hold(rows.rules()) & jnp.all(jnp.isfinite(design.norm)))

    def make_term(shared: _Shared, columns: Columns, uses: int) -> _Shared:
        design = shared.design
        term = pose_term(design, columns, settings, coef_shape)
        spectrum = Spectrum.of(design, term) if plan.method == "spectral" else None
        valid = shared.valid & all_hold(columns.rules())
        return _Shared(design, valid, term, columns.bounds, spectrum)

    @fused
    def respond(shared: _Shared, own: tuple[Response, Any]) -> Any:
        response, extra = own
        design = shared.design
        valid = shared.valid & all_hold(response.rules(design.share))
        if plan.method == "newton":
            model, y_mean, valid = pose_any_loss(design, response, valid, settings, plan)
        else:
            model, y_mean, valid = pose_least_squares(design, response, valid, settings)
        problem = Problem.of(model, shared.term, shared.spectrum)
        units = Units(design.scale, design.mean, y_mean, shared.bounds, response.loss)
        return then(Prepared(problem, units, valid), extra)

    def stage(function: Callable[..., Any]) -> Stage:
        return lambda state, own, uses: fused(partial(function, uses=uses))(state, own)

    # A tall design is one long loop over rows, which XLA's own operations share among the cores.
    first = make_design if plan.n >= 4096 and not task.is_sparse else stage(make_design)
    stages = first, stage(make_term), lambda shared, own, _: respond(shared, own)
    return run_stages(stages, (task.rows, task.columns, (task.response, extra)), plan.workspace)
