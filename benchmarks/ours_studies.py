"""jstructreg's entries for studies: ``risk_study``, and the same fits without it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jstructreg as jsr
from benchmarks import data
from benchmarks.ours import memory_of
from benchmarks.protocol import Solution, Solver
from benchmarks.studies import Simulated, Studies

jax.config.update("jax_enable_x64", True)
_COMPILED: dict[str, Callable[..., Any]] = {}
"""By estimator, so that the two clocks share a program. A process serves one case."""


def study(case: Simulated, cpu: bool = False, replicates: int | None = None) -> Solver:
    """A study keeps no coefficients, so the paths that are judged are fitted off the clock."""
    key, replicates = jax.random.key(0), replicates or len(case.Y)
    floor = memory_of("VmRSS")
    scenario, estimators = _scenario(case), {case.estimator: _estimator(case)}
    run = partial(jsr.simulate.risk_study, key, scenario, estimators, progress=False)

    def solve(_: float | None) -> Solution:
        result, seconds = _clocked(partial(run, replicates=replicates), cpu)
        own = sum(x.nbytes for x in jax.tree.leaves([result.metrics, result.status]))
        memory = memory_of("VmHWM") - floor - own
        judged = case.Y[: Studies.sample if case.estimator == "cross_validate" else 0]
        paths = [jsr.path(case.X, y, lams=case.lams) for y in judged]
        coef, intercept = [path.coef for path in paths], [path.intercept for path in paths]
        converged = not any(result.failed.values())
        return Solution(seconds / replicates, coef, intercept, converged, memory)

    return solve


def fits(case: Simulated, cpu: bool = False) -> Solver:
    axes = 0 if case.random else None, 0
    draw = partial(_scenario(case).draw, jax.random.key(0))
    X, Y = jax.block_until_ready(jax.vmap(draw, out_axes=axes)(np.arange(len(case.Y))))
    batch = _COMPILED.setdefault(case.estimator, jax.jit(jax.vmap(_estimator(case), axes)))

    def solve(_: float | None) -> Solution:
        return Solution(_clocked(lambda: jax.block_until_ready(batch(X, Y)), cpu)[1] / len(Y))

    return solve


def _scenario(case: Simulated) -> jsr.simulate.Scenario:
    X = jsr.simulate.Autoregressive(*case.X.shape, rho=0.5) if case.random else case.X
    return jsr.simulate.Scenario(X, case.coef, snr=data.SNR)


def _estimator(case: Simulated) -> Callable[..., jsr.Fit]:
    return {
        "fit": lambda X, y: jsr.fit(X, y, lam=case.lams[len(case.lams) // 2]),
        "path": lambda X, y: jsr.path(X, y, lams=case.lams),
        "cross_validate": lambda X, y: (
            jsr.cross_validate(X, y, folds=case.folds, lams=case.lams).best
        ),
    }[case.estimator]


def _clocked(call: Callable[[], Any], cpu: bool) -> tuple[Any, float]:
    clock = time.process_time if cpu else time.perf_counter
    start = clock()
    return call(), clock() - start
