"""Data makers, and the objective restated in NumPy and cvxpy.

Each new shape or set of options compiles a program, so tests share these shapes and vary values.
"""

import contextlib
import itertools
import warnings

import cvxpy as cp
import jax
import numpy as np
import pytest
from sklearn.linear_model import lars_path

import jstructreg as jsr

TALL, SQUARE, WIDE, VERY_WIDE = (40, 12), (30, 30), (20, 60), (30, 1200)
FRACTIONS = np.array([0.7, 0.3, 0.1, 0.02])
"""A short grid, in units of ``lambda_max``."""

PENALTIES = {"lasso": jsr.Lasso(), "ridge": jsr.Ridge(), "net": jsr.ElasticNet(0.6)}
METHODS = [
    ("lasso", "auto"),
    ("lasso", "fista"),
    ("ridge", "auto"),
    ("ridge", "fista"),
    ("net", "auto"),
]


def sampled(*axes, fast):
    """Every combination of the axes' values, of which all but ``fast`` are marked slow."""
    cases = list(itertools.product(*axes))
    cases = [sum((x if isinstance(x, tuple) else (x,) for x in case), ()) for case in cases]
    assert set(fast) <= set(cases)
    return [pytest.param(*case, marks=() if case in fast else pytest.mark.slow) for case in cases]


def regression(shape=TALL, *, seed=0, rho=0.5, noise=0.5, responses=(), dtype="float64"):
    """AR(rho) columns of unequal means and scales, and a response that uses five of them."""
    rng, (n, p) = np.random.default_rng(seed), shape
    X = rng.normal(size=shape)
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    X = X * rng.uniform(0.5, 2, p) + rng.uniform(-1, 1, p)
    coef = np.zeros((p, *responses))
    coef[:5].T[...] = [2, -1.5, 1, -1, 0.5][:p] * rng.uniform(0.7, 1.3, coef[:5].T.shape)
    y = 1.5 + X @ coef + noise * rng.normal(size=(n, *responses))
    return X.astype(dtype), y.astype(dtype)


def option_values(shape=TALL, seed=0):
    """A value for each option, which matters to the fit of ``regression``'s data."""
    rng, (n, p) = np.random.default_rng([seed, 1]), shape
    sample_weight, weights = rng.uniform(0.2, 3, n), rng.uniform(0.5, 2, p)
    sample_weight[[0, 7]] = 0
    weights[[2, 6]] = np.inf, 0
    lower, upper = np.full(p, -0.6), np.full(p, np.inf)
    lower[3], upper[0], upper[5] = 0, 0.8, 0
    return {
        "intercept": False,
        "sample_weight": sample_weight,
        "offset": rng.normal(size=n),
        "standardize": True,
        "unpenalized": np.isin(np.arange(p), [1, 8]),
        "bounds": (lower, upper),
        "weights": weights,
    }


def assert_close(actual, expected, tolerance=1e-8):
    """Equal shapes, no NaN, and errors that are small beside the largest expected value."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    allowed = tolerance * (np.max(np.abs(expected), initial=0) or 1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, equal_nan=False)


def lars(X, y, lams):
    """The Lasso's exact coefficients, (lams, p), with an intercept, from scikit-learn."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    knots, _, coef = lars_path(X - X.mean(0), y - y.mean(), method="lasso")
    coef[np.abs(coef) < 1e-13 * np.abs(coef).max()] = 0  # a column that leaves keeps some rounding
    return np.transpose([np.interp(-np.asarray(lams, float), -knots, column) for column in coef])


def least_squares(X, y, support, sample_weight=None, intercept=True):
    """The coefficients of least norm on these columns, and the intercept."""
    share = np.ones(len(X)) if sample_weight is None else sample_weight
    share, coef = share / share.sum(), np.zeros(X.shape[1])
    X_mean, y_mean, root = intercept * share @ X, intercept * share @ y, np.sqrt(share)
    design = root[:, None] * (X - X_mean)[:, support]
    coef[support] = np.linalg.lstsq(design, root * (y - y_mean), rcond=1e-11)[0]
    return coef, y_mean - X_mean @ coef


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@contextlib.contextmanager
def may_fall_short():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jsr.ConvergenceWarning)
        yield


