"""Choose lam by the error on held-out rows."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import choose, is_traced
from jstructreg.backend.rules import Rule, all_hold, enforce, finite
from jstructreg.design import shares
from jstructreg.estimators.repair import Repair, relax_rule, repair_program
from jstructreg.fitting.convert import as_array, cast
from jstructreg.fitting.estimates import Estimates, flagged, worse
from jstructreg.fitting.grid import Grid
from jstructreg.fitting.paths import (
    EVERY_FIT,
    MAX_STEPS,
    TOL,
    Request,
    path_program,
    stopping_rule,
)
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Response, Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.folds import Folds
from jstructreg.selection.held_out import (
    Scores,
    Truth,
    fold_scores,
    mixture_statuses,
    mixtures,
)
from jstructreg.selection.metrics import Metric
from jstructreg.selection.resampling import report_resampled, require_predictable
from jstructreg.selection.result import Selection, eligible_scores
from jstructreg.solvers.certificate import Status


def cross_validate(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    folds: Any = 10,
    key: Any = None,
    clusters: Any = None,
    validation: Any = None,
    metric: Any = None,
    relax: Any = None,
    lams: Any = None,
    n_lams: int = 100,
    lam_min_ratio: Any = None,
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
) -> Selection:
    """Fit a path, and score each lam on held-out rows. Each fold is centred and scaled afresh.

    Args:
        folds: A count, or one label for each row. ``folds=n`` leaves one row out at a time, which
            for ridge without ``standardize`` takes only the one SVD.
        key: Shuffles a count of folds; the default is fixed. Classes and events are shared out.
        clusters: A label for each row. Rows that share one stay in the same fold.
        validation: ``(X, y)`` or ``(X, y, offset)``, a held-out set to use instead of folds.
        metric: By default the loss, averaged over rows. Or ``"mse"``, ``"mae"``, ``"zero_one"``,
            ``"auc"`` or ``"cindex"`` (the last two scored as 1 minus their value), or a JAX
            function of ``(y, eta, weight)``. Weights sum to 1, and are 0 on rows that pad a fold.
            Under Cox's loss the default is the loss of all the rows less that of the training rows.
        relax: A grid of values for ``refit``, which is tuned together with lam.

    The other arguments are those of ``path``.

    >>> X = np.random.default_rng(0).normal(size=(50, 20))
    >>> y = 3 * X[:, 0] + np.random.default_rng(1).normal(size=50)
    >>> chosen = cross_validate(X, y)
    >>> chosen.score.shape, int(chosen.best.coef.argmax()), bool(chosen.at_boundary)
    ((100,), 0, False)
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
    )  # fmt: skip
    metric, n = Metric(metric), len(task.rows.X)
    y = Response(loss, as_array("y", y), None).counted(task.rows.sample_weight)
    metric.check(task.response.loss, y, task.rows.sample_weight)
    truth = _truth(task, metric, y)
    if relax is not None:
        relax = _checked_relax(relax, task)
    if validation is None:
        require_predictable(task, "cross_validate")
        folds = Folds.of(folds, n, key, clusters, _strata(task, truth))
        _check_folds(folds, task, metric)
    elif clusters is not None or np.ndim(folds):
        raise ValueError("validation replaces the folds, so it takes no fold labels or clusters")
    stopping = stopping_rule(task, tol, max_steps, None if relax is None else EVERY_FIT)
    request = Request(Grid.of(task, lams, n_lams, lam_min_ratio), stopping)
    model = Model.of(task, context, polished=relax is not None)

    repair = None if relax is None else repair_program(task, request, relax)
    estimates = path_program(task, request) if repair is None else repair.fitted
    if not is_traced(estimates) and Status.BAD_INPUT in np.asarray(estimates.status):
        report(estimates, task, context)

    if validation is not None:
        paths = [estimates] if repair is None else [estimates, repair.refitted]
        scores = _validation_scores(paths, model, context.y_origin, truth, validation, relax)
    else:
        shortcut = task.settings.method == "spectral" and not standardize and relax is None
        shortcut &= folds.number == n and not request.grid.zeros
        on_folds = request._replace(grid=request.grid._replace(lams=estimates.lam, min_ratio=None))
        scores = fold_scores(task, on_folds, folds, truth, relax, bool(shortcut))

    grid, grid_se, status = scores.summary()
    estimates, score, score_se, chosen = _tune(estimates, repair, relax, grid, grid_se, status)
    if not is_traced(score) and np.isnan(np.asarray(score)).all():
        raise ValueError(
            "no fold could be scored: the metric is NaN on each, or its fit has no data"
        )
    remedy = "Give folds that share them out, or more data."
    report_resampled(estimates, scores.barren, task, context, remedy)
    selection = Selection.of(estimates, model, score, score_se)
    return (
        selection
        if relax is None
        else dataclasses.replace(selection, relax=chosen, score_grid=grid)
    )


def _checked_relax(relax: Any, task: Task) -> Any:
    relax = cast(as_array("relax", relax), task.dtype)
    if relax.ndim > 1 or relax.size == 0:
        raise ValueError(f"relax must be a list of numbers, not of shape {relax.shape}")
    enforce([relax_rule(relax)])
    return relax.reshape(-1)


