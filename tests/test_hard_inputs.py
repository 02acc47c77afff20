"""Inputs that have broken other packages. Most are new values for one compiled program."""

import functools

import numpy as np
import pytest
from helpers import (
    FRACTIONS,
    METHODS,
    PENALTIES,
    TALL,
    VERY_WIDE,
    WIDE,
    Problem,
    assert_close,
    may_fall_short,
    regression,
    sampled,
)

import jstructreg as jsr

N, P = TALL
ROUNDING = {"float32": 2e-3, "float64": 1e-6}
TIGHT = {"float32": 1e-6, "float64": 1e-14}

each_method = pytest.mark.parametrize(
    ("penalty", "solver", "dtype"),
    sampled(
        METHODS,
        ["float32", "float64"],
        fast=[
            ("lasso", "auto", "float32"),
            ("lasso", "fista", "float64"),
            ("ridge", "auto", "float64"),
            ("net", "auto", "float32"),
        ],
    ),
)
each_lasso = pytest.mark.parametrize(
    ("solver", "dtype"),
    sampled(
        ["auto", "fista"], ["float32", "float64"], fast=[("auto", "float32"), ("fista", "float64")]
    ),
)


def weighted(X, y, penalty, dtype, *, weights=None, sample_weight=None, **options):
    """A problem that always has both kinds of weights, so that all share a program."""
    return Problem(
        X.astype(dtype),
        y.astype(dtype),
        PENALTIES[penalty],
        weights=np.ones(X.shape[1]) if weights is None else weights,
        sample_weight=np.ones(len(X)) if sample_weight is None else sample_weight,
        **options,
    )


def least_squares(X, y):
    return np.linalg.lstsq(X - X.mean(0), y - y.mean())[0]


@each_method
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit, penalty, solver, dtype):
    X, y = regression()
    base = weighted(X, y, penalty, dtype)
    expected = base.path(solver=solver, tol=TIGHT[dtype])
    # The elastic net's two terms scale alike only when X and y do.
    others = [] if penalty == "net" else [(unit, 1), (1, unit), (unit, 1 / unit)]
    for X_unit, y_unit in [(unit, unit), *others]:
        lams = base.top * FRACTIONS * X_unit * (y_unit if penalty == "lasso" else X_unit)
        scaled = weighted(X * X_unit, y * y_unit, penalty, dtype)
        fits = scaled.path(lams, solver=solver, tol=TIGHT[dtype])
        assert fits.converged.all()
        assert_close(fits.coef * (X_unit / y_unit), expected.coef, 10 * ROUNDING[dtype])
        assert_close(fits.objective / y_unit**2, expected.objective, ROUNDING[dtype])


@each_method
def test_columns_of_very_different_scales(penalty, solver, dtype):
    X, y = regression()
    for scales in (np.logspace(-4, 4, P), np.logspace(4, -4, P)):
        problem = weighted(X * scales, y, penalty, dtype)
        problem.check(problem.path(solver=solver), oracle=False)
        problem.check(problem.path(np.array([10, 1, 0.1, 0.01]), solver=solver), oracle=False)


@each_method
def test_constant_columns_get_zero(penalty, solver, dtype):
    X, y = regression()
    sample_weight = np.r_[np.zeros(5), np.linspace(1, 2, N - 5)]
    X[:, 0], X[:, 5], X[5:, 7] = 0, 0.1, -3.7
    for weights in (np.ones(P), np.where(np.isin(np.arange(P), [0, 5, 7]), 0.0, 1.0)):
        problem = weighted(X, y, penalty, dtype, sample_weight=sample_weight, weights=weights)
        fits = problem.path(solver=solver)
        assert not np.asarray(fits.coef)[:, [0, 5, 7]].any()
        problem.check(fits)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_standardising_keeps_a_tiny_column_and_drops_a_constant_one(dtype):
    X, y = regression()
    X[:, 9] = 0.1
    units = np.r_[1e-15, np.ones(P - 1)]
    plain, tiny = (
        jsr.path(data.astype(dtype), y.astype(dtype), lams=FRACTIONS, standardize=True)
        for data in (X, X * units)
    )
    assert np.all(tiny.coef[:, 0] != 0) and np.all(tiny.coef[:, 9] == 0)
    assert_close(tiny.coef * units, plain.coef, ROUNDING[dtype])