@contextlib.contextmanager
def compilations():
    """A list that gains an entry each time that XLA compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


class Problem:
    """The arguments of a fit, and what they mean, in float64 and without the library's code."""

    def __init__(self, X, y, penalty=PENALTIES["lasso"], *, weights=None, **options):
        if weights is not None:
            ratio = (penalty.l1_ratio,) if isinstance(penalty, jsr.ElasticNet) else ()
            penalty = type(penalty)(*ratio, weights=weights)
        self.arguments, self.options = (X, y, penalty), options
        self.X, (n, p) = np.asarray(X, float), np.shape(X)
        self.intercept = options.get("intercept", True)
        share = np.asarray(options.get("sample_weight", np.ones(n)), float)
        self.share = share / share.sum()
        target = (np.asarray(y, float).T - np.transpose(options.get("offset", 0))).T
        self.target = np.where(share[:, None] > 0, target.reshape(n, -1), 0)

        spread = np.sqrt(self.share @ (self.X - self.intercept * self.share @ self.X) ** 2)
        self.scale = spread if options.get("standardize") else np.ones(p)
        weights = np.ones(p) if penalty.weights is None else np.array(penalty.weights, float)
        weights[options.get("unpenalized", [])] = 0
        ratio = getattr(penalty, "l1_ratio", float(isinstance(penalty, jsr.Lasso)))
        self.excluded = np.isinf(weights)
        weights[self.excluded] = 0
        self.l1, self.l2 = ratio * weights, (1 - ratio) * weights
        self.lower, self.upper = (
            np.where(self.excluded, 0, np.broadcast_to(bound, p))[:, None]
            for bound in options.get("bounds", (-np.inf, np.inf))
        )
        centred = self.target - self.intercept * self.share @ self.target
        self.null_objective = np.sum(self.share @ centred**2) / 2
        self.top = np.max(np.abs(self.X.T @ (self.share[:, None] * centred)).T / self.scale)
        """The plain Lasso's ``lambda_max``, which sets the scale of the lams."""

    def fit(self, lam, **options):
        return jsr.fit(*self.arguments, lam=lam, **self.options, **options)

    def path(self, lams=None, **options):
        lams = self.top * FRACTIONS if lams is None else lams
        return jsr.path(*self.arguments, lams=lams, **self.options, **options)

    def _residual(self, coef, intercept):
        return self.target - self.X @ coef - intercept

    def objective(self, coef, intercept, lam):
        coef = np.asarray(coef, float).reshape(len(self.scale), -1)
        loss = np.sum(self.share @ self._residual(coef, np.asarray(intercept, float)) ** 2) / 2
        scaled = self.scale[:, None] * coef
        return loss + lam * np.sum(self.l1 @ np.abs(scaled) + self.l2 @ scaled**2 / 2)

    def violation(self, coef, intercept, lam):
        """How far the pull on any coefficient at 0 exceeds what the penalty and bounds hold."""
        coef = np.asarray(coef, float).reshape(len(self.scale), -1)
        residual = self._residual(coef, np.asarray(intercept, float))
        residual -= self.intercept * self.share @ residual  # the rounding of a large intercept
        pull = self.X.T @ (self.share[:, None] * residual) / self.scale[:, None]
        open_pull = np.maximum(pull * (self.upper > 0), -pull * (self.lower < 0))
        return np.max(np.where(coef == 0, open_pull - lam * self.l1[:, None], 0))

    def solve(self, lam):
        """cvxpy's coefficients and intercept. They are feasible, so never beat the optimum."""
        (n, p), q = self.X.shape, self.target.shape[1]
        coef, intercept = cp.Variable((p, q)), cp.Variable((1, q))
        residual = self.target - self.X @ coef - np.ones((n, 1)) @ intercept
        cost = (
            cp.sum_squares(cp.multiply(np.sqrt(self.share)[:, None], residual)) / 2
            + lam * cp.sum((self.l1 * self.scale) @ cp.abs(coef))
            + lam * cp.sum((self.l2 * self.scale**2) @ cp.square(coef)) / 2
        )
        constraints = [] if self.intercept else [intercept == 0]
        for side, bound in ((-1, self.lower), (1, self.upper)):
            if len(rows := np.flatnonzero(np.isfinite(bound))):
                constraints.append(side * coef[rows] <= side * bound[rows])
        cp.Problem(cp.Minimize(cost), constraints).solve(
            cp.CLARABEL, canon_backend="SCIPY", tol_gap_abs=1e-11, tol_gap_rel=1e-11
        )
        return np.clip(coef.value, self.lower, self.upper), self.intercept * intercept.value[0]

    def check(self, fits, tol=1e-4, *, converged=True, oracle=True):
        """Hold a fit or a path to all that it claims. ``converged=False`` lets it fall short."""
        if converged:
            assert np.all(fits.converged), fits
        eps, rounded = np.finfo(fits.coef.dtype).eps, fits.coef.dtype.type
        floor = 100 * eps * self.null_objective
        fields = fits.coef, fits.intercept, fits.lam, fits.objective, fits.gap, fits.converged
        fields = [np.asarray(field, float) for field in fields]
        entries = zip(*fields, strict=True) if fits.lam.ndim else [fields]
        for coef, intercept, lam, objective, gap, done in entries:
            columns = coef.reshape(len(coef), -1)
            assert np.all((columns >= rounded(self.lower)) & (columns <= rounded(self.upper)))
            assert self.intercept or not intercept.any()
            actual = self.objective(coef, intercept, lam)
            assert abs(objective - actual) <= floor + 100 * eps * actual
            assert gap >= 0
            if oracle:
                assert actual - self.objective(*self.solve(lam), lam) <= gap + floor / 10
            if done:
                assert gap <= max(tol * objective, floor) * 1.001
                assert self.violation(coef, intercept, lam) <= tol * lam + 100 * eps * self.top
