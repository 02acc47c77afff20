"""The estimators of a study, side by side."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jstructreg.plot.axes import axes, chosen, failed, name_metric, require, verbatim
from jstructreg.simulate.result import Average, Study

_MOST_DOTS = 500


def study_comparison(
    study: Study,
    ax: Axes | None = None,
    *,
    metric: str = "prediction_error",
    estimators: Any = None,
    baseline: str | None = None,
) -> Axes:
    """A row for each estimator: its replicates, their quartiles, and the mean within two errors.

    A path is shown at the lam of its least mean prediction error.

    Args:
        estimators: The names of those to draw, from the top; by default, all.
        baseline: An estimator to subtract, replicate by replicate, so that the errors are paired.
    """
    require("study", study, Study, "risk_study")
    known = list(study.metrics)
    names = chosen("estimators", estimators, known)
    base = 0.0 if baseline is None else _sample(study, baseline, metric)
    samples = {name: _sample(study, name, metric) - base for name in names if name != baseline}

    ax = axes(ax)
    if baseline is not None:
        ax.axvline(0, color="0.3", linewidth=0.8)
    for row, (name, values) in enumerate(samples.items()):
        _draw_row(ax, row, values[~np.isnan(values)], f"C{known.index(name)}")
    labels = [
        with_failures(study, name, "\n") + "\nat its best lam" * (study.status[name].ndim > 1)
        for name in samples
    ]
    ax.set_yticks(range(len(labels)), labels)
    verbatim(*ax.get_yticklabels())
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    name_metric(ax.xaxis, metric, "" if baseline is None else f", less that of {baseline}")
    return ax


def with_failures(study: Study, name: str, space: str = " ") -> str:
    count = study.failed[name]
    return f"{name}" + f"{space}({count} of {study.status[name].size} fits failed)" * (count > 0)


def _sample(study: Study, name: str, metric: str) -> np.ndarray:
    """The metric in each replicate, with NaN where the fit failed."""
    values = study.values(name, metric)
    values = np.where(failed(study.status[name]), np.nan, values)
    if values.ndim == 1:
        return values
    risk = study.average(name, warn=False).mean
    return values[:, np.argmin(np.nan_to_num(risk, nan=np.inf))]


def _draw_row(ax: Axes, row: int, values: np.ndarray, colour: str) -> None:
    if len(values) == 0:
        return
    count = min(len(values), _MOST_DOTS)
    dots = np.sort(values)[np.linspace(0, len(values) - 1, count).round().astype(int)]
    heights = row + np.random.default_rng(0).uniform(-0.26, 0.26, count)
    ax.scatter(dots, heights, s=6, color=colour, alpha=max(0.3, count**-0.25), linewidths=0)
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75], method="nearest")
    box = [low, high, high, low, low, np.nan, median, median]
    sides = 0.3 * np.array([-1, -1, 1, 1, -1, np.nan, -1, 1])
    ax.plot(box, row + sides, color=colour, linewidth=1.1)
    mean, se, _ = Average.of(values, np.ones(len(values), bool))
    ax.errorbar(mean, row, xerr=2 * se, fmt="o", color="black", markersize=3.5, capsize=3)
