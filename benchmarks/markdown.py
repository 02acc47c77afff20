"""Figures as Markdown, and their place on the page."""

import math
from collections.abc import Sequence
from pathlib import Path

MISSING = "–"


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return MISSING
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e6:.0f} MB" if math.isfinite(n_bytes) else MISSING


def ratio(value: float) -> str:
    return f"{value:.2f}×" if math.isfinite(value) else MISSING


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def geometric_mean(values: Sequence[float]) -> float:
    return math.prod(values) ** (1 / len(values))


def summary(label: str, speedups: Sequence[float], target: tuple[float, float] | None) -> str:
    """A list item. A case that we did not finish counts as 0; one that no peer did is left out."""
    counted = [0.0 if math.isnan(value) else value for value in speedups if value != math.inf]
    if not counted:
        return f"- {label}: no peer finished."
    mean, worst = geometric_mean(counted), min(counted)
    line = f"- {label}: geometric mean {ratio(mean)}, worst case {ratio(worst)}."
    if target:
        met = mean >= target[0] and worst >= target[1]
        wanted = " and ".join(f"{value:g}×" for value in dict.fromkeys(target))
        line += f" Target {wanted}: {verdict(met)}."
    return line


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def rewrite(page: Path, suite: str, text: str) -> None:
    """Replace what lies between the suite's markers. A new suite gets a section at the end."""
    begin, end = f"<!-- begin {suite} -->", f"<!-- end {suite} -->"
    old = page.read_text(encoding="utf-8")
    if begin not in old:
        old += f"\n## {suite}\n\n{begin}\n{end}\n"
    before, after = old[: old.index(begin)], old[old.index(end) :]
    page.write_text(f"{before}{begin}\n\n{text}\n\n{after}", encoding="utf-8")
