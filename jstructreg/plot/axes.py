"""What all the pictures share: the axes, the scale of lam, names, and the mark of a failed fit."""

import re
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text

from jstructreg.simulate.metrics import BUILT_IN
from jstructreg.solvers.certificate import Status

FAILED = "not converged"
GREY = "0.72"
_UNNAMED = re.compile(r"_child\d+|_nolegend_")
"""What matplotlib calls a line that has no label."""


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}")
    return ax


def require(name: str, value: Any, kinds: Any, makers: str) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"{name} must be the result of {makers}, not a {type(value).__name__}")


def refuse_batch(name: str, shape: tuple[int, ...]) -> None:
    """``shape`` is that of the axes that a picture has no place for."""
    if shape:
        raise ValueError(
            f"{name} is a batch of shape {shape}, and a picture shows one; "
            f"pick it with jax.tree.map(lambda x: x[0], {name})"
        )


def falling(lams: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lams from the largest down, and their places."""
    lams = np.asarray(lams, float)
    if not np.isfinite(lams).any():
        raise ValueError(
            "there is nothing to draw: no lam is finite, as after bad input or in an Estimate "
            "that was not given lam="
        )
    order = np.argsort(-lams, kind="stable")
    return lams[order], order


def lam_axis(ax: Axes, lams: np.ndarray) -> None:
    """Logarithmic and falling, so that models grow to the right. A last, linear part reaches 0."""
    positive = lams[lams > 0]
    if len(positive) and np.any(lams == 0):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.4)
    elif len(positive) and ax.get_xscale() != "symlog":
        ax.set_xscale("log")
    if len(positive):
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(lambda lam, _: _minor_label(lam, *ax.get_xlim()))
    ax.set_xmargin(0.02)
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("lam")


def _minor_label(lam: float, *ends: float) -> str:
    """Only an axis that holds few powers of ten needs more labels."""
    low, high = sorted(ends)
    needed = high < 4 * low or (high < 50 * low and f"{lam:e}"[0] in "25")
    return f"{lam:g}" if needed else ""


def failed(status: Any) -> np.ndarray:
    return np.asarray(status) != Status.CONVERGED


def mark_failed(ax: Axes, places: np.ndarray) -> None:
    """Crosses along the foot, since a failed fit may have no value to stand at."""
    if len(places):
        ax.plot(
            places, np.full(len(places), 0.02), "x", color="crimson", markersize=5, label=FAILED,
            transform=ax.get_xaxis_transform(),
        )  # fmt: skip


def verbatim(*texts: Text) -> None:
    """A user's name is not TeX."""
    for text in texts:
        text.set(parse_math=False, usetex=False)


def name_metric(axis: Any, metric: str, more: str = "") -> None:
    verbatim(
        axis.set_label_text((metric.replace("_", " ") if metric in BUILT_IN else metric) + more)
    )


def legend(ax: Axes) -> None:
    """Of all that has a label, once each. Matplotlib's own would drop a name that starts with _."""
    entries = {str(line.get_label()): line for line in ax.lines}
    entries = {k: v for k, v in entries.items() if not _UNNAMED.fullmatch(k)}
    handles, labels = ax.get_legend_handles_labels()
    named = {**entries, **dict(zip(labels, handles, strict=True))}
    if not named:
        return
    box = ax.legend(list(named.values()), ["."] * len(named), edgecolor="none", fontsize="small")
    for text, name in zip(box.get_texts(), named, strict=True):
        verbatim(text)
        text.set_text(name)


def chosen(name: str, wanted: Any, known: Sequence[str]) -> list[str]:
    """One name, several, or by default all."""
    names = list(known if wanted is None else [wanted] if isinstance(wanted, str) else wanted)
    if not names or not set(names) <= set(known):
        raise ValueError(f"{name} must be among {list(known)}, not {wanted!r}")
    return names
