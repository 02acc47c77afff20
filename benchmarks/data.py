"""Simulated designs and responses, and the real data sets."""

import os
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.losses import Cox, Hinge, Huber, Logistic, Loss, Poisson, Quantile

SNR = 3


def load(name: str) -> tuple[np.ndarray | sparse.csc_array | None, np.ndarray]:
    """A public data set's design and its response. Dense columns are standardised."""
    if "JSTRUCTREG_DATA" not in os.environ:
        raise FileNotFoundError(f"set JSTRUCTREG_DATA to the folder that holds {name}.npz")
    data = np.load(Path(os.environ["JSTRUCTREG_DATA"]) / f"{name}.npz")
    y = data["y"].astype(float)
    if "indptr" in data:
        parts = data["data"], data["indices"], data["indptr"]
        return sparse.csr_array(parts, shape=data["shape"]).tocsc(), y
    if "X" not in data:
        return None, y
    X = np.ascontiguousarray(data["X"], dtype=float)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def autoregressive(rng: np.random.Generator, n: int, p: int, rho: float = 0.5) -> np.ndarray:
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X


def scattered(rng: np.random.Generator, n: int, p: int, density: float) -> sparse.csc_array:
    count = round(n * p * density)
    places = (rng.integers(size, size=count, dtype="int32") for size in (n, p))
    return sparse.csc_array((rng.standard_normal(count), tuple(places)), shape=(n, p))


def sparse_coef(rng: np.random.Generator, p: int, runs: int = 10, length: int = 1) -> np.ndarray:
    """Zero but for some ``runs`` of ``length`` neighbours, each at 1 or -1."""
    levels = np.zeros(p // length)
    levels[rng.choice(len(levels), runs, replace=False)] = rng.choice([-1.0, 1.0], runs)
    return np.repeat(levels, length)


def responses(
    rng: np.random.Generator, signal: np.ndarray, loss: Loss, replicates: int = 1
) -> np.ndarray:
    """Draws of the kind that ``loss`` is meant for, with the replicates first."""
    shape = (replicates, *signal.shape)
    sigma = np.sqrt(signal.var() / SNR)
    match loss:
        case Logistic() | Hinge():
            return (signal + sigma * np.sqrt(3) / np.pi * rng.logistic(size=shape) > 0) * 1.0
        case Huber() | Quantile():
            return signal + sigma / np.sqrt(3) * rng.standard_t(3, shape)
        case Poisson():
            return rng.poisson(np.exp(signal / signal.std()), shape) * 1.0
        case Cox():
            death = rng.exponential(np.exp(-signal / signal.std()), shape)
            censoring = rng.exponential(3, shape)
            return np.stack([np.minimum(death, censoring), death < censoring], axis=-1)
        case _:
            return signal + sigma * rng.standard_normal(shape)
