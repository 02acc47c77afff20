"""``lambda_max`` and the default grids."""

import jax
import numpy as np
import pytest
from helpers import PENALTIES, TALL, WIDE, Problem, assert_close, option_values, regression

import jstructreg as jsr


def test_lambda_max_is_the_largest_covariance():
    X, y = regression()
    top = np.max(np.abs((X - X.mean(0)).T @ y)) / len(y)
    assert_close(jsr.lambda_max(X, y), top)
    assert_close(jsr.lambda_max(X, y, jsr.ElasticNet(0.25)), 4 * top)
    assert_close(jsr.lambda_max(X, y, intercept=False), np.max(np.abs(X.T @ y)) / len(y))


def test_no_lam_zeroes_ridge():
    X, y = regression()
    assert jsr.lambda_max(X, y, jsr.Ridge()) == np.inf
    assert jsr.lambda_max(X, y, jsr.ElasticNet(0.0)) == np.inf
    assert jsr.lambda_max(X, np.ones_like(y), jsr.Ridge()) == 0


@pytest.mark.parametrize("penalty", ["lasso", "net"])
@pytest.mark.parametrize("responses", [(), pytest.param((2,), marks=pytest.mark.slow)])
def test_cvxpy_leaves_zero_at_lambda_max_with_every_option(penalty, responses):
    for seed in range(4):
        X, y = regression(seed=seed, responses=responses)
        problem = Problem(X, y, PENALTIES[penalty], **option_values(seed=seed))
        top = float(jsr.lambda_max(*problem.arguments, **problem.options))
        above, below = (problem.solve(top * factor)[0][problem.l1 > 0] for factor in (1.002, 0.998))
        assert np.abs(above).max() < 1e-6 < 1e-5 < np.abs(below).max()


def test_lambda_max_of_a_batch_is_nan_for_bad_input():
    X, Y = regression(responses=(3,))
    Y[4, 1] = np.nan
    tops = jax.vmap(lambda y: jsr.lambda_max(X, y), 1)(Y)
    assert np.isnan(tops[1])
    assert_close(tops[::2], [Problem(X, y).top for y in Y.T[::2]])


@pytest.mark.parametrize(("shape", "ratio"), [(TALL, 1e-4), (WIDE, 1e-2)])
def test_default_grid_is_geometric_from_lambda_max(shape, ratio):
    problem = Problem(*regression(shape))
    fits = jsr.path(*problem.arguments)
    np.testing.assert_allclose(fits.lam, problem.top * np.geomspace(1, ratio, 100))
    assert fits.df[0] == 0 < fits.df[1]


@pytest.mark.parametrize("n_lams", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_the_length_and_reach_of_the_grid(n_lams):
    problem = Problem(*regression())
    fits = jsr.path(*problem.arguments, n_lams=n_lams, lam_min_ratio=0.3)
    np.testing.assert_allclose(fits.lam, problem.top * np.geomspace(1, 0.3, n_lams))


@pytest.mark.parametrize(
    "penalty", [jsr.Ridge(), pytest.param(jsr.ElasticNet(0.0), marks=pytest.mark.slow)]
)
def test_the_grid_of_ridge_spans_the_spectrum(penalty):
    X, y = regression()
    spectrum = np.linalg.eigvalsh(np.cov(X.T, bias=True))
    fits = jsr.path(X, y, penalty)
    np.testing.assert_allclose(fits.lam, np.geomspace(100 * spectrum[-1], spectrum[0] / 100, 100))
