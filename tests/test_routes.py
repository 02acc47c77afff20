"""Shapes that reach each of the solvers' routes, held to the optimality conditions in NumPy."""

import jax
import numpy as np
import pytest
from helpers import VERY_WIDE, Problem, assert_close, regression
from sklearn.linear_model import lars_path

import jstructreg as jsr

GRID = np.geomspace(1, 1e-2, 30)


def stationarity(problem, fits, l1_ratio=1.0):
    """The largest error in the optimality conditions, relative to lam."""
    X, y = problem.arguments[:2]
    coef, lam = np.asarray(fits.coef), np.asarray(fits.lam)[:, None]
    pull = (y - np.asarray(fits.predict(X))) @ X / len(y) / lam - (1 - l1_ratio) * coef
    return np.max(np.where(coef == 0, abs(pull) - l1_ratio, abs(pull - l1_ratio * np.sign(coef))))


@pytest.mark.parametrize("rho, noise, accuracy", [(0.3, 0.5, 1e-3), (0.99, 30.0, 1e-7)])
def test_a_large_lasso(rho, noise, accuracy):
    """FISTA finishes the first. It is slow on the second, so the homotopy ends that one exactly."""
    problem = Problem(*regression((410, 1100), rho=rho, noise=noise))
    fits = problem.path(problem.top * GRID**1.5)
    problem.check(fits, oracle=False)
    assert stationarity(problem, fits[-3:]) < accuracy


def test_a_support_that_outgrows_the_working_set():
    problem = Problem(*regression(VERY_WIDE), jsr.ElasticNet(0.005))
    fits = problem.path(200 * problem.top * GRID)
    problem.check(fits, oracle=False)
    assert fits.df[-1] > 600 and stationarity(problem, fits, 0.005) < 1e-3


def test_a_tall_design_far_from_zero_and_sorted():
    """It is read in chunks, and first centred by a sample of its rows."""
    X, y = regression((9000, 130))
    X = X[np.argsort(X[:, 0])]
    X[:, 1], X[:, 2] = 3.0, np.arange(len(X)) == 77
    lams, _, coef = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso", max_iter=60)
    for shift in (0, 1e6):
        assert_close(jsr.path(X + shift, y, lams=lams).coef, coef.T, 1e-7)


def test_knots_of_a_very_wide_design():
    X, y = regression(VERY_WIDE)
    lams, _, coef = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso", max_iter=25)
    knots = jsr.exact_path(X, y)
    assert_close(knots.knots[: len(lams)], lams)
    assert_close(knots.coef[: len(lams)], coef.T)


@pytest.mark.parametrize("shape", [(100, 100), VERY_WIDE])
def test_data_that_are_constants_of_a_jitted_function(shape):
    X, y = regression(shape)
    batch = jax.jit(jax.vmap(lambda y: jsr.path(X, y)))(np.stack([y, -y]))
    assert_close(batch.coef, np.multiply.outer([1, -1], jsr.path(X, y).coef))


@pytest.mark.slow
def test_fista_at_a_tight_tolerance_on_correlated_genes(data_set):
    """Rounding once drove the step size to 0 here."""
    X = data_set("eyedata")["X"]
    X, rng = (X - X.mean(axis=0)) / X.std(axis=0), np.random.default_rng(0)
    Y = X[:, :10].sum(axis=1) + 3 * rng.normal(size=(20, len(X)))
    fista = jax.vmap(lambda y: jsr.path(X, y, solver="fista", tol=1e-8, max_steps=20_000))(Y)
    assert fista.converged.all()
    assert_close(fista.objective, jax.vmap(lambda y: jsr.path(X, y))(Y).objective)


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_the_objective_survives_columns_that_cancel(solver):
    """In float32, the Gram matrix alone would give a loss that is wrong by its own size."""
    X, y = regression((200, 20), noise=0.1)
    year = np.random.default_rng(0).uniform(1990, 2020, len(X))
    X[:, -2], X[:, -1] = year, year**2
    y = y + ((year - 2005) / 9) ** 2
    problem = Problem(X.astype("float32"), y.astype("float32"))
    fit = problem.fit(0.0, solver=solver)
    design = np.c_[np.ones(len(X)), problem.X - problem.X.mean(axis=0)]
    least = np.linalg.lstsq(design, problem.target)[1][0] / (2 * len(X))
    assert_close(fit.objective, least, 1e-2)


def test_a_large_lasso_with_many_equal_columns():
    """FISTA shares a coefficient among copies until the working set is full."""
    rng = np.random.default_rng(0)
    X = (np.arange(410)[:, None] > rng.integers(0, 410, 1100)).astype(float)
    problem = Problem(X, np.sin(np.arange(410) / 30) + rng.normal(size=410))
    fits = problem.path(problem.top * GRID**2)
    problem.check(fits, oracle=False)
    assert fits.df[-1] < 410
