"""A line for each column of X: its coefficient, or how often it is selected."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.optimize import isotonic_regression

from jstructreg.fitting.exact import ExactPath
from jstructreg.fitting.grid import require_count
from jstructreg.fitting.result import Fit
from jstructreg.plot.axes import (
    GREY,
    axes,
    failed,
    falling,
    lam_axis,
    legend,
    mark_failed,
    refuse_batch,
    require,
    verbatim,
)
from jstructreg.selection.stability import Stability

_MOST_LINES = 1000
_BETWEEN_KNOTS = 300


def coefficient_path(
    path: Fit | ExactPath,
    ax: Axes | None = None,
    *,
    against: str = "lam",
    response: int | None = None,
    n_labels: int = 10,
    feature_names: Any = None,
) -> Axes:
    """The coefficients along a path, with the ``n_labels`` largest in colour and named.

    Args:
        against: ``"lam"``, or ``"norm"`` for the l1 norm of the coefficients.
        response: Which of several responses or classes; by default, the norm over them all.
        feature_names: In place of those that the path remembers.
    """
    require("path", path, Fit | ExactPath, "jsr.path or jsr.exact_path")
    if against not in ("lam", "norm"):
        raise ValueError(f"against must be 'lam' or 'norm', not {against!r}")
    if isinstance(path, ExactPath):
        refuse_batch("path", np.shape(path.n_knots))
        lams, coef = _along_knots(path, dense=against == "lam")
        fell_short = np.zeros(len(lams), bool)
    else:
        refuse_batch("path", path.lam.shape[: path.lam.ndim - path._is_path])
        if not path._is_path:
            raise ValueError("path is a single fit; jsr.path gives one for each lam")
        lams, order = falling(path.lam)
        coef, fell_short = np.asarray(path.coef)[order], failed(path.status)[order]
    places = lams if against == "lam" else np.abs(coef).reshape(len(lams), -1).sum(axis=1)
    values, title = _one_value_a_column(coef, response)
    names = _names(path.feature_names if feature_names is None else feature_names, values)
    require_count("n_labels", n_labels, least=0)

    ax = axes(ax)
    ax.axhline(0, color="0.3", linewidth=0.6)
    if against == "lam":
        lam_axis(ax, lams)
    else:
        ax.set(xlabel="l1 norm of the coefficients", xmargin=0.02)
    if isinstance(path, ExactPath) and len(path.knots) <= 40:
        for place in places[np.isin(lams, np.asarray(path.knots))]:
            ax.axvline(place, color="0.9", linewidth=0.6, zorder=0)
    ax.set_ylabel(title)
    mark_failed(ax, places[fell_short])
    _draw_columns(ax, places, values, names, n_labels)
    legend(ax)
    return ax


def stability_path(
    stability: Stability,
    ax: Axes | None = None,
    *,
    threshold: float | None = None,
    n_labels: int = 10,
    feature_names: Any = None,
) -> Axes:
    """How often each column is selected, with up to ``n_labels`` of the chosen ones named.

    ``threshold`` draws a line at that frequency.
    """
    require("stability", stability, Stability, "jsr.stability_selection")
    refuse_batch("stability", stability.frequency.shape[:-2])
    require_count("n_labels", n_labels, least=0)
    lams, order = falling(stability.lams)
    frequency, count = np.asarray(stability.frequency)[order], int(np.sum(stability.selected))
    names = _names(stability.feature_names if feature_names is None else feature_names, frequency)

    ax = axes(ax)
    lam_axis(ax, lams)
    ax.set(ylabel="frequency of selection", ylim=(-0.05, 1.05))
    if threshold is not None:
        ax.axhline(threshold, color="0.2", linestyle="--", linewidth=0.8)
    mark_failed(ax, lams[failed(stability.status)[order]])
    _draw_columns(ax, lams, frequency, names, min(n_labels, count), count)
    legend(ax)
    return ax


def _along_knots(path: ExactPath, dense: bool) -> tuple[np.ndarray, np.ndarray]:
    """The lams and coefficients. A logarithmic axis bends the pieces, which then need points."""
    knots, order = falling(path.knots)
    coef, positive = np.asarray(path.coef)[order], knots[knots > 0]
    if not dense or len(positive) == 0:
        return knots, coef
    lams = np.geomspace(positive[0], max(positive[-1] / 10, knots[-1]), _BETWEEN_KNOTS)
    lams = np.union1d(knots, lams)[::-1]
    values = np.zeros((len(lams), coef.shape[1]), coef.dtype)
    for j in np.flatnonzero(coef.any(axis=0)):
        values[:, j] = np.interp(-lams, -knots, coef[:, j])
    return lams, values


def _one_value_a_column(coef: np.ndarray, response: int | None) -> tuple[np.ndarray, str]:
    coef = coef.reshape(*coef.shape[:2], -1)
    count = coef.shape[2]
    if response is None and count > 1:
        return np.linalg.norm(coef, axis=2), f"norm of a column's {count} coefficients"
    require_count("response", response := 0 if response is None else response, least=0)
    if response >= count:
        raise ValueError(f"response must be below the path's {count} responses, not {response}")
    return coef[..., response], "coefficient" + f" for response {response}" * (count > 1)


def _names(given: Any, values: np.ndarray) -> list[str]:
    p = values.shape[1]
    names = [f"x{j}" for j in range(p)] if given is None else [str(name) for name in given]
    if len(names) != p:
        raise ValueError(f"feature_names must hold {p} names, one a column, not {len(names)}")
    return names


def _draw_columns(
    ax: Axes,
    places: np.ndarray,
    values: np.ndarray,
    names: list[str],
    n_named: int,
    n_dark: int = 0,
) -> None:
    """By falling size: named lines, dark ones, grey ones, and one band that covers the rest."""
    sizes = np.max(np.abs(values), axis=0, where=np.isfinite(values), initial=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, plain, rest = np.split(ranked, [n_named, n_named + _MOST_LINES])
    if len(rest):
        band = values[:, rest]
        ax.fill_between(places, band.min(axis=1), band.max(axis=1), color=GREY, linewidth=0)
    segments = np.stack(np.broadcast_arrays(places, values.T[plain]), axis=-1)
    colours = ["0.25" if n_named + k < n_dark else GREY for k in range(len(plain))]
    ax.add_collection(
        LineCollection(list(segments[::-1]), colors=colours[::-1], linewidths=0.6, zorder=1.5),
        autolim=False,
    )
    ax.update_datalim(segments.reshape(-1, 2))
    marker = "o" if np.nanmin(places) == np.nanmax(places) else ""
    lines = [ax.plot(places, values[:, j], linewidth=1.5, marker=marker)[0] for j in named]
    ax.autoscale_view()
    _name_ends(ax, lines, [names[j] for j in named])


def _name_ends(ax: Axes, lines: list, names: list[str]) -> None:
    """Each name in the right margin, as near to the end of its line as the others allow."""
    if not lines:
        return
    points = [line.get_xydata() for line in lines]
    ends = np.array([xy[np.isfinite(xy[:, 1])][-1] for xy in points])
    low, high = ax.get_ylim()
    order = np.argsort(ends[:, 1])
    gap = min(0.05, 1 / len(lines))
    steps = gap * np.arange(len(lines))
    wanted = isotonic_regression((ends[order, 1] - low) / (high - low) - steps).x
    for k, height in zip(order, np.clip(wanted, 0, 1 - steps[-1]) + steps, strict=True):
        colour = lines[k].get_color()
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.5, "relpos": (0, 0.5)}
        label = ax.annotate(
            names[k], tuple(ends[k]), (1.025, height), textcoords="axes fraction", color=colour,
            fontsize="small", verticalalignment="center", arrowprops=leader | {"linestyle": ":"},
        )  # fmt: skip
        verbatim(label)
