"""The gap bounds the true error however early a fit stops, and the status tells the truth."""

import warnings

import numpy as np
import pytest
from helpers import (
    METHODS,
    PENALTIES,
    TALL,
    WIDE,
    Problem,
    assert_close,
    may_fall_short,
    option_values,
    regression,
    sampled,
)

import jstructreg as jsr

STOPS = [(0.5, 1000), (0.03, 1000), (1e-8, 1), (1e-8, 3), (1e-8, 12)]


@pytest.mark.parametrize(
    ("n", "p", "penalty", "solver", "dtype"),
    sampled(
        [TALL, WIDE],
        [("lasso", "exact"), ("lasso", "fista"), ("ridge", "fista"), ("net", "fista")],
        ["float32", "float64"],
        fast=[
            (*TALL, "lasso", "exact", "float64"),
            (*WIDE, "lasso", "fista", "float64"),
            (*TALL, "net", "fista", "float32"),
        ],
    ),
)
def test_gap_bounds_the_error_of_an_early_stop(n, p, penalty, solver, dtype):
    """Zero weights, an intercept and bounds each constrain the dual point."""
    gaps = []
    for seed, (tol, max_steps) in enumerate(STOPS):
        values = option_values((n, p), seed)
        options = {name: values[name] for name in ("weights", "sample_weight", "bounds")}
        X, y = regression((n, p), seed=seed, rho=0.9, dtype=dtype)
        problem = Problem(X, y, PENALTIES[penalty], **options)
        with may_fall_short():
            fits = problem.path(solver=solver, tol=tol, max_steps=max_steps)
        problem.check(fits, tol, converged=tol > 1e-2)
        assert np.all(fits.n_steps <= max_steps)
        gaps.append(np.max(fits.gap / fits.objective))
    assert max(gaps) > 1e-3, "no fit stopped early, so the bound was not tried"


@pytest.mark.parametrize(
    ("penalty", "solver"), sampled(METHODS[1::2] + METHODS[4:], fast=[("lasso", "fista")])
)
def test_gap_bounds_the_error_of_an_arbitrary_point(penalty, solver):
    problem = Problem(*regression(rho=0.9), PENALTIES[penalty])
    for seed in range(8):
        init = np.random.default_rng(seed).normal(size=TALL[1]) * 0.3**seed
        with may_fall_short():
            fit = problem.fit(0.1, init=init, solver=solver, max_steps=1)
        problem.check(fit, converged=False)


def test_one_warning_sums_up_the_fits_that_fell_short():
    problem = Problem(*regression(rho=0.9))
    with pytest.warns(jsr.ConvergenceWarning, match="3 of 4 .*max_steps") as caught:
        fits = problem.path(
            problem.top * np.array([2, 0.1, 0.01, 0.001]), solver="fista", max_steps=2
        )
    assert [warning.filename.endswith("helpers.py") for warning in caught] == [True]
    assert fits.status.tolist() == [jsr.Status.CONVERGED] + [jsr.Status.MAX_STEPS] * 3
    assert fits.converged.tolist() == [True, False, False, False]


@pytest.mark.parametrize("tol", [0.5, 1e-2, 1e-4, 1e-8, 1e-12, 0.0])
def test_converged_means_both_conditions(tol):
    for seed in range(4):
        problem = Problem(*regression(seed=seed, rho=0.9))
        problem.check(problem.path(solver="fista", tol=tol), tol, oracle=False)


def test_rounding_that_stops_the_progress_is_reported():
    """Coefficients near 1e4 cancel to leave a fit near 1, which float32 cannot certify."""
    X, y = regression(dtype="float32")
    X[:, 1] = X[:, 0] + np.float32(1e-4) * y
    with pytest.warns(jsr.ConvergenceWarning, match="x64"):
        fit = jsr.fit(X, y, jsr.Ridge(), lam=1e-12)
    assert fit.status == jsr.Status.PRECISION_LIMIT


def test_a_warm_start_saves_steps_and_changes_nothing():
    problem = Problem(*regression(rho=0.9))
    cold = problem.fit(0.05, solver="fista", tol=1e-10)
    for init in (cold, np.asarray(cold.coef), cold.coef.tolist()):
        warm = problem.fit(0.05, init=init, solver="fista", tol=1e-10)
        assert warm.n_steps < cold.n_steps / 4
        assert_close(warm.coef, cold.coef, 1e-5)
    problem.check(problem.fit(0.05, init=np.full(TALL[1], 1e3), solver="fista"))


@pytest.mark.parametrize("solver", ["fista", pytest.param("exact", marks=pytest.mark.slow)])
def test_a_warm_start_may_break_the_bounds_and_exclusions(solver):
    problem = Problem(*regression(), **option_values())
    with warnings.catch_warnings(action="error"):
        fit = problem.fit(0.1, init=np.full(TALL[1], 5.0), solver=solver)
    problem.check(fit)
