"""Each option, alone and with the others, against cvxpy."""

import numpy as np
import pytest
from helpers import (
    METHODS,
    PENALTIES,
    SQUARE,
    TALL,
    VERY_WIDE,
    WIDE,
    Problem,
    assert_close,
    option_values,
    regression,
    sampled,
)

import jstructreg as jsr

OPTIONS = option_values()
SHAPES = {"tall": TALL, "square": SQUARE, "wide": WIDE, "very wide": VERY_WIDE}


@pytest.mark.parametrize(
    ("option", "penalty", "solver"),
    sampled(
        OPTIONS,
        [("lasso", "auto"), ("ridge", "auto"), ("net", "auto")],
        fast=[(option, "lasso", "auto") for option in OPTIONS],
    ),
)
def test_one_option(option, penalty, solver):
    problem = Problem(*regression(), PENALTIES[penalty], **{option: OPTIONS[option]})
    fits = problem.path(solver=solver, tol=1e-10)
    problem.check(fits, 1e-10)
    coef, intercept = problem.solve(float(fits.lam[2]))
    assert_close(fits.coef[2], coef[:, 0], 1e-4)
    assert_close(fits.intercept[2], intercept[0], 1e-3)


@pytest.mark.parametrize(
    ("shape", "penalty", "solver", "dtype"),
    sampled(
        ["tall", "very wide"],
        METHODS[:3] + METHODS[4:],
        ["float32", "float64"],
        fast=[
            ("tall", "lasso", "auto", "float32"),
            ("tall", "ridge", "auto", "float64"),
            ("very wide", "lasso", "auto", "float64"),
        ],
    ),
)
def test_all_options_together(shape, penalty, solver, dtype):
    for seed in range(2):
        options = option_values(SHAPES[shape], seed) | {"intercept": True}
        X, y = regression(SHAPES[shape], seed=seed, dtype=dtype)
        y[options["sample_weight"] == 0] = np.nan
        problem = Problem(X, y, PENALTIES[penalty], **options)
        fits = problem.path(solver=solver)
        assert fits.coef.dtype == dtype
        problem.check(fits)


@pytest.mark.parametrize("shape", ["tall", pytest.param("wide", marks=pytest.mark.slow)])
def test_exact_ridge_with_all_options_but_bounds(shape):
    options = option_values(SHAPES[shape])
    del options["bounds"]
    problem = Problem(*regression(SHAPES[shape]), jsr.Ridge(), **options)
    problem.check(problem.path(solver="exact", tol=1e-10), 1e-10)


@pytest.mark.parametrize(
    ("shape", "penalty", "solver"),
    sampled(
        ["square", "wide", "very wide"],
        METHODS,
        fast=[
            ("square", "lasso", "auto"),
            ("wide", "ridge", "fista"),
            ("very wide", "lasso", "fista"),
        ],
    ),
)
def test_default_path_on_each_shape(shape, penalty, solver):
    problem = Problem(*regression(SHAPES[shape]), PENALTIES[penalty])
    fits = jsr.path(*problem.arguments, solver=solver)
    problem.check(fits, oracle=False)
    problem.check(fits[::33])


@pytest.mark.parametrize(
    ("penalty", "solver"), sampled(METHODS, fast=[("lasso", "auto"), ("net", "auto")])
)
def test_several_responses(penalty, solver):
    X, Y = regression(responses=(3,))
    options = OPTIONS | {"intercept": True, "offset": np.cos(Y)}
    if penalty == "ridge":
        del options["bounds"]
    problem = Problem(X, Y, PENALTIES[penalty], **options)
    fits = problem.path(solver=solver)
    assert (fits.coef.shape, fits.intercept.shape, fits.gap.shape) == ((4, 12, 3), (4, 3), (4,))
    problem.check(fits)
    expected = X @ np.asarray(fits.coef) + np.asarray(fits.intercept)[:, None] + np.cos(Y)
    assert_close(fits.predict(X, offset=np.cos(Y)), expected)


def test_unpenalized_as_a_mask_or_as_indices():
    X, y = regression()
    expected = Problem(X, y, unpenalized=OPTIONS["unpenalized"]).path()
    for indices in ([1, 8], (8, 1, 8), {1, 8}, np.array([1, -4]), range(1, 9, 7)):
        fits = jsr.path(X, y, lams=expected.lam, unpenalized=indices)
        assert_close(fits.coef, expected.coef)


def test_no_unpenalized_columns():
    X, y = regression()
    problem = Problem(X, y, unpenalized=[])
    problem.check(problem.path())


def test_an_open_bound_is_none():
    problem = Problem(*regression(), bounds=(0, np.inf))
    problem.check(jsr.path(*problem.arguments, lams=problem.path().lam, bounds=(0, None)))


def test_df_counts_what_is_neither_zero_nor_at_a_bound():
    lower, upper = OPTIONS["bounds"]
    fits = Problem(*regression(), bounds=(lower, upper)).path()
    coef = np.asarray(fits.coef)
    assert coef[-1, 0] == upper[0]
    np.testing.assert_array_equal(fits.df, np.sum((coef != 0) & (lower < coef) & (coef < upper), 1))


@pytest.mark.slow
def test_weights_on_a_large_design_that_skip_every_other_row():
    """The rows that roughly centre a large X are drawn by weight, so none of them is left out."""
    X, y = regression((3000, 100), dtype="float32")
    X[::2], X[1::2, 7] = 1e6, 3.0
    fit = jsr.fit(X, y, lam=0.05, sample_weight=np.arange(3000) % 2, standardize=True)
    kept = jsr.fit(X[1::2], y[1::2], lam=0.05, standardize=True)
    np.testing.assert_allclose(fit.coef, kept.coef, atol=1e-4)