@pytest.mark.parametrize(
    ("penalty", "solver", "dtype"),
    sampled(
        METHODS,
        ["float32", "float64"],
        fast=[("lasso", "auto", "float32"), ("ridge", "auto", "float64")],
    ),
)
def test_a_response_with_nothing_to_explain(penalty, solver, dtype):
    X, y = regression()
    X[N // 2 :] = X[: N // 2]
    orthogonal = np.r_[y[: N // 2], -y[: N // 2]]
    for response in (np.zeros(N), np.full(N, 0.1), orthogonal):
        fits = jsr.path(X.astype(dtype), response.astype(dtype), PENALTIES[penalty], solver=solver)
        assert np.all(np.isfinite(fits.lam) & (fits.lam > 0)) and fits.converged.all()
        assert not fits.coef.any()
        np.testing.assert_allclose(fits.intercept, response.mean(), atol=1e-6)


@each_method
def test_dependent_columns(penalty, solver, dtype):
    X, y = regression()
    X = np.round(8 * X) / 8
    X[:, 6], X[:, 7], X[:, 8], X[:, 9] = X[:, 0], -X[:, 0], X[:, 1] + X[:, 2], X[:, :2].mean(1)
    for weights in (np.ones(P), np.where(np.isin(np.arange(P), [0, 6]), 0.0, 1.0)):
        problem = weighted(X, y, penalty, dtype, weights=weights)
        problem.check(problem.path(solver=solver))


@each_lasso
def test_ties_in_a_binary_design(solver, dtype):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = np.tile(rng.integers(0, 2, (8, P)), (N // 8, 1))
        problem = weighted(X, X[:, :4].sum(1) + np.tile(rng.integers(0, 2, 8), 5), "lasso", dtype)
        problem.check(problem.path(solver=solver))


@pytest.mark.parametrize(
    ("n", "p", "penalty", "solver"),
    sampled(
        [(1, 3), (2, 3), (9, 1)],
        METHODS[:3],
        fast=[(1, 3, "ridge", "auto"), (2, 3, "lasso", "auto"), (9, 1, "lasso", "fista")],
    ),
)
def test_the_smallest_shapes(n, p, penalty, solver):
    problem = Problem(*regression((n, p)), PENALTIES[penalty])
    fits = problem.path(FRACTIONS, solver=solver)
    assert fits.converged.all()
    for i, lam in enumerate(FRACTIONS):
        coef, intercept = problem.solve(lam)
        assert_close(fits.predict(problem.X)[i], problem.X @ coef[:, 0] + intercept, 1e-2)
        assert fits.objective[i] == pytest.approx(
            problem.objective(coef, intercept, lam), rel=1e-4, abs=1e-9
        )


@pytest.mark.parametrize(
    ("n", "p", "penalty", "solver", "dtype"),
    sampled(
        [TALL, WIDE],
        METHODS,
        ["float32", "float64"],
        fast=[
            (*TALL, "lasso", "fista", "float64"),
            (*TALL, "net", "auto", "float32"),
            (*WIDE, "lasso", "auto", "float64"),
        ],
    ),
)
def test_no_penalty_gives_least_squares_of_minimum_norm(n, p, penalty, solver, dtype):
    X, y = regression((n, p))
    at_zero = weighted(X, y, penalty, dtype).path(np.array([1, 0, 0.1, 0]), solver=solver)
    weightless = weighted(X, y, penalty, dtype, weights=np.zeros(p)).path(solver=solver)
    assert at_zero.converged.all() and weightless.converged.all()
    assert np.isnan(at_zero.gap).tolist() == [False, True, False, True]
    for coef in (at_zero.coef[1], at_zero.coef[3], *weightless.coef):
        assert_close(coef, least_squares(X, y), ROUNDING[dtype])


@each_method
def test_weights_of_zero_and_infinity(penalty, solver, dtype):
    X, y = regression()
    weights = np.r_[np.inf, 0, np.inf, 0, np.ones(P - 4)]
    problem = weighted(X, y, penalty, dtype, weights=weights)
    problem.check(problem.path(solver=solver))

    free = problem.path(np.array([1, 0.1, 0.01, 0]), solver=solver).coef[-1]
    assert free[0] == free[2] == 0
    assert_close(free[weights < np.inf], least_squares(X[:, weights < np.inf], y), ROUNDING[dtype])

    nothing = weighted(X, y, penalty, dtype, weights=np.full(P, np.inf)).path(solver=solver)
    assert nothing.converged.all() and not nothing.coef.any()


@pytest.mark.parametrize(
    ("n", "p", "solver", "dtype"),
    sampled(
        [WIDE, VERY_WIDE],
        ["auto", "fista"],
        ["float32", "float64"],
        fast=[(*WIDE, "fista", "float64"), (*VERY_WIDE, "auto", "float32")],
    ),
)
def test_noiseless_data_at_a_tiny_lam_is_accurate_or_flagged(n, p, solver, dtype):
    problem = Problem(*regression((n, p), noise=0, dtype=dtype))
    with may_fall_short():
        fit = problem.fit(1e-6 * problem.top, solver=solver)
    problem.check(fit, converged=False)


@pytest.mark.parametrize(("penalty", "solver"), sampled(METHODS, fast=[("lasso", "auto")]))
def test_integer_weights_repeat_rows(penalty, solver):
    X, y = regression()
    counts = np.random.default_rng(0).permutation(np.tile([0, 0, 1, 1, 3], N // 5))
    repeated = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    path = functools.partial(
        jsr.path, penalty=PENALTIES[penalty], standardize=True, solver=solver, tol=1e-14
    )
    ours, expected = path(X, y, sample_weight=counts), path(*repeated, sample_weight=np.ones(N))
    np.testing.assert_allclose(ours.lam, expected.lam, rtol=1e-9)
    for field in ("coef", "intercept", "objective"):
        assert_close(getattr(ours, field), getattr(expected, field), 1e-5)


@each_method
def test_rows_of_no_weight_may_hold_anything_finite(penalty, solver, dtype):
    X, y = regression()
    sample_weight = np.r_[0, 0, np.ones(N - 2)]
    expected = weighted(X, y, penalty, dtype, sample_weight=sample_weight)
    X[0], y[0], y[1] = 1e12, 1e12, np.nan
    for unit in (1e-30, 1e30):
        wild = weighted(X, y, penalty, dtype, sample_weight=unit * sample_weight)
        expected.check(wild.path(expected.top * FRACTIONS, solver=solver))


@each_lasso
def test_one_variable_is_in_just_below_lambda_max(solver, dtype):
    for seed in range(3):
        problem = weighted(*regression(seed=seed), "lasso", dtype)
        fits = problem.path(problem.top * np.array([1e6, 1.001, 0.999, 0.995]), solver=solver)
        assert fits.df.tolist() == [0, 0, 1, 1]


@each_method
@pytest.mark.parametrize("order", [[3, 2, 1, 0], [2, 0, 3, 1], [1, 3, 1, 3], [2, 2, 2, 2]])
def test_lams_in_any_order(order, penalty, solver, dtype):
    problem = weighted(*regression(), penalty, dtype)
    lams = (problem.top * FRACTIONS[order]).astype(dtype)
    fits = problem.path(lams, solver=solver)
    np.testing.assert_array_equal(fits.lam, lams)
    problem.check(fits)


@each_method
@pytest.mark.parametrize("value", [1e8, 1e18, 1e30])
def test_one_huge_value_gives_an_answer_or_a_flag(value, penalty, solver, dtype):
    X, y = regression()
    X[3, 4] = value
    problem = weighted(X, y, penalty, dtype)
    with may_fall_short():
        fits = problem.path(FRACTIONS, solver=solver)
    without = Problem(np.delete(X, 4, axis=1), y, PENALTIES[penalty])
    for i in np.flatnonzero(fits.converged):
        lam = FRACTIONS[i]
        actual = problem.objective(fits.coef[i], fits.intercept[i], lam)
        assert actual <= without.objective(*without.solve(lam), lam) * 1.001


def test_a_column_of_responses_is_one_response():
    X, y = regression()
    fit = jsr.fit(X, y[:, None], lam=0.1, offset=np.cos(y))
    assert (fit.coef.shape, fit.intercept.shape) == ((P, 1), (1,))
    assert fit.predict(X, offset=np.cos(y)).shape == (N, 1)
    Problem(X, y, offset=np.cos(y)).check(fit)


def test_a_path_too_large_for_memory_is_refused():
    X, y = np.ones((2, 10**6)), np.ones(2)
    with pytest.raises(MemoryError, match=r"GB.*fewer lams"):
        jsr.path(X, y, n_lams=10**7)
