"""Formulas from the textbooks, and scikit-learn."""

import numpy as np
import pytest
from helpers import METHODS, PENALTIES, TALL, WIDE, Problem, assert_close, regression, sampled
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import jstructreg as jsr

N, P = TALL
TEXTBOOK_LAMS = np.array([8.0, 3.0, 1.0, 0.2])


@pytest.mark.parametrize("solver", ["exact", "fista"])
@pytest.mark.parametrize("lengths", [np.ones(P), np.linspace(0.5, 3, P)], ids=["unit", "unequal"])
def test_lasso_on_orthogonal_columns_is_soft_thresholding(lengths, solver):
    """The textbook's |y - Xb|^2 + L |b|_1 is the Lasso at lam = L / 2n."""
    X, y = regression()
    X = np.linalg.qr(X)[0] * lengths
    fits = jsr.path(X, y, lams=TEXTBOOK_LAMS / (2 * N), intercept=False, solver=solver, tol=1e-12)
    kept = np.maximum(np.abs(X.T @ y) - TEXTBOOK_LAMS[:, None] / 2, 0)
    assert_close(fits.coef, np.sign(X.T @ y) * kept / lengths**2, 1e-6)
    np.testing.assert_array_equal(fits.coef == 0, kept == 0)
    np.testing.assert_array_equal(fits.df, np.count_nonzero(kept, axis=1))


@pytest.mark.parametrize(
    ("n", "p", "solver"), sampled([TALL, WIDE], ["exact", "fista"], fast=[(*WIDE, "exact")])
)
def test_ridge_solves_the_normal_equations(n, p, solver):
    """The textbook's |y - Xb|^2 + L |b|^2 is ridge at lam = L / n."""
    X, y = regression((n, p))
    fits = jsr.path(
        X, y, jsr.Ridge(), lams=TEXTBOOK_LAMS / n, intercept=False, solver=solver, tol=1e-13
    )
    expected = [np.linalg.solve(X.T @ X + lam * np.eye(p), X.T @ y) for lam in TEXTBOOK_LAMS]
    assert_close(fits.coef, expected, 1e-5)


@pytest.mark.parametrize(
    ("penalty", "solver"),
    sampled(METHODS, fast=[("lasso", "auto"), ("ridge", "auto"), ("net", "auto")]),
)
def test_agrees_with_scikit_learn(penalty, solver):
    X, y = regression()
    weight, lam = np.random.default_rng(0).uniform(0.1, 3, N), 0.15
    peer = {
        "lasso": linear_model.Lasso(lam, tol=1e-13),
        "ridge": linear_model.Ridge(lam * weight.sum()),
        "net": linear_model.ElasticNet(lam, l1_ratio=0.6, tol=1e-13),
    }[penalty].fit(X, y, sample_weight=weight)
    fit = jsr.fit(X, y, PENALTIES[penalty], lam=lam, sample_weight=weight, solver=solver, tol=1e-13)
    assert_close(fit.coef, peer.coef_, 1e-6)
    assert_close(fit.predict(X), peer.predict(X), 1e-6)
    np.testing.assert_array_equal(fit.coef == 0, peer.coef_ == 0)


@pytest.mark.parametrize(
    ("solver", "dtype"),
    sampled(["auto", "fista"], ["float32", "float64"], fast=[("auto", "float32")]),
)
def test_default_path_on_diabetes(solver, dtype):
    X, y = load_diabetes(return_X_y=True)
    lams, coef, _ = linear_model.lasso_path(X, y - y.mean(), eps=1e-4, tol=1e-12, max_iter=10**5)
    fits = jsr.path(X.astype(dtype), y.astype(dtype), solver=solver)
    np.testing.assert_allclose(fits.lam, lams, rtol=1e-5)
    problem = Problem(X, y)
    problem.check(fits, oracle=False)
    for lam, ours, intercept, peer in zip(lams, fits.coef, fits.intercept, coef.T, strict=True):
        best = problem.objective(peer, y.mean(), lam)
        assert problem.objective(ours, intercept, lam) <= best * (1 + 1e-4)
