"""The problems of each suite."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.case import N_LAMS, Case, Nonconvex
from benchmarks.losses import (
    Cox,
    Hinge,
    Huber,
    Logistic,
    Loss,
    Multinomial,
    Poisson,
    Quantile,
    Squared,
)
from benchmarks.penalties import MCP, Fused, Groups, Lasso, Nuclear, Penalty, Ridge, Slope
from benchmarks.studies import Simulated

REPLICATES = 400
LASSO, SQUARED = Lasso(), Squared()


def with_grid(
    X: np.ndarray | None,
    Y: np.ndarray,
    penalty: Penalty = LASSO,
    loss: Loss = SQUARED,
    n_lams: int = N_LAMS,
    depth: float = 1e-2,
) -> Case:
    """The case whose lams fall from the first replicate's ``lambda_max`` to ``depth`` of it."""
    score = loss.score(Y[0])
    slope = (score if X is None else X.T @ score) / len(score)
    # No lam holds ridge at 0. Above this one every hinge is active, and the fit is slope / lam.
    top = np.max(score * (X @ slope)) if penalty == Ridge() else penalty.threshold(slope)
    intercept = X is not None and not isinstance(loss, Cox | Hinge)
    kind = Nonconvex if isinstance(penalty, MCP) else Case
    return kind(X, Y, top * np.geomspace(1, depth, n_lams), penalty, loss, intercept)


def simulated(
    n: int,
    p: int,
    rho: float = 0.5,
    replicates: int = 1,
    penalty: Penalty = LASSO,
    loss: Loss = SQUARED,
    runs: tuple[int, int] = (10, 1),
    n_lams: int = N_LAMS,
) -> Case:
    """``runs`` places the true variables: how many runs of neighbours, and how long each is."""
    rng = np.random.default_rng([n, p])
    X = data.autoregressive(rng, n, p, rho)
    Y = data.responses(rng, X @ data.sparse_coef(rng, p, *runs), loss, replicates)
    return with_grid(X, Y, penalty, loss, n_lams)


def real(
    name: str,
    replicates: int = 1,
    penalty: Penalty = LASSO,
    loss: Loss = SQUARED,
    n_lams: int = N_LAMS,
) -> Case:
    """A public data set; a batch draws its responses on that design."""
    X, y = data.load(name)
    Y = y[None] - y.min() if isinstance(loss, Multinomial) else y[None]
    if replicates > 1:
        rng = np.random.default_rng(0)
        Y = data.responses(rng, X @ data.sparse_coef(rng, X.shape[1]), loss, replicates)
    return with_grid(X, Y, penalty, loss, n_lams)


def large_sparse() -> Case:
    rng = np.random.default_rng(10)
    X = data.scattered(rng, 50_000, 200_000, 1e-3)
    Y = data.responses(rng, X @ data.sparse_coef(rng, X.shape[1]), SQUARED)
    return with_grid(X, Y, depth=0.1)


