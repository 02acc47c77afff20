"""A suite that times functions of jstructreg against one of its own, at default settings."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from benchmarks import markdown as md
from benchmarks.protocol import Contestant
from benchmarks.race import Race


@dataclasses.dataclass(frozen=True)
class Relative:
    """``targets`` pairs each contestant with the most that it may take, in ``baseline`` times."""

    baseline: Contestant
    targets: Sequence[tuple[Contestant, float]]
    peers: ClassVar[Sequence[Contestant]] = ()
    sample: ClassVar[int] = 0
    longest_call: ClassVar[float] = 0.0

    def measure(self, race: Race) -> list[float]:
        """The baseline's seconds, then those of each target."""
        seconds = []
        for who in [self.baseline, *(who for who, _ in self.targets)]:
            run = race.time(who, race.run(who, None))
            seconds.append(run.seconds if run else math.inf)
        return seconds

    def report(self, results: Mapping[str, list[float]]) -> list[str]:
        ratios = {case: [t / base for t in others] for case, (base, *others) in results.items()}
        columns = list(zip(*ratios.values(), strict=True))
        rows = [[c, md.duration(results[c][0]), *map(md.ratio, ratios[c])] for c in results]
        verdicts = [
            f"{md.ratio(target)}: {md.verdict(all(ratio <= target for ratio in column))}"
            for (_, target), column in zip(self.targets, columns, strict=True)
        ]
        rows += [
            ["geometric mean", "", *(md.ratio(md.geometric_mean(column)) for column in columns)],
            ["worst case", "", *(md.ratio(max(column)) for column in columns)],
            ["target, at most", "", *verdicts],
        ]
        header = ["case", self.baseline.name, *(who.name for who, _ in self.targets)]
        return [md.table(header, rows)]
