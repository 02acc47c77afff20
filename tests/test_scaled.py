"""The scaled Lasso, and the adaptive Lasso whose default pilot it is."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import (
    FRACTIONS,
    TALL,
    VERY_WIDE,
    WIDE,
    Problem,
    assert_close,
    lars,
    least_squares,
    may_fall_short,
    option_values,
    regression,
    sampled,
)

import jstructreg as jsr

X, y = regression(WIDE)
N, P = WIDE
slow = pytest.mark.slow


def root_objective(problem, coef, intercept, lam):
    loss = problem.objective(coef, intercept, 0)
    return np.sqrt(2 * loss) + problem.objective(coef, intercept, lam) - loss


def solve_root(problem, lam):
    coef, intercept = cp.Variable(problem.X.shape[1]), cp.Variable()
    residual = problem.target[:, 0] - problem.X @ coef - intercept
    cost = cp.norm(cp.multiply(np.sqrt(problem.share), residual))
    cost += lam * (problem.l1 * problem.scale) @ cp.abs(coef)
    constraints = [] if problem.intercept else [intercept == 0]
    lower, upper = problem.lower[:, 0], problem.upper[:, 0]
    for side, bound in ((-1, lower), (1, upper)):
        if len(rows := np.flatnonzero(np.isfinite(bound))):
            constraints.append(side * coef[rows] <= side * bound[rows])
    cp.Problem(cp.Minimize(cost), constraints).solve(cp.CLARABEL, canon_backend="SCIPY")
    return np.clip(coef.value, lower, upper), problem.intercept * intercept.value


def check_root(problem, fit):
    """The objective and sigma are this fit's, and the gap bounds its distance from cvxpy's."""
    lam, rounding = float(fit.lam), 1000 * np.finfo(fit.coef.dtype).eps
    actual = root_objective(problem, fit.coef, fit.intercept, lam)
    assert_close(fit.objective, actual, 100 * rounding)
    assert actual - root_objective(problem, *solve_root(problem, lam), lam) <= fit.gap + 1e-12
    if fit.converged:
        assert_close(fit.sigma, root_objective(problem, fit.coef, fit.intercept, 0), rounding)
        assert 0 <= fit.gap <= max(1e-4, 10 * rounding) * fit.objective


@pytest.mark.parametrize(
    ("shape", "solver", "dtype"),
    sampled(
        [(TALL,), (WIDE,), (VERY_WIDE,)],
        ["auto", "fista"],
        ["float64", "float32"],
        fast=[(WIDE, "auto", "float64")],
    ),
)
def test_against_cvxpy(shape, solver, dtype):
    problem = Problem(*regression(shape, dtype=dtype, noise=1), standardize=True)
    for lam in (1.1, 0.6, 0.5):
        fit = jsr.scaled_lasso(*problem.arguments, lam=lam, solver=solver)
        assert fit.coef.dtype == fit.sigma.dtype == dtype
        check_root(problem, fit)


TOGETHER = "sample_weight offset unpenalized bounds weights"


@pytest.mark.parametrize("names", sampled([TOGETHER, *option_values()], fast=[(TOGETHER,)]))
def test_options_against_cvxpy(names):
    options = {"standardize": False} | {name: option_values()[name] for name in names.split()}
    problem = Problem(*regression(), **options)
    for lam in (2, 0.3, 0.05):
        check_root(problem, jsr.scaled_lasso(*problem.arguments, lam=lam, **problem.options))


@pytest.mark.parametrize("solver", ["auto", pytest.param("fista", marks=slow)])
def test_the_gap_is_a_bound_when_stopped_early(solver):
    with may_fall_short():
        fits = [jsr.scaled_lasso(X, y, lam=0.3, max_steps=n, solver=solver) for n in (1, 2, 4)]
    assert not fits[0].converged
    for fit in fits:
        check_root(Problem(X, y, standardize=True), fit)


def test_it_is_the_lasso_at_lam_times_sigma():
    fit, spread = jsr.scaled_lasso(X, y, lam=0.4), X.std(0)
    assert fit.df > 1
    assert_close(fit.coef, lars(X / spread, y, [0.4 * fit.sigma])[0] / spread)


@pytest.mark.parametrize("scale", [1e-9, -3, 1e9])
def test_scaling_y_scales_the_fit(scale):
    fit, scaled = jsr.scaled_lasso(X, y), jsr.scaled_lasso(X, scale * y)
    assert fit.coef.any()
    assert_close(scaled.coef, scale * fit.coef)
    assert_close(scaled.sigma, abs(scale) * fit.sigma)
    assert_close(jsr.scaled_lasso(scale * X, y).coef, fit.coef / scale)


@pytest.mark.parametrize(
    ("p", "level"), sampled([(100, 1.994), (500, 2.566), (4088, 3.296)], fast=[(100, 1.994)])
)
def test_named_levels(p, level):
    X, y = regression((N, p))
    for name, mu in ((None, level), ("quantile", level), ("universal", np.sqrt(2 * np.log(p)))):
        assert abs(jsr.scaled_lasso(X, y, lam=name).lam * np.sqrt(N) - mu) < 5e-4


@slow
@pytest.mark.parametrize("unit_norm", [False, True])
def test_textbook_scalings(unit_norm):
    norm, mu = (np.linalg.norm(X, axis=0), 2) if unit_norm else (np.ones(P), 10)
    coef = cp.Variable(P)
    cost = np.sqrt(N) * cp.norm(y - X / norm @ coef) + mu * cp.norm1(coef)
    cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL)
    lam = mu / np.sqrt(N) if unit_norm else mu / N
    fit = jsr.scaled_lasso(X, y, lam=lam, standardize=unit_norm, intercept=False)
    assert fit.df > 1
    assert_close(fit.coef, coef.value / norm, 1e-3)


def test_a_vanishing_residual_is_flagged():
    with pytest.warns(jsr.ConvergenceWarning, match="SIGMA_FLOOR"):
        fit = jsr.scaled_lasso(X, y, lam=0.02)
    assert fit.status == jsr.Status.SIGMA_FLOOR and not fit.converged
    assert 0 < fit.sigma < 0.01 * y.std()
    check_root(Problem(X, y, standardize=True), fit)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=slow)])
def test_a_weak_signal_never_cycles(dtype):
    statuses = set()
    for seed in range(60):
        X, y = regression(WIDE, seed=seed, noise=10, dtype=dtype)
        with may_fall_short():
            fit = jsr.scaled_lasso(X, y, lam=0.1 + seed % 6 / 20)
        statuses.add(jsr.Status(int(fit.status)))
        assert np.isfinite(fit.coef).all() and fit.sigma > 0 and fit.n_steps < 1000
    assert statuses == {jsr.Status.CONVERGED, jsr.Status.SIGMA_FLOOR}


@slow
def test_lam_zero_is_least_squares():
    X, y = regression()
    fit = jsr.scaled_lasso(X, y, lam=0)
    assert_close(fit.coef, least_squares(X, y, np.ones(12, bool))[0])
    assert_close(fit.sigma, np.std(y - fit.predict(X)))


def test_bad_arguments_of_the_scaled_lasso():
    for given, message in [
        ({"lam": "median"}, "'quantile' or 'universal'"),
        ({"lam": ""}, "'quantile' or 'universal'"),
        ({"lam": -1}, "lam is -1"),
        ({"lam": np.nan}, "lam is nan"),
        ({"lam": [0.1, 0.2]}, "lam must be one number"),
        ({"sample_weight": np.ones(N)}, "sample_weight"),
        ({"penalty": jsr.Ridge(), "lam": 0.1}, "norm"),
        ({"penalty": jsr.ElasticNet(0.5), "lam": 0.1}, "norm"),
    ]:
        with pytest.raises(ValueError, match=message):
            jsr.scaled_lasso(X, y, **given)


def weighted(X, y, pilot, **options):
    with np.errstate(divide="ignore"):
        return Problem(X, y, weights=1 / np.abs(np.asarray(pilot)), **options)


@pytest.mark.parametrize(
    "shape", [WIDE, pytest.param(TALL, marks=slow), pytest.param(VERY_WIDE, marks=slow)]
)
def test_adaptive_defaults(shape):
    (X, y), (n, p) = regression(shape), shape
    support = np.asarray(jsr.scaled_lasso(X, y).coef) != 0
    pilot, intercept = least_squares(X, y, support)
    variance = np.sum((y - X @ pilot - intercept) ** 2) / (n - support.sum() - 1)
    fit = jsr.adaptive_lasso(X, y)
    assert fit.coef.any()
    assert_close(fit.lam, 2 * variance * np.log(p) / (2 * n))
    assert_close(1 / fit.penalty.weights, np.abs(pilot))
    weighted(X, y, pilot).check(fit)
    for scale in (1e-9, 1e9):
        assert_close(jsr.adaptive_lasso(X, scale * y).coef, scale * fit.coef)
        assert_close(jsr.adaptive_lasso(scale * X, y).coef, fit.coef / scale)


def test_adaptive_with_a_pilot_and_a_grid():
    pilot, lams = jsr.scaled_lasso(X, y, lam=0.3), FRACTIONS[[2, 0, 3, 1]]
    fits = jsr.adaptive_lasso(X, y, pilot=pilot, lam=lams)
    assert_close(fits.lam, lams)
    assert len(set(fits.df.tolist())) > 1
    weighted(X, y, pilot.coef).check(fits)


@slow
@pytest.mark.parametrize("standardize", [False, True])
def test_adaptive_options_and_textbook_scaling(standardize):
    X, y = regression()
    options = {k: v for k, v in option_values().items() if k not in ("weights", "standardize")}
    pilot = jsr.fit(X, y, lam=0.1)
    assert pilot.coef[8] == 0 and options["unpenalized"][8]
    fit = jsr.adaptive_lasso(X, y, pilot=pilot, lam=0.05, standardize=standardize, **options)
    weighted(X, y, pilot.coef, **options).check(fit)


@slow
def test_adaptive_level_from_sigma_or_from_the_rank_of_a_given_pilot():
    X, y = regression()
    X[:, 7] = X[:, 0]
    pilot = jsr.fit(X, y, jsr.Ridge(), lam=0.01)
    assert_close(jsr.adaptive_lasso(X, y, pilot=pilot, sigma=0.7).lam, 0.49 * np.log(12) / 40)
    variance = np.sum((y - pilot.predict(X)) ** 2) / (40 - 11 - 1)
    assert_close(jsr.adaptive_lasso(X, y, pilot=pilot).lam, variance * np.log(12) / 40)


@slow
def test_the_refit_of_either_keeps_its_support():
    for fit in (jsr.scaled_lasso(X, y, solver="fista"), jsr.adaptive_lasso(X, y, solver="fista")):
        assert_close(jsr.refit(X, y, fit).coef, least_squares(X, y, np.asarray(fit.coef) != 0)[0])


def test_a_failed_pilot_flags_the_adaptive_fit():
    with may_fall_short():
        pilot = jsr.scaled_lasso(X, y, lam=0.02)
    with pytest.warns(jsr.ConvergenceWarning):
        assert not jsr.adaptive_lasso(X, y, pilot=pilot, lam=FRACTIONS).converged.any()


def test_bad_arguments_of_the_adaptive_lasso():
    with may_fall_short():
        pilot, full = jsr.scaled_lasso(X, y), jsr.scaled_lasso(X, y, lam=0.02)
    for given, message in [
        ({"lam": -1}, "lam"),
        ({"sigma": -1}, "sigma is -1"),
        ({"sigma": 1, "lam": 1}, "one or the other"),
        ({"sample_weight": np.ones(N)}, "sample_weight"),
        ({"pilot": pilot, "X": X[:, 1:]}, "pilot"),
        ({"pilot": full}, "give sigma or lam"),
        ({"y": np.c_[y, y]}, "vmap"),
    ]:
        with pytest.raises(ValueError, match=message):
            jsr.adaptive_lasso(**{"X": X, "y": y} | given)
    with pytest.raises(TypeError, match="pilot must be one Fit"):
        jsr.adaptive_lasso(X, y, pilot=pilot.coef)
