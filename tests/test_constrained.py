"""fit_constrained is the penalised fit at the multiplier that it returns."""

import cvxpy as cp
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
    lars,
    least_squares,
    option_values,
    regression,
    sampled,
)

import jstructreg as jsr

X, y = regression()


def size(problem, coef):
    """The penalty at lam = 1."""
    scaled = problem.scale * np.asarray(coef, float)
    return np.abs(scaled) @ problem.l1 + scaled**2 @ problem.l2 / 2


@pytest.mark.parametrize(
    ("shape", "name", "solver", "dtype"),
    sampled(
        [(TALL,), (WIDE,)],
        METHODS,
        ["float64", "float32"],
        fast=[(TALL, name, "auto", "float64") for name in PENALTIES],
    ),
)
def test_against_cvxpy(shape, name, solver, dtype):
    problem = Problem(*regression(shape, dtype=dtype), PENALTIES[name])
    radii = np.array([0.8, 0.01, 0.8, 0.3])
    fits = jsr.fit_constrained(*problem.arguments, radius=radii, solver=solver)
    problem.check(fits, oracle=False)
    assert fits.coef.dtype == dtype
    np.testing.assert_allclose(size(problem, fits.coef), radii, 1e-3 if "32" in dtype else 1e-6)
    assert np.all(size(problem, fits.coef) <= radii * (1 + 4 * np.finfo(dtype).eps))

    for fit, radius in zip(fits, radii, strict=True):
        coef, intercept = cp.Variable(shape[1]), cp.Variable()
        loss = cp.sum_squares(problem.target[:, 0] - problem.X @ coef - intercept) / (2 * shape[0])
        ball = problem.l1 @ cp.abs(coef) + problem.l2 @ cp.square(coef) / 2 <= radius
        best = cp.Problem(cp.Minimize(loss), [ball]).solve(cp.CLARABEL)
        assert_close(problem.objective(fit.coef, fit.intercept, 0), best, 1e-3)
        assert_close(fit.lam, np.reshape(ball.dual_value, ()), 1e-2)


@pytest.mark.parametrize("shape", [TALL, pytest.param(VERY_WIDE, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_radius_of_a_lasso_fit_gives_it_back(shape, scale):
    X, y = regression(shape, rho=0.95)
    lams = Problem(X, y).top * FRACTIONS[[2, 0, 3, 1]]
    coef = lars(X, y, lams)
    fits = jsr.fit_constrained(X, scale * y, radius=scale * np.abs(coef).sum(1))
    assert_close(fits.coef, scale * coef, 1e-7)
    assert_close(fits.lam, scale * lams, 1e-7)
    np.testing.assert_array_equal(fits.df, np.count_nonzero(coef, axis=1))


@pytest.mark.parametrize("name", PENALTIES)
def test_radius_zero_and_radii_that_do_not_bind(name):
    problem, (free, _) = Problem(X, y, PENALTIES[name]), least_squares(X, y, np.ones(12, bool))
    radii = [1.001 * size(problem, free), 0, np.inf, 0.999 * size(problem, free)]
    fits = jsr.fit_constrained(*problem.arguments, radius=radii)
    assert fits.converged.all() and np.isfinite(fits.objective).all()
    assert not fits.coef[1].any()
    assert_close(fits.intercept[1], y.mean())
    assert_close(fits.coef[::2], [free, free])
    assert fits.lam[0] == fits.lam[2] == 0 < fits.lam[3]


@pytest.mark.slow
@pytest.mark.parametrize("name", PENALTIES)
def test_wide_data_can_be_interpolated_inside_the_ball(name):
    """The fit of least norm lies outside the Lasso's first ball, so it is not the answer there."""
    problem = Problem(*(data := regression(WIDE)), PENALTIES[name])
    least = size(problem, problem.solve(1e-6)[0][:, 0])
    radii = least * np.array([1.05, 0.9, 100, 3])
    fits = jsr.fit_constrained(*problem.arguments, radius=radii)
    assert fits.converged.all() and np.all(size(problem, fits.coef) <= radii)
    for loose in (0, 2, 3):
        assert_close(fits[loose].predict(data[0]), data[1], 1e-5)
        assert fits.lam[loose] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", PENALTIES)
def test_options(name):
    problem = Problem(X, y, PENALTIES[name], **option_values())
    fit = jsr.fit_constrained(*problem.arguments, radius=0.5, **problem.options)
    problem.check(fit)
    assert_close(size(problem, fit.coef), 0.5, 1e-6)


@pytest.mark.slow
def test_the_textbook_ball_of_ridge():
    coef = np.linalg.solve(X.T @ X + 7 * np.eye(12), X.T @ y)
    fit = jsr.fit_constrained(X, y, jsr.Ridge(), radius=coef @ coef / 2, intercept=False)
    assert_close(fit.coef, coef)
    assert_close(fit.lam, 7 / 40)


@pytest.mark.parametrize("radius", [-1, np.nan, [1, -1], [], [[1.0]]], ids=str)
def test_bad_radii(radius):
    with pytest.raises(ValueError, match="radius"):
        jsr.fit_constrained(X, y, radius=radius)
