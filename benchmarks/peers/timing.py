"""What the peers written in Python share: the clock, and an intercept by centring."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.case import Case
from benchmarks.protocol import Solution, Solver

# From y, and keywords that hold the tolerance, to coef (lams, p) and intercept (lams,).
Fitter = Callable[..., tuple[Any, np.ndarray]]


def timed(prepare: Callable[..., Fitter]) -> Callable[..., Solver]:
    """Make an entry of ``prepare(case, **options)``, which does the work that depends on X alone.

    That work is free in a batch, and on the clock otherwise. Putting X in the peer's memory
    ``order`` is always free.
    """

    @functools.wraps(prepare)
    def entry(case: Case, order: str = "F", **options: Any) -> Solver:
        corner = case
        if sparse.issparse(case.X):
            corner = dataclasses.replace(case, X=case.X[:, :20])
        elif case.X is not None:
            rows = slice(None, None, max(1, len(case.X) // 50))
            X = np.asarray(case.X[rows, :20], order=order)
            corner = dataclasses.replace(case, X=X, Y=case.Y[:, rows].copy())
            case = dataclasses.replace(case, X=np.asarray(case.X, order=order))
        prepare(corner, **options)(corner.Y[0])  # imports and compiles
        prepared = prepare(case, **options) if case.is_batch else None

        def solve(tol: float | None) -> Solution:
            accuracy = {} if tol is None else {"tol": tol}
            start = time.perf_counter()
            fit = prepared or prepare(case, **options)
            paths = [fit(y, **accuracy) for y in case.Y]
            seconds = (time.perf_counter() - start) / len(case.Y)
            coefs = [_whole(case, b.toarray() if sparse.issparse(b) else b) for b, _ in paths]
            return Solution(seconds, coefs, [_whole(case, intercept) for _, intercept in paths])

        return solve

    return entry


def with_intercept(case: Case, fit_centred: Callable[..., np.ndarray]) -> Fitter:
    """Give an intercept to a function from a centred y to the coef of a centred X."""
    means = case.X.mean(axis=0)

    def fit(y: np.ndarray, **accuracy: float) -> tuple[np.ndarray, np.ndarray]:
        coef = fit_centred(centred(y), **accuracy)
        return coef, y.mean(axis=0) - (coef @ means if y.ndim == 1 else means @ coef)

    return fit


def centred(X: np.ndarray) -> np.ndarray:
    return X - X.mean(axis=0)


def centred_gram(X: np.ndarray) -> np.ndarray:
    """``centred(X).T @ centred(X)``, without a copy of X."""
    means = X.mean(axis=0)
    return np.ascontiguousarray(X.T @ X - len(X) * np.outer(means, means))


def uncapped(accuracy: dict[str, float], **caps: int) -> dict[str, Any]:
    """With a tolerance, raise the caps on iterations so that it decides. Defaults keep theirs."""
    return {**accuracy, **caps} if accuracy else {}


def _whole(case: Case, path: Sequence[np.ndarray]) -> np.ndarray:
    """A path that stops short is NaN from there on, and so misses every accuracy."""
    missing = np.full((len(case.lams) - len(path), *np.shape(path)[1:]), np.nan)
    return np.concatenate([path, missing])
