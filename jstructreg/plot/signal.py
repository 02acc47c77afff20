"""Fitted values along one variable, over the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jstructreg.fitting.result import Fit, summarise
from jstructreg.fitting.task import shaped
from jstructreg.plot.axes import GREY, axes, failed, legend, refuse_batch, require


def fitted_signal(
    fits: Fit | Mapping[str, Fit],
    ax: Axes | None = None,
    *,
    X: Any = None,
    y: Any = None,
    positions: Any = None,
    truth: Any = None,
    offset: Any = None,
) -> Axes:
    """The fitted mean of one fit, or of several by name, at each row of X.

    Args:
        X: As in ``predict``. A fit with ``X=None`` needs none, and is drawn in steps.
        offset: As in ``predict``.
        y: The data, drawn as dots; one value a row.
        truth: The true mean, drawn as a dashed line.
        positions: Each row's place along the axis, in any order; by default, its index.
    """
    named = fits if isinstance(fits, Mapping) else {"fit": fits}
    if not named:
        raise ValueError("fits is empty; give a Fit, or a dictionary of them by name")
    curves = {name: _fitted(fit, X, offset) for name, fit in named.items()}
    if len(shapes := {curve.shape for curve in curves.values()}) > 1:
        raise ValueError(f"fits must be of signals of one length, not {sorted(shapes)}")
    (n,) = shapes.pop()
    positions = np.arange(n) if positions is None else np.asarray(positions)
    if positions.shape != (n,):
        raise ValueError(f"positions must be ({n},), one a row, not {positions.shape}")
    order = np.argsort(positions, kind="stable")
    y, truth = (
        None if values is None else np.ravel(shaped(name, values, None, (n,), (n, 1)))
        for name, values in (("y", y), ("truth", truth))
    )

    ax = axes(ax)
    drawstyle = "steps-mid" if X is None else "default"
    if y is not None:
        size = 4 if n <= 500 else 2
        ax.plot(positions, y, ".", color=GREY, markersize=size, label="data", rasterized=n > 5000)
    if truth is not None:
        ax.plot(
            positions[order], truth[order], "k--", linewidth=1.1, label="truth", zorder=3,
            drawstyle=drawstyle,
        )  # fmt: skip
    for name, curve in curves.items():
        status = named[name].status
        label = f"{name} ({summarise(status)})" if failed(status) else str(name)
        ax.plot(positions[order], curve[order], linewidth=1.6, label=label, drawstyle=drawstyle)
    ax.set_xmargin(0.01)
    legend(ax)
    return ax


def _fitted(fit: Fit, X: Any, offset: Any) -> np.ndarray:
    require("fits", fit, Fit, "jsr.fit, or a dictionary of such")
    if fit._is_path:
        raise ValueError("fits holds a path; pick its lams, as in {'smooth': path[10]}")
    refuse_batch("fits", fit.lam.shape)
    if X is None and not fit._model.settings.identity:
        raise ValueError("this fit had a design, so give X, the rows at which to draw it")
    values = np.asarray(fit.predict(X, kind="response", offset=offset))
    if values.size != len(values):
        raise ValueError(f"a signal has one response, but this fit has {values.shape[1]}")
    return values.ravel()
