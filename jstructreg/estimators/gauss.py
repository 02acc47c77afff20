"""The Gauss-Lasso: the Lasso and its refit in one program."""

from functools import partial
from typing import Any

import jax
from jax import lax

from jstructreg.backend.implicit import differentiable
from jstructreg.estimators.repair import unshrink
from jstructreg.fitting.convert import as_array
from jstructreg.fitting.estimates import Estimates, Prepared, Solved
from jstructreg.fitting.grid import Grid
from jstructreg.fitting.paths import (
    EVERY_FIT,
    MAX_STEPS,
    TOL,
    Request,
    first,
    follow_path,
    solve_request,
    stopping_rule,
)
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Task, make_task
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso


def _find(task: Task, request: Request) -> Estimates:
    plan = plan_for(task, request.grid.size)

    def path(prepared: Prepared, request: Request) -> Estimates:
        def then(solved: Solved) -> Solved:
            return unshrink(plan, prepared, request.stopping, solved)[1]

        return prepared.estimates(solve_request(plan, prepared, request, then))

    return run(task, plan, path, request)


def _follow(task: Task, request: Request) -> Estimates:
    found = _find(*lax.stop_gradient((task, request)))
    return follow_path(task, request.grid, found, refitted=True)


@partial(jax.jit, static_argnames="single")
def _program(task: Task, request: Request, single: bool) -> Estimates:
    return first(differentiable(_find, _follow)(task, request), single)


def gauss_lasso(
    X: Any,
    y: Any,
    *,
    lam: Any,
    loss: Loss = Squared(),
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    unpenalized: Any = None,
    bounds: Any = None,
    tol: Any = TOL,
    max_steps: Any = MAX_STEPS,
    solver: str = "auto",
) -> Fit:
    """The unpenalised fit on the Lasso's exact support: ``refit`` of the Lasso, in one program.

    ``lam`` is one number or a grid. The other arguments are those of ``fit``.

    >>> X, y = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]], [4.0, -2.0, 2.0, 0.0]
    >>> gauss_lasso(X, y, lam=[1.0, 0.1]).coef.round(4).tolist()
    [[3.0, 0.0], [3.0, 1.0]]
    """
    task, context = make_task(
        X, y, Lasso(), loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
        exact_supports=True,
    )  # fmt: skip
    single = as_array("lam", lam).ndim == 0
    request = Request(Grid.of_lam(task, lam), stopping_rule(task, tol, max_steps, EVERY_FIT))
    estimates = _program(task, request, single)
    report(estimates, task, context)
    return Fit.of(estimates, Model.of(task, context, polished=True), is_path=not single)