def _strata(task: Task, truth: Truth) -> Array | None:
    """The classes for the folds to share out. Rows without weight are one more."""
    strata = truth.loss.strata(jnp.asarray(task.response.y))
    if strata is None and truth.metric.needs_classes:
        strata = (truth.y > truth.threshold).astype(task.dtype)
    return None if strata is None else jnp.where(truth.weight > 0, strata + 1, 0)


def _check_folds(folds: Folds, task: Task, metric: Metric) -> None:
    if metric.compares_rows and folds.largest == 1:
        raise ValueError(f"metric={metric.rule!r} compares rows, so a fold needs more than one")
    weight, (loss, y, _) = task.rows.sample_weight, task.response
    if is_traced((weight, folds.labels)):
        return
    labels = np.asarray(folds.labels)
    counted = np.ones(len(y), bool) if weight is None else np.asarray(weight) > 0
    if len(np.unique(labels[counted])) < 2:
        raise ValueError("all the rows that have a weight are in one fold")
    for fold in range(folds.number if loss.has_classes else 0):
        try:
            enforce(loss.sample_rules(y, counted & (labels != fold)))
        except ValueError as error:
            raise ValueError(
                f"fold {fold} holds all the rows of a class, so the other folds cannot be fitted: "
                f"{error}. Each class needs rows in two folds; drop or merge a class of one row"
            ) from None


def _truth(task: Task, metric: Metric, y: Any) -> Truth:
    """Where it can, a metric takes y as the fits do, in the form that saved its precision."""
    weight, response = shares(task.rows.sample_weight, task.rows.X), task.response
    loss, fitted = response.loss, jnp.asarray(response.counted(task.rows.sample_weight))
    known = jnp.zeros((len(y), *task.coef_shape[1:]), task.dtype)
    if response.offset is not None:
        known = (known.T + response.offset.T).T
    if _takes_fitted_form(metric, loss):
        return Truth.of(metric, loss, fitted, weight, known)
    y = jnp.asarray(cast(y, task.dtype))
    return Truth.of(metric, loss, y, weight, known + (y - fitted) if loss.location else known)


def _takes_fitted_form(metric: Metric, loss: Loss) -> bool:
    return metric.takes_differences if loss.location else not metric.is_users


def _validation_scores(
    paths: list[Estimates], model: Model, origin: Any, truth: Truth, validation: Any, relax: Any
) -> Scores:
    """Of a path, or its mixtures with its refit. ``origin`` and ``truth`` come from training."""
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be (X, y), or (X, y, offset) if the fit has an offset")
    X, y, offset = (*validation, None)[:3]
    metric, loss = truth.metric, truth.loss
    shifted = origin is not None and metric.takes_differences
    model = dataclasses.replace(model, y_origin=None) if shifted else model
    try:
        eta, *refitted = (Fit.of(path, model, True).predict(X, offset=offset) for path in paths)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in validation, which is (X, y) or (X, y, offset): {error}") from None
    y = shaped("validation's y", y, None, (eta.shape[1], *truth.y.shape[1:]))
    if len(y) == 0:
        raise ValueError("validation has no rows")
    enforce(_validation_rules(truth, y))
    y = loss.encode(y) if _takes_fitted_form(metric, loss) else y
    y = jnp.asarray(cast(y - origin if shifted else y, eta.dtype))
    truth = truth._replace(y=y, weight=shares(None, y), known=jnp.zeros_like(eta[0]))
    eta = mixtures(eta, refitted[0], relax) if refitted else eta[None]
    whole = metric.compares_rows or metric.is_users or metric.is_joint(loss)
    scores = truth.together(eta) if whole else truth.by_row(eta)
    valid = jnp.all(jnp.isfinite(eta).reshape(*eta.shape[:2], -1), axis=2)
    valid &= all_hold(_validation_rules(truth, y))
    return scores._replace(status=flagged(scores.status, valid))


def _validation_rules(truth: Truth, y: Any) -> list[Rule]:
    counted = np.ones(len(y), bool)
    rules = [finite("y", y), *truth.loss.data_rules(y, counted)]
    if truth.metric.is_joint(truth.loss):
        rules += truth.loss.sample_rules(y, counted)
    return [rule._replace(name=f"validation's {rule.name}") for rule in rules]


@jax.jit
def _tune(
    estimates: Estimates,
    repair: Repair | None,
    relax: Array,
    grid: Array,
    grid_se: Array,
    status: Array,
) -> tuple[Estimates, Array, Array, Array | None]:
    """The path and the scores at the best value of ``relax``, flagged wherever a fold failed."""
    row, chosen = jnp.int32(0), None
    if repair is not None:
        status = flagged(status, jnp.all(relax_rule(relax).holds(relax)))
        own = mixture_statuses(repair.fitted.status, repair.refitted.status, relax)
        row = jnp.argmin(jnp.min(eligible_scores(grid, worse(own, status)), axis=1))
        estimates, chosen = repair.relaxed(row), relax[row]
    status = status[row]
    valid = (status != Status.BAD_INPUT) & ~jnp.all(jnp.isnan(grid))
    coef, intercept = (choose(valid, x, jnp.nan) for x in estimates[:2])
    status = flagged(worse(estimates.status, status), valid)
    return (
        estimates._replace(coef=coef, intercept=intercept, status=status),
        grid[row],
        grid_se[row],
        chosen,
    )
