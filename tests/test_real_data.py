"""Public data sets, when JSTRUCTREG_DATA says where they are."""

import jax
import numpy as np
import pytest
from helpers import Problem, sampled
from sklearn.linear_model import lars_path

import jstructreg as jsr


@pytest.mark.parametrize(
    ("name", "solver", "dtype"),
    sampled(
        ["riboflavin", "gasoline", "diabetes64"],
        ["auto", "fista"],
        ["float32", "float64"],
        fast=[("riboflavin", "auto", "float64"), ("riboflavin", "fista", "float32")],
    ),
)
def test_default_path_agrees_with_lars(data_set, name, solver, dtype):
    data = data_set(name)
    X, y = data["X"].astype(dtype), data["y"].astype(dtype)
    problem, fits = Problem(X, y), jsr.path(X, y, solver=solver)
    problem.check(fits, oracle=False)

    X, y = problem.X, problem.target[:, 0]
    knots, _, coef = lars_path(X - X.mean(0), y - y.mean(), method="lasso")
    for fit in fits[::9]:
        lam = float(fit.lam)
        peer = np.array([np.interp(-lam, -knots, column) for column in coef])
        best = problem.objective(peer, np.mean(y - X @ peer), lam)
        error = problem.objective(fit.coef, fit.intercept, lam) - best
        assert error <= float(fit.gap) + 1e-14 * problem.null_objective  # NumPy's own rounding


@pytest.mark.parametrize("replicates", [8, pytest.param(400, marks=pytest.mark.slow)])
def test_a_batch_on_riboflavin_converges_with_x64_off(data_set, x64_off, replicates):
    data = data_set("riboflavin")
    X, y = data["X"], data["y"]
    Y = y + 0.3 * np.random.default_rng(0).normal(size=(replicates, len(y)))
    fits = jax.vmap(lambda y: jsr.path(X, y))(Y)
    assert fits.converged.all()
    Problem(X, Y[-1]).check(fits[-1], oracle=False)
