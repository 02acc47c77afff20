"""What the race asks of a contestant, and what it gets back."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Case

# The newest pickle protocol in which NumPy 1, which the peers need, reads the arrays of NumPy 2.
PICKLE = 4


class Ladder(NamedTuple):
    """A package's tolerances, from the loosest; ``None`` is its default.

    The search begins at ``start``, and expects ``gain`` decades of accuracy from each rung. Both
    only save time: it ends on the loosest rung that is accurate.
    """

    tolerances: tuple[float | None, ...] = (None,)
    start: float | None = None
    gain: float = 1.0


@dataclasses.dataclass(frozen=True)
class Contestant:
    """One way to run one package.

    Attributes:
        name: As the tables show it.
        entry: ``"module:function"`` under ``benchmarks``. The function takes the case and the
            options, and returns a ``Solver``.
        ladder: Its tolerances; none for an exact method.
        options: Keywords for the entry.
        suits: Whether it is worth starting on a case.
        bar: For a peer, the speed-up that each of its cases must reach, if not the suite's.
    """

    name: str
    entry: str
    ladder: Ladder = Ladder()
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    suits: Callable[[Case], bool] = lambda case: True
    bar: float | None = None

    @property
    def is_peer(self) -> bool:
        return self.entry.startswith("peers.")

    def variant(self, label: str, **changes: Any) -> "Contestant":
        return dataclasses.replace(self, name=f"{self.name} ({label})", **changes)


class Solution(NamedTuple):
    """One timed call: seconds for each replicate, and a path for each. The rest is ours alone."""

    seconds: float
    coef: Any = ()
    intercept: Any = ()
    converged: bool = True
    memory: float = np.nan
    memory_limit: float = np.nan


Solver = Callable[[float | None], Solution]


class Request(NamedTuple):
    """Solve the pickled ``case`` at ``tol``, and judge the first ``sample`` replicates.

    A peer solves only those. The worker ends itself when a call takes over ``limit`` seconds.
    """

    entry: str
    options: Mapping[str, Any]
    case: Path
    sample: int
    tol: float | None
    repeat: bool
    limit: float


class Run(NamedTuple):
    """A ``Solution`` whose paths are replaced by their scores, (sample, lams)."""

    tol: float | None
    seconds: float
    score: np.ndarray
    converged: bool
    memory: float
    memory_limit: float
