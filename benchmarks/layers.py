"""What the scikit-learn layer and data frames add to a plain call."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from benchmarks import markdown as md
from benchmarks.case import Case
from benchmarks.losses import Logistic
from benchmarks.protocol import Contestant
from benchmarks.race import Race

ROUNDS = 25


class Overheads(NamedTuple):
    plain: float
    seconds: dict[str, float]
    compilations: int


@dataclasses.dataclass(frozen=True)
class Layers:
    """A layer may add ``share`` of the plain call's time, or ``seconds``.

    The differences are small, so the calls take turns in this process.
    """

    share: float = 0.1
    seconds: float = 2e-3
    peers: ClassVar[Sequence[Contestant]] = ()
    sample: ClassVar[int] = 0
    longest_call: ClassVar[float] = 0.0

    def measure(self, race: Race) -> Overheads:
        import jax

        with jax.enable_x64(True):
            jax.clear_caches()
            compilations = _compilations(_search(race.case))
            seconds = _fastest(_calls(race.case))
        return Overheads(seconds.pop("plain"), seconds, compilations)

    def report(self, results: Mapping[str, Overheads]) -> list[str]:
        def cell(seconds: float, plain: float) -> str:
            added = seconds - plain
            met = added <= max(self.share * plain, self.seconds)
            return f"{added * 1e3:+.1f} ms, {added / plain:+.0%}: {md.verdict(met)}"

        rows = [
            [case, md.duration(plain), *(cell(t, plain) for t in seconds.values()), str(count)]
            for case, (plain, seconds, count) in results.items()
        ]
        layers = next(iter(results.values())).seconds
        return [md.table(["case", "jsr.fit", *layers, "compilations in a search"], rows)]


def _estimator(case: Case) -> Any:
    """At a tenth of ``lambda_max``."""
    import jstructreg as jsr
    from jstructreg.sklearn import PenalizedClassifier, PenalizedRegressor

    if isinstance(case.loss, Logistic):
        return PenalizedClassifier(lam=case.lams[0] / 10, loss=jsr.Logistic())
    return PenalizedRegressor(lam=case.lams[0] / 10, loss=jsr.Squared())


def _calls(case: Case) -> dict[str, Callable[[], Any]]:
    import pandas as pd
    import polars as pl

    import jstructreg as jsr

    X, y, estimator = np.ascontiguousarray(case.X), case.Y[0], _estimator(case)
    names = [f"column {j}" for j in range(X.shape[1])]
    in_pandas, in_polars = pd.DataFrame(X, columns=names), pl.DataFrame(X, names, orient="row")

    def plain(X: Any) -> Any:
        return jsr.fit(X, y, lam=estimator.lam, loss=estimator.loss).coef.block_until_ready()

    return {
        "plain": lambda: plain(X),
        "scikit-learn layer": lambda: estimator.fit(X, y),
        "pandas frame": lambda: plain(in_pandas),
        "polars frame": lambda: plain(in_polars),
        "layer on pandas": lambda: estimator.fit(in_pandas, y),
    }


def _fastest(calls: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    seconds = dict.fromkeys(calls, math.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds


def _search(case: Case) -> Callable[[], Any]:
    """Five lams on three folds of unequal sizes, without the last fit on all the rows."""
    from sklearn.model_selection import GridSearchCV

    search = GridSearchCV(_estimator(case), {"lam": case.lams[:50:10]}, cv=3, refit=False)
    return lambda: search.fit(case.X, case.Y[0])


def _compilations(call: Callable[[], Any]) -> int:
    import jax

    events: list[str] = []

    def listen(event: str, seconds: float, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    call()
    jax.monitoring.unregister_event_duration_listener(listen)
    return sum(event.endswith("backend_compile_duration") for event in events)
