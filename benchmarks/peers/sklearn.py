"""scikit-learn: coordinate descent, LARS, LassoCV, liblinear and HiGHS."""

import time

import numpy as np
from sklearn import config_context
from sklearn.linear_model import LassoCV, QuantileRegressor, lars_path, lars_path_gram, lasso_path
from sklearn.model_selection import PredefinedSplit
from sklearn.svm import LinearSVC

from benchmarks.case import Case
from benchmarks.peers.timing import Fitter, centred, centred_gram, timed, uncapped, with_intercept
from benchmarks.protocol import Solution, Solver

MAX_ITER = 10**6
UNCHECKED = {"assume_finite": True, "skip_parameter_validation": True}


@timed
def descent(case: Case, gram: bool = False) -> Fitter:
    # Given the Gram matrix, lasso_path reads only the shape of X.
    X, precompute = (case.X, centred_gram(case.X)) if gram else (centred(case.X), False)

    def fit(y: np.ndarray, **accuracy: float) -> np.ndarray:
        options = uncapped(accuracy, max_iter=MAX_ITER) | {"copy_X": False, "check_input": False}
        Xy = y @ X if gram else None
        return lasso_path(X, y, alphas=case.lams, precompute=precompute, Xy=Xy, **options)[1].T

    return with_intercept(case, fit)


@timed
def sparse(case: Case) -> Fitter:
    """The means go in as ``Lasso`` passes them, and X is centred implicitly."""
    means = case.X.mean(axis=0)
    given = {"X_offset": means, "X_scale": np.ones_like(means), "check_input": False}

    def fit(y: np.ndarray, **accuracy: float) -> np.ndarray:
        options = uncapped(accuracy, max_iter=MAX_ITER) | given
        return lasso_path(case.X, y, alphas=case.lams, precompute=False, **options)[1].T

    return with_intercept(case, fit)


@timed
def lars(case: Case, gram: bool = False) -> Fitter:
    n, p = case.X.shape
    matrix = centred_gram(case.X) if gram else centred(case.X)
    options = {"method": "lasso", "alpha_min": case.lams[-1], "max_iter": 5 * min(n, p)}

    def fit(y: np.ndarray) -> np.ndarray:
        if gram:
            knots, _, coef = lars_path_gram(y @ case.X, matrix, n_samples=n, **options)
        else:
            knots, _, coef = lars_path(matrix, y, copy_X=case.is_batch, **options)
        # The path is linear between its knots.
        place = np.interp(-case.lams, -knots, np.arange(len(knots)))
        below, share = place.astype(int), (place % 1)[:, None]
        return (1 - share) * coef.T[below] + share * coef.T[np.ceil(place).astype(int)]

    return with_intercept(case, fit)


@timed
def liblinear(case: Case) -> Fitter:
    def fit(y: np.ndarray, **accuracy: float) -> tuple[np.ndarray, np.ndarray]:
        options = uncapped(accuracy, max_iter=MAX_ITER) | {"loss": "hinge", "fit_intercept": False}
        models = [LinearSVC(C=1 / (len(y) * lam), random_state=0, **options) for lam in case.lams]
        with config_context(**UNCHECKED):
            coef = np.array([model.fit(case.X, y).coef_[0] for model in models])
        return coef, np.zeros(len(coef))

    return fit


@timed
def highs(case: Case, solver: str) -> Fitter:
    def fit(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        options = {"quantile": case.loss.q, "solver": solver, "solver_options": {"presolve": False}}
        with config_context(**UNCHECKED):
            fits = [QuantileRegressor(alpha=lam, **options).fit(case.X, y) for lam in case.lams]
        return np.array([f.coef_ for f in fits]), np.array([f.intercept_ for f in fits])

    return fit


def cross_validate(case: Case, gram: bool = False, cores: int = 1) -> Solver:
    """LassoCV keeps no path on the full data, so the one that is judged is fitted off the clock."""
    X, folds = np.asfortranarray(case.X), PredefinedSplit(case.folds)
    full_data = descent(case, gram=gram)

    def solve(tol: float | None) -> Solution:
        options = {"tol": tol, "max_iter": MAX_ITER} if tol else {}
        model = LassoCV(alphas=case.lams, cv=folds, precompute=gram, n_jobs=cores, **options)
        start = time.perf_counter()
        for y in case.Y:
            model.fit(X, y)
        seconds = (time.perf_counter() - start) / len(case.Y)
        return full_data(tol)._replace(seconds=seconds)

    return solve
