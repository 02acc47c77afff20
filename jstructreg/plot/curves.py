"""One number against lam: a score that chooses it, or a risk."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jstructreg.plot.axes import (
    GREY,
    axes,
    chosen,
    failed,
    falling,
    lam_axis,
    legend,
    mark_failed,
    name_metric,
    refuse_batch,
    require,
)
from jstructreg.plot.study import with_failures
from jstructreg.selection.result import Selection
from jstructreg.simulate.result import Study
from jstructreg.theory.ridge import RidgeRisk

_RIDGE_PREFIXES = {"prediction_error": "prediction_", "estimation_error": ""}


def selection_curve(selection: Selection, ax: Axes | None = None, *, relax: Any = None) -> Axes:
    """The score of each lam, within one standard error if it has one, and the lams chosen.

    After a search over ``relax`` each of its values has a curve; give that grid to name them.
    """
    require("selection", selection, Selection, "jsr.cross_validate, linselect or a criterion")
    refuse_batch("selection", selection.score.shape[:-1])
    lams, order = falling(selection.path.lam)
    score = _finite(selection.score)[order]
    others = np.zeros((0, len(lams))) if selection.score_grid is None else selection.score_grid
    if relax is not None and np.size(relax) != len(others):
        raise ValueError(f"relax must be the {len(others)} values that were tried, not {relax!r}")

    ax = axes(ax)
    lam_axis(ax, lams)
    name = "score" if selection.relax is None else f"relax = {float(selection.relax):.3g}"
    error = None if selection.score_se is None else _finite(selection.score_se)[order]
    colour = _curve(ax, lams, score, error, name + " ± one standard error" * (error is not None))
    for k, row in enumerate(_finite(others)[:, order]):
        if not np.array_equal(row, score, equal_nan=True):
            label = "other relax" if relax is None else f"relax = {np.ravel(relax)[k]:.3g}"
            own = GREY if relax is None else None
            ax.plot(lams, row, color=own, linewidth=1, zorder=1.5, label=label)
    for title, fit, dashes in (("best", selection.best, "--"), ("one SE", selection.one_se, ":")):
        if fit is not None:
            label = f"{title}: lam = {float(fit.lam):.3g}, df = {int(fit.df)}"
            ax.axvline(
                float(fit.lam), ymax=0.65, color="0.2", linestyle=dashes, linewidth=1, label=label
            )
            here = lams == float(fit.lam)
            ax.plot(lams[here], score[here], "o", color=colour, markeredgecolor="white")
    mark_failed(ax, lams[failed(selection.path.status)[order]])
    ax.set_ylabel("score" if error is None else "held-out score")
    legend(ax)
    return ax


def risk_curve(
    risk: Study | RidgeRisk,
    ax: Axes | None = None,
    *,
    metric: str = "prediction_error",
    estimators: Any = None,
) -> Axes:
    """Risk against lam, from a study or from ridge's formulas.

    A study's paths show the mean of ``metric`` within two standard errors, at the mean of each
    lam over the replicates. An estimator that returns one fit is a level line. The formulas show
    squared bias, variance and their sum, for ``"prediction_error"`` or ``"estimation_error"``.

    Args:
        estimators: The names of those to draw; by default, all of the study's.
    """
    require("risk", risk, Study | RidgeRisk, "risk_study or ridge_bias_variance")
    if isinstance(risk, Study):
        ax = _simulated(ax, risk, metric, chosen("estimators", estimators, list(risk.metrics)))
    else:
        ax = _exact(ax, risk, chosen("metric", metric, list(_RIDGE_PREFIXES))[0])
    name_metric(ax.yaxis, metric)
    legend(ax)
    return ax


def _exact(ax: Axes | None, risk: RidgeRisk, metric: str) -> Axes:
    refuse_batch("risk", risk.risk.shape[:-1])
    lams, order = falling(np.atleast_1d(risk.lams))
    ax = axes(ax)
    lam_axis(ax, lams)
    for part, dashes in (("squared_bias", "--"), ("variance", ":"), ("risk", "-")):
        values = np.atleast_1d(getattr(risk, _RIDGE_PREFIXES[metric] + part))[order]
        _curve(ax, lams, values, None, part.replace("_", " "), linestyle=dashes)
    return ax


def _simulated(ax: Axes | None, study: Study, metric: str, names: list[str]) -> Axes:
    averages = {name: study.average(name, metric, warn=False) for name in names}
    paths = [name for name in names if study.status[name].ndim > 1]
    if not paths:
        raise ValueError(f"none of {names} returns a path; study_comparison draws single fits")
    grids = {name: falling(_mean_lams(study.metrics[name]["lam"])) for name in paths}
    ax = axes(ax)
    lam_axis(ax, np.concatenate([lams for lams, _ in grids.values()]))
    for name, (mean, se, _) in averages.items():
        label = with_failures(study, name)
        if name in grids:
            lams, order = grids[name]
            _curve(ax, lams, mean[order], 2 * se[order], label)
            mark_failed(ax, lams[failed(study.status[name]).sum(axis=0)[order] > 0])
        else:
            lams = np.concatenate([lams for lams, _ in grids.values()])
            ends = np.array([np.nanmax(lams), np.nanmin(lams)])
            _curve(ax, ends, np.full(2, mean), 2 * se, label, linestyle="--", linewidth=1.2)
    return ax


def _mean_lams(lams: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(lams).mean(axis=0).filled(np.nan)


def _curve(
    ax: Axes, lams: np.ndarray, values: np.ndarray, error: Any, label: str, **style: Any
) -> Any:
    """A line with its band, and its colour. A value with no neighbour to join is a dot."""
    shown = np.pad(np.isfinite(values), 1)
    alone = list(np.flatnonzero(shown[1:-1] & ~shown[:-2] & ~shown[2:]))
    (line,) = ax.plot(lams, values, marker="o" if alone else "", markevery=alone or None, **style)
    line.set_label(label)
    if error is not None:
        ax.fill_between(
            lams, values - error, values + error, color=line.get_color(), alpha=0.2, linewidth=0
        )
    return line.get_color()


def _finite(values: Any) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)
