"""The problems of the race. NumPy only, since the peers' environment has no JAX."""

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

REPLICATES = 400


@dataclasses.dataclass(frozen=True)
class Case:
    """One design, its responses (replicates, n), and the lams that they share."""

    X: np.ndarray
    Y: np.ndarray
    lams: np.ndarray

    @property
    def is_batch(self) -> bool:
        return len(self.Y) > 1

    @property
    def folds(self) -> np.ndarray:
        """The fold of each row, for 10-fold cross-validation."""
        return np.random.default_rng(0).permutation(len(self.X)) % 10

    def objective(self, y: np.ndarray, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """The Lasso's objective at each lam, as a share of the null model's."""
        used = np.flatnonzero(np.any(coef != 0, axis=0))
        residual = y - coef[:, used] @ self.X[:, used].T - intercept[:, None]
        value = np.mean(residual**2, axis=1) / 2 + self.lams * np.abs(coef).sum(axis=1)
        return value / (np.var(y) / 2)


def _with_grid(X: np.ndarray, Y: np.ndarray) -> Case:
    top = np.abs(X.T @ (Y[0] - Y[0].mean())).max() / len(X)
    return Case(X, Y, top * np.geomspace(1, 1e-2, 100))


def _draw(rng: np.random.Generator, X: np.ndarray, replicates: int) -> Case:
    """Ten true variables, and noise with a third of the signal's variance."""
    coef = np.zeros(X.shape[1])
    coef[rng.choice(len(coef), 10, replace=False)] = rng.choice([-1.0, 1.0], 10)
    signal = X @ coef
    noise = rng.standard_normal((replicates, len(X)))
    return _with_grid(X, signal + np.sqrt(signal.var() / 3) * noise)


def simulated(n: int, p: int, rho: float = 0.5, replicates: int = 1) -> Case:
    rng = np.random.default_rng([n, p])
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return _draw(rng, X, replicates)


def real(name: str, replicates: int = 1) -> Case:
    """A public data set with standardised columns; a batch draws its responses on that design."""
    if "JSTRUCTREG_DATA" not in os.environ:
        raise FileNotFoundError(f"set JSTRUCTREG_DATA to the folder that holds {name}.npz")
    data = np.load(Path(os.environ["JSTRUCTREG_DATA"]) / f"{name}.npz")
    X = np.ascontiguousarray(data["X"], dtype=float)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    if replicates > 1:
        return _draw(np.random.default_rng(0), X, replicates)
    return _with_grid(X, data["y"].astype(float)[None])


_SMALL = {
    "100x500": partial(simulated, 100, 500),
    "500x500": partial(simulated, 500, 500),
    "riboflavin": partial(real, "riboflavin"),
}
_SMALL_BATCHES = {f"{name} vmap": partial(make, replicates=50) for name, make in _SMALL.items()}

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
}
