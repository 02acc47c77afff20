"""The race on one case: each contestant climbs its ladder of tolerances, and is timed there."""

import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.case import Case
from benchmarks.environment import CORES
from benchmarks.processes import Processes
from benchmarks.protocol import Contestant, Request, Run

ACCURACIES = {"everyday": 1e-6, "tight": 1e-10}
PATIENCE = 3.0  # a peer's call is killed at this many times the best peer's time,
GRACE = 1.0  # plus these seconds, as a restart costs about that
CONTENDING = 1.5  # a peer this much slower than the best gets no tighter tolerance
STEADY = 1.0  # seconds; a longer call is timed only once
OUR_LONGEST_CALL = 60.0  # seconds


def log(line: str) -> None:
    print(time.strftime("%X"), line, file=sys.stderr)


class Race:
    """Runs contestants on one case, and keeps the least score that any of them reached.

    Times are seconds for one replicate on the whole machine. ``best`` is the best peer's so far.
    No peer's call runs for more than ``longest_call`` seconds.
    """

    def __init__(
        self, case: Case, file: Path, processes: Processes, sample: int, longest_call: float
    ) -> None:
        self.case = case
        self.processes = processes
        self._file = file
        self._longest_call = longest_call
        self._sample = min(sample, len(case.Y))
        self._optimum = np.full((self._sample, len(case.lams)), case.best_known)
        self._runs: dict[str, dict[float | None, Run]] = {}
        self._timed: set[tuple[str, float | None]] = set()  # the runs that need no repeats
        self._killed_at: dict[str, float] = {}
        self._compiled: set[str] = set()  # those of ours whose process has made a call

    def error(self, run: Run) -> float:
        """The worst excess over the optimum, as a share of the null objective."""
        if not np.isfinite(run.score).all():
            return math.inf
        return float(np.max(run.score - self._optimum))

    def run(self, who: Contestant, tol: float | None, best: float = math.inf) -> Run | None:
        """One call, unless it was made before. ``None`` if it was cut off or failed."""
        return self._runs.get(who.name, {}).get(tol) or self._call(who, tol, best, repeat=False)

    def time(self, who: Contestant, run: Run | None, best: float = math.inf) -> Run | None:
        """The fastest of several calls like ``run``, without compilation."""
        if run is None:
            return None
        if (who.name, run.tol) in self._timed or run.seconds > PATIENCE * best:
            return self._runs[who.name][run.tol]
        return self._call(who, run.tol, math.inf, repeat=True)

    def climb(self, who: Contestant, accuracy: float, best: float = math.inf) -> Run | None:
        """The timed run at the loosest tolerance that reaches ``accuracy``."""
        tolerances, runs = who.ladder.tolerances, self._runs.get(who.name, {})
        tried = [i for i, tol in enumerate(tolerances) if tol in runs]
        failures = [i for i in tried if self.error(runs[tolerances[i]]) > accuracy]
        failed, rung, passed = -1, max(failures, default=tolerances.index(who.ladder.start)), None
        while rung > failed and (run := self.run(who, tolerances[rung], best)):
            if self.error(run) <= accuracy:
                passed, rung = run, rung - 1
            elif passed or self._outpaced(who, run, best):
                break
            else:  # Skip the rungs that must fail. If that overshoots, the first branch walks back.
                skip = int(math.log10(min(self.error(run), 1) / accuracy) / who.ladder.gain)
                failed, rung = rung, min(rung + max(1, skip), len(tolerances) - 1)
        return self.time(who, passed, best)

    def fastest(self, peers: Sequence[Contestant], accuracy: float) -> dict[str, Run]:
        """The timed run of each peer that reaches ``accuracy`` without being cut off."""
        runs: dict[str, Run] = {}
        for peer in peers:
            best = min((run.seconds for run in runs.values()), default=math.inf)
            if run := self.climb(peer, accuracy, best):
                runs[peer.name] = run
        return runs

    def _outpaced(self, who: Contestant, run: Run, best: float) -> bool:
        """Whether the peer is too slow already. One cold or unlucky call does not decide that."""
        if run.seconds <= CONTENDING * best:
            return False
        return (self.time(who, run, best) or run).seconds > CONTENDING * best

    def _call(self, who: Contestant, tol: float | None, best: float, repeat: bool) -> Run | None:
        killed_at = self._killed_at.get(who.name, 0)
        longest = self._longest_call if who.is_peer else OUR_LONGEST_CALL
        if killed_at > CONTENDING * best or killed_at >= longest:
            return None
        # In a batch a peer runs on one thread, and is credited with perfect scaling.
        credit = CORES if who.is_peer and self.case.is_batch else 1
        scale = credit * (self._sample if who.is_peer else len(self.case.Y))
        limit = min(PATIENCE * best * scale + GRACE, longest)
        request = Request(who.entry, who.options, self._file, self._sample, tol, repeat, limit)
        run = self.processes.ask(who, request, CORES // credit)
        line = f"  {who.name:38} tol {tol!s:6}"
        if run is None:
            self._killed_at[who.name] = limit / scale
            self._compiled.clear()
            log(f"{line} stopped")
            return None
        earlier = self._runs.get(who.name, {})
        seconds = min(run.seconds / credit, earlier[tol].seconds if tol in earlier else math.inf)
        run = run._replace(seconds=seconds)
        warm = who.is_peer or who.name in self._compiled
        self._compiled.add(who.name)
        if repeat or (warm and run.seconds * scale > STEADY):
            self._timed.add((who.name, tol))
        line += f" {run.seconds * 1e3:10.3f} ms"
        if run.score.size:
            self._optimum = np.minimum(self._optimum, run.score)
            line += f"  error {self.error(run):.0e}"
        log(line)
        self._runs.setdefault(who.name, {})[tol] = run
        return run
