"""skglm."""

from typing import Any

import numpy as np
from skglm import Lasso, datafits, penalties, solvers

from benchmarks.case import Case
from benchmarks.peers.timing import Fitter, centred, timed, uncapped, with_intercept


@timed
def path(case: Case) -> Fitter:
    X = centred(case.X)

    def fit(y: np.ndarray, **accuracy: float) -> np.ndarray:
        model = Lasso(fit_intercept=False, **uncapped(accuracy, max_iter=200))
        return model.path(X, y, case.lams)[1].T

    return with_intercept(case, fit)


@timed
def mcp(case: Case) -> Fitter:
    X = centred(case.X)

    def fit(y: np.ndarray, **accuracy: float) -> np.ndarray:
        solver = solvers.AndersonCD(fit_intercept=False, **uncapped(accuracy, max_iter=1000))
        penalty = penalties.MCPenalty(case.lams[0], case.penalty.gamma)
        return _warm_started(solver, X, y, datafits.Quadratic(), penalty, case.lams)

    return with_intercept(case, fit)


@timed
def sparse_group(case: Case) -> Fitter:
    X, groups, p = centred(case.X), case.penalty, case.X.shape[1]
    layout = np.arange(0, p + 1, groups.size, dtype=np.int32), np.arange(p, dtype=np.int32)
    weights = np.full(p // groups.size, groups.weight), np.full(p, groups.l1_ratio)

    def fit(y: np.ndarray, **accuracy: float) -> np.ndarray:
        solver = solvers.GroupBCD(ws_strategy="fixpoint", **uncapped(accuracy, max_iter=10**4))
        penalty = penalties.WeightedL1GroupL2(case.lams[0], *weights, *layout)
        return _warm_started(solver, X, y, datafits.QuadraticGroup(*layout), penalty, case.lams)

    return with_intercept(case, fit)


@timed
def huber(case: Case) -> Fitter:
    def fit(y: np.ndarray, **accuracy: float) -> tuple[np.ndarray, np.ndarray]:
        solver = solvers.AndersonCD(**uncapped(accuracy, max_iter=1000))
        datafit, penalty = datafits.Huber(case.loss.delta), penalties.L1(case.lams[0])
        coef = _warm_started(solver, case.X, y, datafit, penalty, case.lams)
        return coef[:, :-1], coef[:, -1]

    return fit


def _warm_started(
    solver: Any, X: np.ndarray, y: np.ndarray, datafit: Any, penalty: Any, lams: np.ndarray
) -> np.ndarray:
    """The path, with any intercept last. The solver updates ``coef`` and ``eta`` in place."""
    coef, eta = np.zeros(X.shape[1] + solver.fit_intercept), np.zeros(len(y))
    path = []
    for penalty.alpha in lams:
        path.append(solver.solve(X, y, datafit, penalty, coef, eta)[0].copy())
    return np.array(path)