def at_one_lam(make: Callable[..., Case], *arguments: Any, **options: Any) -> Case:
    """The middle one, about a tenth of ``lambda_max``."""
    case = make(*arguments, **options)
    return dataclasses.replace(case, lams=case.lams[[N_LAMS // 2]])


def low_rank(n: int, p: int, q: int, n_lams: int) -> Case:
    """``q`` responses whose coefficients have rank 3."""
    rng = np.random.default_rng([n, p])
    X = data.autoregressive(rng, n, p)
    signal = X @ rng.standard_normal((p, 3)) @ rng.standard_normal((3, q)) / np.sqrt(p)
    return with_grid(X, data.responses(rng, signal, SQUARED), Nuclear(), n_lams=n_lams)


def staircase(n: int, n_lams: int) -> Case:
    """A signal of 100 levels. Its grid is deep, since fits at 1e-2 are still far too flat."""
    rng = np.random.default_rng(n)
    Y = data.responses(rng, np.repeat(rng.standard_normal(100), n // 100), SQUARED)
    return with_grid(None, Y, Fused(), n_lams=n_lams, depth=1e-4)


def study(n: int, p: int, estimator: str, replicates: int, **options: bool) -> Case:
    rng = np.random.default_rng([n, p])
    X, coef = data.autoregressive(rng, n, p), data.sparse_coef(rng, p)
    Y = data.responses(rng, X @ coef, SQUARED, replicates)
    return Simulated(X, Y, with_grid(X, Y).lams, coef=coef, estimator=estimator, **options)


_SMALL = {
    "100x500": partial(simulated, 100, 500),
    "500x500": partial(simulated, 500, 500),
    "riboflavin": partial(real, "riboflavin"),
}
_SMALL_BATCHES = {f"{name} vmap": partial(make, replicates=50) for name, make in _SMALL.items()}
_grouped = partial(simulated, penalty=Groups(5), runs=(2, 5))
_fused = partial(simulated, penalty=Fused(0.2))
_SVM = {"penalty": Ridge(), "loss": Hinge()}

SUITES: dict[str, dict[str, Callable[[], Case]]] = {
    "batches": {
        "100x100": partial(simulated, 100, 100, replicates=REPLICATES),
        "100x500": partial(simulated, 100, 500, replicates=REPLICATES),
        "500x500": partial(simulated, 500, 500, replicates=REPLICATES),
        "200x100 AR(0.9)": partial(simulated, 200, 100, 0.9, replicates=REPLICATES),
        "eyedata": partial(real, "eyedata", replicates=REPLICATES),
    },
    "single": {
        "100x20000": partial(simulated, 100, 20_000),
        "20000x200": partial(simulated, 20_000, 200),
        "1000x5000 AR(0.7)": partial(simulated, 1000, 5000, 0.7),
        "leukemia": partial(real, "leukemia"),
        "gasoline": partial(real, "gasoline"),
        "mice": partial(real, "mice"),
    },
    "cv": {**_SMALL, **_SMALL_BATCHES},
    "selection": {
        **_SMALL,
        "20000x200": partial(simulated, 20_000, 200),
        "200x10000": partial(simulated, 200, 10_000),
        **_SMALL_BATCHES,
    },
    "sparse": {
        "we8there": partial(real, "we8there"),
        "50000x200000": large_sparse,
    },
    "gradients": {
        "100x500": partial(at_one_lam, simulated, 100, 500),
        "100x20000": partial(at_one_lam, simulated, 100, 20_000),
        "1000x5000": partial(at_one_lam, simulated, 1000, 5000),
        "5000x200": partial(at_one_lam, simulated, 5000, 200),
        "100x500 vmap": partial(at_one_lam, simulated, 100, 500, replicates=50),
        "group 200x20000": partial(at_one_lam, _grouped, 200, 20_000),
        "SLOPE 200x2000": partial(at_one_lam, simulated, 200, 2000, penalty=Slope(0.1)),
        "ridge 200x20000": partial(at_one_lam, simulated, 200, 20_000, penalty=Ridge()),
        "logistic 200x20000": partial(at_one_lam, simulated, 200, 20_000, loss=Logistic()),
        "Cox 500x500": partial(at_one_lam, simulated, 500, 500, loss=Cox()),
        "path 100x500": partial(simulated, 100, 500),
        "path 100x20000": partial(simulated, 100, 20_000),
    },
    "structured": {
        "group 100x500 vmap": partial(_grouped, 100, 500, replicates=200),
        "group 200x10000": partial(_grouped, 200, 10_000),
        "sparse group 200x1000": partial(_grouped, 200, 1000, penalty=Groups(5, l1_ratio=0.5)),
        "SLOPE 200x2000": partial(simulated, 200, 2000, penalty=Slope(0.1)),
        "MCP 200x1000": partial(simulated, 200, 1000, penalty=MCP(3.0)),
        "logistic 200x300 vmap": partial(simulated, 200, 300, replicates=200, loss=Logistic()),
        "logistic leukemia": partial(real, "leukemia", loss=Logistic()),
        "multinomial srbct": partial(real, "srbct", loss=Multinomial(4)),
        "Poisson 1000x1000": partial(simulated, 1000, 1000, loss=Poisson()),
        "Cox 1000x1000": partial(simulated, 1000, 1000, loss=Cox()),
    },
    "others": {
        "fused 100x100": partial(_fused, 100, 100, runs=(3, 10)),
        "fused 300x1000": partial(_fused, 300, 1000, runs=(5, 20), n_lams=5),
        "TV cgh_gbm": partial(real, "cgh_gbm", penalty=Fused()),
        "TV 1000000": partial(staircase, 10**6, n_lams=5),
        "hinge saheart": partial(real, "saheart", **_SVM),
        "hinge 5000x500": partial(simulated, 5000, 500, n_lams=10, **_SVM),
        "quantile barro": partial(real, "barro", loss=Quantile(0.5)),
        "quantile 1000x200": partial(simulated, 1000, 200, loss=Quantile(0.75), n_lams=5),
        "Huber 100x200": partial(simulated, 100, 200, loss=Huber(1.345)),
        "Huber 1000x2000": partial(simulated, 1000, 2000, loss=Huber(1.345), n_lams=20),
        "nuclear yeast": partial(real, "yeast", penalty=Nuclear(), n_lams=5),
        "nuclear 1000x150x50": partial(low_rank, 1000, 150, 50, n_lams=3),
    },
    "studies": {
        "path 100x100": partial(study, 100, 100, "path", 1000),
        "path 100x100, random X": partial(study, 100, 100, "path", 1000, random=True),
        "path 100x500": partial(study, 100, 500, "path", REPLICATES),
        "CV 100x500": partial(study, 100, 500, "cross_validate", 100),
        "CV 500x500": partial(study, 500, 500, "cross_validate", 50),
        "fit 100x100, random X": partial(study, 100, 100, "fit", 1000, random=True, grows=True),
    },
    "layers": {
        "100x50": partial(simulated, 100, 50),
        "20000x200": partial(simulated, 20_000, 200),
        "1000x2000": partial(simulated, 1000, 2000),
        "100x20000": partial(simulated, 100, 20_000),
        "logistic 1000x300": partial(simulated, 1000, 300, loss=Logistic()),
    },
}
