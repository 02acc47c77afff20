"""The Lasso's knots."""

import jax
import numpy as np
import pytest
from helpers import FRACTIONS, TALL, WIDE, Problem, assert_close, option_values, regression
from sklearn.datasets import load_diabetes
from sklearn.linear_model import lars_path

import jstructreg as jsr


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_diabetes_as_published(dtype, tolerance):
    """Efron, Hastie, Johnstone and Tibshirani (2004), who number the variables from 1."""
    X, y = load_diabetes(return_X_y=True)
    exact = jsr.exact_path(X.astype(dtype), y.astype(dtype))
    assert exact.n_knots == len(exact.knots) == 13 and exact.knots[-1] == 0
    active = np.asarray(exact.coef) != 0
    assert (np.argsort(active.argmax(0)) + 1).tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    assert np.argwhere(active[:-1] & ~active[1:])[:, 1].tolist() == [6] and active[-1].all()
    assert round(float(np.abs(exact.coef[-1]).sum())) == 3460

    knots, _, coef = lars_path(X, y - y.mean(), method="lasso")
    assert_close(exact.knots, knots, tolerance)
    assert_close(exact.coef, coef.T, tolerance)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_agrees_with_lars_where_variables_drop_out(shape):
    drops = 0
    for seed in range(6):
        X, y = regression(shape, seed=seed, rho=0.9)
        knots, _, coef = lars_path(X - X.mean(0), y - y.mean(), method="lasso")
        exact = jsr.exact_path(X, y)
        assert_close(exact.knots, knots, 1e-7)
        assert_close(exact.coef, coef.T, 1e-6)
        drops += np.sum((coef[:, :-1] != 0) & (coef[:, 1:] == 0))
    assert drops


def test_at_gives_certified_fits_in_the_order_asked():
    problem = Problem(*regression())
    exact = jsr.exact_path(*problem.arguments)
    lams = problem.top * np.array([0.1, 3, 0.6, 0.001])
    fits = exact.at(lams)
    np.testing.assert_array_equal(fits.lam, lams)
    problem.check(fits, 1e-10)
    assert_close(exact.at(lams[0]).coef, fits.coef[0])
    assert_close(exact.at(lams[0]).predict(problem.X), fits.predict(problem.X)[0])


def test_every_option():
    for seed in range(4):
        problem = Problem(*regression(seed=seed), **option_values(seed=seed))
        exact = jsr.exact_path(*problem.arguments, **problem.options)
        assert np.all(np.diff(exact.knots) < 0) and exact.knots[-1] == 0
        problem.check(exact.at(exact.knots[0] * FRACTIONS), 1e-10)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_ties_and_duplicates(shape):
    for seed in range(6):
        X = np.random.default_rng(seed).integers(0, 2, shape).astype(float)
        X[:, 5], X[:, 6] = X[:, 0], 1 - X[:, 1]
        X[len(X) // 2 :] = X[: len(X) // 2][:, [1, 0, *range(2, shape[1])]]
        problem = Problem(X, X[:, :4].sum(1))
        exact = jsr.exact_path(*problem.arguments)
        assert np.all(np.diff(exact.knots) < 0) and exact.knots[-1] == 0
        problem.check(exact.at(problem.top * FRACTIONS), 1e-8)


def test_a_constant_response_has_one_knot():
    X, y = regression()
    exact = jsr.exact_path(X, np.full_like(y, 0.1))
    assert exact.knots.tolist() == [0] and not exact.coef.any()
    assert_close(exact.at(FRACTIONS).intercept, np.full(4, 0.1))


def test_below_the_last_knot_of_a_short_path_is_flagged():
    X, y = regression()
    whole, short = jsr.exact_path(X, y), jsr.exact_path(X, y, max_knots=3)
    assert_close(short.knots, whole.knots[:3])
    with pytest.warns(jsr.ConvergenceWarning, match="max_knots"):
        fits = short.at(whole.knots[2] * np.array([1.1, 1, 0.5, 0]))
    assert fits.converged.tolist() == [True, True, False, False]


def test_vmap_pads_the_knots_and_flags_bad_values_alone():
    X, Y = regression(responses=(3,), rho=0.9)
    Y[0, 2] = np.nan
    batch = jax.vmap(lambda y: jsr.exact_path(X, y), 1)(Y)
    fits = jax.jit(lambda batch: batch.at(FRACTIONS))(batch)
    for i in range(2):
        one = jsr.exact_path(X, Y[:, i])
        assert batch.n_knots[i] == one.n_knots
        assert_close(batch.knots[i, : one.n_knots], one.knots)
        assert not batch.knots[i, one.n_knots :].any()
        assert_close(fits[i].coef, one.at(FRACTIONS).coef)
    assert np.isnan(batch.knots[2]).all() and np.isnan(batch.coef[2]).all()
    assert np.all(fits.status[2] == jsr.Status.BAD_INPUT)
