"""A suite that races jstructreg against its peers at equal accuracy."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks import markdown as md
from benchmarks.case import N_LAMS
from benchmarks.protocol import Contestant, Run
from benchmarks.race import ACCURACIES, Race

CERTIFIED = 1e-10


class Lane(NamedTuple):
    """One of our contestants, its accuracies, and its targets: (geometric mean, worst case)."""

    contestant: Contestant
    target: tuple[float, float] | None = None
    accuracies: tuple[str, ...] = tuple(ACCURACIES)


class Timing(NamedTuple):
    seconds: float
    tol: float | None
    error: float
    converged: bool


class Result(NamedTuple):
    """One case. ``timings`` maps an accuracy, or ``"default"``, and then a contestant's name.

    ``bar`` is that of its peers, where they replace the suite's targets.
    """

    timings: dict[str, dict[str, Timing]]
    first: Run | None
    certified: bool
    n_lams: int
    bar: float | None


@dataclasses.dataclass(frozen=True)
class Versus:
    """The contestants of a suite.

    Attributes:
        lanes: Ours. The first also gives the reference optimum, the first call and the memory.
        peers: The likely winners first, so that the others are cut off early.
        defaults: Those that also run at their default tolerance.
        sample: How many replicates of a batch are judged, and solved by the peers.
        first_call: The seconds allowed for a first call.
        longest_call: The seconds after which any peer's call is killed.
    """

    lanes: Sequence[Lane]
    peers: Sequence[Contestant]
    defaults: Sequence[Contestant] = ()
    sample: int = 8
    first_call: float = 8.0
    longest_call: float = 30.0

    def measure(self, race: Race) -> Result:
        runs: dict[str, dict[str, Run | None]] = {level: {} for level in [*ACCURACIES, "default"]}
        main = self.lanes[0].contestant
        first = race.run(main, None)
        # Under its own name, so that the lane goes on if this call is cut off.
        reference = first and race.run(main.variant("reference"), CERTIFIED)
        if main in self.defaults:
            runs["default"][main.name] = race.time(main, first)
        for who, _, accuracies in self.lanes:
            for level in accuracies:
                runs[level][who.name] = race.climb(who, ACCURACIES[level])
            race.processes.end("ours")
        peers = [peer for peer in self.peers if peer.suits(race.case)]
        everyday = race.fastest(peers, ACCURACIES["everyday"])
        seconds = {peer.name: math.inf for peer in peers} | {
            n: r.seconds for n, r in everyday.items()
        }
        peers.sort(key=lambda peer: seconds[peer.name])
        runs["everyday"] |= everyday
        runs["tight"] |= race.fastest(peers, ACCURACIES["tight"])
        for who in self.defaults:
            if who is not main:
                best = min(seconds.values()) if who.is_peer else math.inf
                runs["default"][who.name] = race.time(who, race.run(who, None, best), best)
        # Judged last, against the least objective that anybody reached.
        timings = {
            level: {
                name: Timing(run.seconds, run.tol, race.error(run), run.converged)
                for name, run in named.items()
                if run and race.error(run) <= ACCURACIES.get(level, math.inf)
            }
            for level, named in runs.items()
        }
        if first:
            first = first._replace(seconds=first.seconds * len(race.case.Y))
        certified = bool(reference and reference.converged)
        return Result(timings, first, certified, len(race.case.lams), peers[0].bar)

    def report(self, results: Mapping[str, Result]) -> list[str]:
        blocks = []
        for lane in self.lanes:
            blocks += [f"### {lane.contestant.name}", *self._lane(lane, results)]
        if doubtful := [case for case, result in results.items() if not result.certified]:
            blocks.append(f"The reference fit was not certified on: {', '.join(doubtful)}.")
        blocks += ["### Every peer, everyday / tight", self._peers(results)]
        if self.defaults:
            blocks += ["### Defaults: time (accuracy reached)", self._defaults(results)]
        return [*blocks, "### First call and peak memory", self._costs(results)]

    def _lane(self, lane: Lane, results: Mapping[str, Result]) -> list[str]:
        rows, ratios = [], defaultdict[tuple[float | None, str], list[float]](list)
        names = {peer.name for peer in self.peers}
        for case, result in results.items():
            label = case if result.n_lams == N_LAMS else f"{case}, {result.n_lams} lams"
            for level in lane.accuracies:
                timings = result.timings[level]
                ours = timings.get(lane.contestant.name)
                peer = min(names & set(timings), key=lambda n: timings[n].seconds, default="")
                ratio = min(_seconds(timings.get(peer)), self.longest_call) / _seconds(ours)
                ratios[result.bar, level].append(ratio)
                theirs = _at_tol(timings[peer]) if peer else f"over {self.longest_call:g} s"
                speed_up = ("" if peer else "over ") + md.ratio(ratio)
                rows.append([label, level, _at_tol(ours), peer or "none", theirs, speed_up])
        header = [
            "case",
            "accuracy",
            "our time (tol)",
            "fastest peer",
            "its time (tol)",
            "speed-up",
        ]
        packages = {peer.bar: peer.name.split(" (")[0] for peer in self.peers}
        summary = [
            md.summary(f"{level}, against {packages[bar]}", values, (bar, bar))
            if bar
            else md.summary(level, values, lane.target)
            for (bar, level), values in ratios.items()
        ]
        return [md.table(header, rows), "\n".join(summary)]

    def _peers(self, results: Mapping[str, Result]) -> str:
        def cell(result: Result, name: str) -> str:
            times = (_seconds(result.timings[level].get(name)) for level in ACCURACIES)
            return " / ".join(map(md.duration, times))

        rows = [[who.name, *(cell(r, who.name) for r in results.values())] for who in self.peers]
        return md.table(["", *results], rows)

    def _defaults(self, results: Mapping[str, Result]) -> str:
        def cell(result: Result, name: str) -> str:
            timing = result.timings["default"].get(name)
            return _noted(timing, f"{timing.error:.0e}") if timing else md.MISSING

        rows = [[who.name, *(cell(r, who.name) for r in results.values())] for who in self.defaults]
        return md.table(["", *results], rows)

    def _costs(self, results: Mapping[str, Result]) -> str:
        rows = [
            [case, md.duration(run.seconds), md.size(run.memory), md.size(run.memory_limit)]
            for case, result in results.items()
            if (run := result.first)
        ]
        first_call = f"first call (limit {self.first_call:g} s)"
        return md.table(["case", first_call, "peak memory", "its limit"], rows)


def _seconds(timing: Timing | None) -> float:
    return timing.seconds if timing else math.inf


def _at_tol(timing: Timing | None) -> str:
    return _noted(timing, f"{timing.tol:.0e}" if timing.tol else "exact") if timing else md.MISSING


def _noted(timing: Timing, note: str) -> str:
    return f"{md.duration(timing.seconds)} ({note}{'' if timing.converged else ', unconverged'})"
