"""A suite that times ``risk_study`` against its own fits, and against the peers' loops."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from benchmarks import markdown as md
from benchmarks.case import Case
from benchmarks.protocol import Contestant, Run
from benchmarks.race import ACCURACIES, Race

MOST_COST, MOST_GROWTH, LEAST_SPEED_UP = 1.2, 1.1, 4.0
SIZES = 1_000, 100_000
STUDY = Contestant("risk_study", "ours_studies:study")
FITS = Contestant("the fits alone", "ours_studies:fits")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Simulated(Case):
    """A case with its truth, and the name of the function of jstructreg that is studied.

    With ``random``, each replicate draws its own X. ``grows`` asks for the memory at ``SIZES``.
    """

    coef: np.ndarray
    estimator: str
    random: bool = False
    grows: bool = False


class Result(NamedTuple):
    """Seconds for one replicate: the study's, then its fits'."""

    wall: list[float]
    cpu: list[float]
    memory: list[Run | None]
    peers: dict[str, Run] | None
    accurate: bool


@dataclasses.dataclass(frozen=True)
class Studies:
    """The ``peers`` run where the estimator is cross-validation."""

    peers: Sequence[Contestant]
    sample: ClassVar[int] = 2
    longest_call: ClassVar[float] = 15.0

    def measure(self, race: Race) -> Result:
        def timed(who: Contestant) -> Run | None:
            return race.time(who, race.run(who, None))

        def in_fresh_process(size: int) -> Run | None:
            race.processes.end("ours")
            return race.run(STUDY.variant(f"{size:,}", options={"replicates": size}), None)

        case, everyday = race.case, ACCURACIES["everyday"]
        assert isinstance(case, Simulated)
        wall = [timed(who) for who in (STUDY, FITS)]
        cpu = [timed(who.variant("CPU time", options={"cpu": True})) for who in (STUDY, FITS)]
        memory = [in_fresh_process(size) for size in SIZES] if case.grows else []
        peers, accurate = None, False
        if case.estimator == "cross_validate":
            peers = race.fastest(self.peers, everyday)
            accurate = wall[0] is not None and race.error(wall[0]) <= everyday
        wall, cpu = ([run.seconds if run else math.nan for run in runs] for runs in (wall, cpu))
        return Result(wall, cpu, memory, peers, accurate)

    def report(self, results: Mapping[str, Result]) -> list[str]:
        blocks = ["### Cost of a replicate", *_cost(results)]
        if grown := {case: result.memory for case, result in results.items() if result.memory}:
            blocks += ["### Peak memory", _memory(grown)]
        if raced := {case: result for case, result in results.items() if result.peers is not None}:
            blocks += ["### Cross-validated Lassos", *self._against_peers(raced)]
        return blocks

    def _against_peers(self, results: Mapping[str, Result]) -> list[str]:
        rows, speed_ups = [], []
        for case, result in results.items():
            runs = result.peers or {}
            seconds = [
                runs[who.name].seconds if who.name in runs else math.inf for who in self.peers
            ]
            ours = result.wall[0] if result.accurate else math.nan
            speed_ups.append(min(seconds) / ours)
            rows.append([case, *map(md.duration, [ours, *seconds]), md.ratio(speed_ups[-1])])
        header = ["case", STUDY.name, *(who.name for who in self.peers), "speed-up"]
        return [md.table(header, rows), md.summary("everyday", speed_ups, (LEAST_SPEED_UP,) * 2)]


def _cost(results: Mapping[str, Result]) -> list[str]:
    ratios = {case: [a / b for a, b in (r.wall, r.cpu)] for case, r in results.items()}
    rows = [[c, *map(md.duration, results[c].wall), *map(md.ratio, ratios[c])] for c in results]
    worst = float(np.max([wall for wall, _ in ratios.values()]))
    return [
        md.table(["case", STUDY.name, FITS.name, "ratio", "ratio of CPU time"], rows),
        f"- Worst case {md.ratio(worst)}. Target {MOST_COST:g}×: {md.verdict(worst <= MOST_COST)}.",
    ]


def _memory(results: Mapping[str, Sequence[Run | None]]) -> str:
    rows = []
    for case, runs in results.items():
        few, many = (run.memory if run else math.nan for run in runs)
        verdict = md.verdict(many <= MOST_GROWTH * few)
        rows.append([case, md.size(few), md.size(many), f"{md.ratio(many / few)}: {verdict}"])
    sizes = (f"{size:,} replicates" for size in SIZES)
    return md.table(["case, less its result", *sizes, "growth"], rows)
