"""The formulas against explicit matrices, sums over all signs, cvxpy and linear programs."""

import dataclasses
import itertools
import math

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from helpers import TALL, WIDE, assert_close, regression, sampled
from jax.experimental.sparse import BCOO
from scipy import optimize, sparse

import jstructreg as jsr
from jstructreg import theory
from jstructreg.theory.support import support

KEY = jax.random.key(0)
LAMS = np.array([0.1, 0.0, 3.0, 1e-3])
SMALL = regression((5, 12))[0]


def all_signs(n):
    return np.array(list(itertools.product([1.0, -1.0], repeat=n)))


def ridge_by_matrices(X, coef, sigma, lam, intercept):
    n, p = X.shape
    mean = np.full((n, n), intercept / n)
    centred = X - mean @ X
    solver = np.linalg.pinv(np.vstack([centred, np.sqrt(n * lam) * np.eye(p)]), rtol=1e-12)[:, :n]
    bias, hat = solver @ X @ coef - coef, centred @ solver + mean
    errors = bias @ bias, sigma**2 * np.sum(solver**2)
    fitted = np.mean((hat @ X @ coef - X @ coef) ** 2), sigma**2 * np.sum(hat**2) / n
    return lam, bias, *errors, sum(errors), *fitted, sum(fitted), np.trace(hat) - intercept


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [TALL, WIDE, (2, 3), (5, 1)])
def test_ridge_meets_explicit_matrices(shape, intercept):
    X, coef = regression(shape)[0], np.cos(np.arange(shape[1]))
    X[:, -1] = X[:, 0]
    risk = theory.ridge_bias_variance(X, coef, 0.7, LAMS, intercept=intercept)
    expected = zip(*(ridge_by_matrices(X, coef, 0.7, lam, intercept) for lam in LAMS), strict=True)
    for actual, wanted in zip(risk, expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize(("shape",), sampled([(TALL,), (WIDE,)], fast=[(WIDE,)]))
def test_ridge_meets_simulation(shape):
    X, coef, lams = regression(shape)[0], np.cos(np.arange(shape[1])), LAMS[LAMS > 0]
    scenario = jsr.simulate.Scenario(X=X, coef=coef, sigma=2.0)
    ridge = {"ridge": lambda X, y: jsr.path(X, y, jsr.Ridge(), lams=lams)}
    study = jsr.simulate.risk_study(KEY, scenario, ridge, replicates=4000)
    risk = theory.ridge_bias_variance(X, coef, 2.0, lams)
    formulas = {"prediction_error": risk.prediction_risk, "estimation_error": risk.risk}
    for metric, formula in formulas.items():
        mean, se, _ = study.average("ridge", metric)
        assert np.all(np.abs(mean - formula) < 4 * se) and np.all(se < 0.02 * mean)


def test_ridge_under_transformations():
    X, coef = regression(WIDE)[0], np.cos(np.arange(WIDE[1]))
    batch = jax.jit(jax.vmap(theory.ridge_bias_variance, (0, None, 0, None)))
    risks = batch(np.stack([X, X, X * np.nan]), coef, np.array([0.7, -1, 0.7]), LAMS)
    for batched, plain in zip(risks, theory.ridge_bias_variance(X, coef, 0.7, LAMS), strict=True):
        assert_close(np.asarray(batched)[0], plain)
        assert np.isnan(np.asarray(batched)[1:]).all()


def test_ridge_keeps_odd_scales_and_far_columns_in_float32(x64_off):
    X, scales = regression(TALL)[0], np.geomspace(1e-4, 1e4, TALL[1])
    risk = theory.ridge_bias_variance(X * scales + 1e3, 1 / scales, 1, 0)
    assert (risk.bias.shape, risk.risk.dtype, risk.squared_bias) == ((TALL[1],), "float32", 0)
    assert_close(risk.prediction_risk, (TALL[1] + 1) / TALL[0], 1e-6)


def test_ridge_forms_no_square_matrix():
    X = np.random.default_rng(0).normal(size=(3, 300_000))
    assert_close(theory.ridge_bias_variance(X, X[0] - X[1], 1.0, [0.0]).df, [2])


def reach_by_cvxpy(penalty, pulls, radius):
    p, q = pulls[0].reshape(len(pulls[0]), -1).shape
    reference = oracle.Oracle(np.eye(p), np.eye(p, q), penalty)
    coef, pull = cp.Variable((p, q)), cp.Parameter((p, q))
    inside = [oracle.size(penalty, coef, reference.kept) <= radius, coef[~reference.kept] == 0]
    problem = cp.Problem(cp.Maximize(cp.sum(cp.multiply(pull, coef))), inside)
    reach = []
    for pull.value in pulls.reshape(-1, p, q):
        reach.append(problem.solve(cp.CLARABEL, canon_backend="SCIPY"))
    return np.array(reach)


BALLS = {name: make(12) for name, make in oracle.PENALTIES.items() if make(12).convex}
WEIGHTS = np.array([0.5, np.inf, *np.linspace(1, 3, 10)])
BALLS |= {
    "weighted lasso": jsr.Lasso(WEIGHTS),
    "weighted ridge": jsr.Ridge(WEIGHTS),
    "weighted net": jsr.ElasticNet(0.3, WEIGHTS),
    "net as lasso": jsr.ElasticNet(1.0),
    "net as ridge": jsr.ElasticNet(0.0),
    "weighted group": jsr.GroupLasso(oracle.labels(12), WEIGHTS[:6]),
    "short slope": jsr.Slope([2.0, 1.0] + [0.0] * 10),
}


@pytest.mark.parametrize(("name",), sampled(BALLS, fast=[("weighted net",), ("group",)]))
def test_rademacher_meets_the_sum_over_all_signs(name):
    penalty, radii, q = BALLS[name], np.array([0.05, 40.0]), {"rows": 2, "nuclear": 2}.get(name)
    X = SMALL[:3] if q else SMALL - (name == "variation") * SMALL.mean(axis=1, keepdims=True)
    signs = all_signs(len(X) * (q or 1))
    pulls = X.T @ signs.reshape(len(signs), len(X), -1) / len(X)
    exact = np.array([reach_by_cvxpy(penalty, pulls, radius) for radius in radii])

    laid_out = jax.tree.map(jnp.asarray, penalty).on(12, None, X.dtype)
    each = jax.vmap(jax.vmap(support, (None, 0, None)), (None, None, 0))
    reach = jax.jit(each)(laid_out, pulls if q else pulls[..., 0], radii)
    np.testing.assert_allclose(reach, exact, rtol=1e-5)

    value, se = theory.rademacher(KEY, X, penalty, radius=radii, n_draws=5003, n_responses=q)
    assert np.all(np.abs(value - exact.mean(axis=1)) < 4 * se)
    np.testing.assert_allclose(se, exact.std(axis=1) / 5003**0.5, rtol=0.1)


def test_rademacher_at_the_limits_of_weights_and_radii():
    def complexity(X, weights):
        net = jsr.ElasticNet(0.3, weights)
        return np.array(theory.rademacher(KEY, X, net, radius=[0, np.inf], n_draws=5003)).tolist()

    first = np.arange(12) == 0
    assert complexity(SMALL, np.ones(12)) == [[0, np.inf], [0, 0]]
    assert complexity(SMALL, 1.0 - first) == [[np.inf, np.inf], [0, 0]]
    assert complexity(SMALL * ~first, 1.0 - first) == [[0, np.inf], [0, 0]]
    assert complexity(SMALL, np.full(12, np.inf)) == [[0, 0], [0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty",
    [jsr.FusedLasso(), jsr.Slope(np.zeros(12))]
    + [oracle.weighted(BALLS[name], 12) for name in ("lasso", "ridge", "group")],
)
def test_an_unpenalised_direction_has_infinite_complexity(penalty):
    assert theory.rademacher(KEY, SMALL, penalty, radius=0.0) == (np.inf, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lasso", "ridge", "net", "group", "fused", "slope"])
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_rademacher_scales_with_X_in_float32(name, scale, x64_off):
    plain, scaled = (theory.rademacher(KEY, SMALL * s, BALLS[name], radius=2) for s in (1, scale))
    np.testing.assert_allclose(np.array(scaled) / scale, plain, rtol=1e-4)


@pytest.mark.slow
def test_rademacher_under_vmap_and_with_a_penalty_of_ones_own():
    @dataclasses.dataclass(frozen=True)
    class Euclidean(jsr.Penalty):
        def value(self, coef, lam=1.0):
            return lam * jnp.linalg.norm(coef)

        def prox(self, point, step, lam=1.0):
            return point * jnp.maximum(1 - step * lam / jnp.linalg.norm(point), 0)

    with pytest.raises(ValueError, match="set degree = 1"):
        theory.rademacher(KEY, SMALL, Euclidean(), radius=2.0)
    Euclidean.degree = 1
    batch = jax.vmap(lambda X, radius: theory.rademacher(KEY, X, jsr.Ridge(), radius=radius).value)
    values = batch(np.stack([SMALL, SMALL, SMALL * np.nan]), np.array([2.0, -1.0, 2.0]))
    assert_close(theory.rademacher(KEY, SMALL, Euclidean(), radius=2.0).value, values[0])
    assert np.isnan(values[1:]).all()


def test_a_finite_class_meets_the_sum_over_all_signs_and_massart():
    exact = np.abs(all_signs(12) @ SMALL.T / 12).max(axis=1)
    value, se = theory.rademacher_finite(KEY, SMALL, n_draws=20_001)
    assert abs(value - exact.mean()) < 4 * se
    assert_close(se, exact.std() / 20_001**0.5, 0.05)
    magnitude = np.sqrt(np.mean(SMALL**2, axis=1)).max()
    assert exact.mean() < theory.massart_bound(12, 5, magnitude=magnitude) < 2.5 * exact.mean()


@pytest.mark.parametrize(("finite",), sampled([True, False], fast=[(False,)]))
def test_the_population_complexity_of_one_gaussian_column(finite):
    def sample(key):
        return jax.random.normal(key, (1, 4) if finite else (4, 1))

    if finite:
        value, se = theory.rademacher_finite(KEY, sample, n_draws=4000)
    else:
        value, se = theory.rademacher(KEY, sample, jsr.Lasso(), radius=1, n_draws=4000)
    assert abs(value - (2 / np.pi / 4) ** 0.5) < 4 * se < 0.03


def test_the_bounds_hold_for_thresholds_on_a_line():
    """The largest deviation of their risks is the Kolmogorov-Smirnov statistic."""
    n, points = 400, np.sort(np.random.default_rng(0).random((2000, 400)))
    deviations = np.abs(points - (np.arange(n) + 0.5) / n).max(axis=1) + 0.5 / n
    walks = np.random.default_rng(1).choice([-1, 1], (2000, n)).cumsum(axis=1)
    complexity = np.abs(walks).max(axis=1).mean() / n
    assert complexity < theory.vc_bound(n, 1) == pytest.approx(theory.massart_bound(n, n + 1))
    assert deviations.mean() < theory.deviation_bound(complexity) == 2 * complexity
    tail = {"delta": 0.01, "n": n, "loss_range": 1}
    sharp = theory.deviation_bound(theory.Complexity(complexity, 0), population=True, **tail)
    assert np.quantile(deviations, 0.99) < sharp
    assert np.exp(-2 * n * (sharp - 2 * complexity) ** 2) == pytest.approx(0.01)  # McDiarmid
    regret = theory.regret_bound(complexity, 0.1, **tail)
    assert 2 * np.exp(-2 * n * ((regret - 0.1 - 4 * complexity) / 6) ** 2) == pytest.approx(0.01)


@pytest.mark.parametrize(("n", "dimension"), [(1, 0), (5, 2), (5, 9), (300, 70), (10**9, 3)])
def test_sauer_and_the_vc_bound(n, dimension):
    count = sum(math.comb(n, k) for k in range(dimension + 1))
    assert theory.sauer_bound(np.int64(n), np.int64(dimension)) == count
    assert theory.vc_bound(n, dimension) == pytest.approx(theory.massart_bound(n, count))


def is_realised(points, labels, intercept):
    rows = np.insert(points, 0, 1, axis=1) if intercept else points
    margins = -labels[:, None] * rows
    return optimize.linprog(0 * rows[0], margins, -np.ones(len(rows)), bounds=(None, None)).success


@pytest.mark.parametrize("intercept", [False, True])
def test_shattering_meets_linear_programs_at_any_scale(intercept):
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(60):
        n, p = rng.integers(1, 5, 2)
        points = rng.integers(-1, 2, (n, p)) * rng.choice([0.1, 0.3, 0.7], p)
        shattered = all(is_realised(points, y, intercept) for y in all_signs(n)[: 2 ** (n - 1)])
        scaled = points * 10.0 ** rng.integers(-30, 30, p)
        moved = points + 1.7e9 if intercept else scaled * 10.0 ** rng.integers(-9, 9, (n, 1))
        for result in (theory.shatters(x, intercept=intercept) for x in (points, scaled, moved)):
            assert result.shattered == shattered == (result.witness is None), points
            assert shattered or not is_realised(points, result.witness, intercept)
        verdicts.add(shattered)
    assert verdicts == {True, False}


def test_shattering_of_odd_sets():
    line = np.array([5.3, -7.1]) + np.outer([0.1, 0.7, 0.4], [0.3, 0.9])
    for points in (line, line.astype("float32")):
        assert theory.shatters(points, intercept=True).witness.tolist() == [1, 1, -1]
    assert theory.shatters([[1, 0], [1, 1e-9]]).shattered
    assert theory.shatters([[1, 1], [1, 1 + 1e-9]]).shattered
    assert theory.shatters(np.zeros((0, 3))).shattered
    assert theory.shatters(np.ones((10**6, 1))).witness.shape == (10**6,)


@pytest.mark.slow
def test_structural_risk_over_columns_by_held_out_risk():
    (X, y), held = (regression(TALL, seed=0), regression((30, 12), seed=0))
    choice = theory.minimise_structural_risk(X, y, n_columns=range(13), validation=held)
    coef = [np.pad(np.linalg.lstsq(X[:, :k], y)[0], (0, 12 - k)) for k in range(13)]
    assert_close(choice.fits.coef, coef, 1e-6)
    assert_close(choice.empirical_risk, np.mean((y - coef @ X.T) ** 2, axis=1) / 2, 1e-6)
    risks = np.mean((held[1] - coef @ held[0].T) ** 2, axis=1) / 2
    assert_close(choice.score, risks, 1e-6)
    assert_close(choice.best.coef, coef[risks.argmin()], 1e-6)


@pytest.mark.slow
def test_structural_risk_over_radii_by_the_bound():
    rng, radii = np.random.default_rng(0), np.array([0.5, 2.0, 4.0, 30.0])
    X = rng.uniform(-1, 1, (25_000, 3))
    y = X[:, 0] * 4 + rng.logistic(size=len(X)) > 0
    options = {"loss": jsr.Logistic(), "lipschitz": 1, "loss_range": radii, "n_draws": 100}
    choice = theory.minimise_structural_risk(X[:5000], y[:5000], radius=radii, **options)
    true = np.logaddexp(0, (1 - 2 * y[5000:]) * choice.fits.predict(X[5000:])).mean(axis=1)
    assert np.all(true < choice.score) and np.all(np.diff(choice.bound) > 0)
    assert 0 < choice.index < 3 == np.argmin(choice.empirical_risk)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, BCOO.fromdense])
def test_sparse_matrices_give_what_dense_ones_do(kind):
    def results(X):
        classes = {"radius": [0.1, 0.5], "validation": (X, SMALL[:, 1])}
        return (
            theory.ridge_bias_variance(X, SMALL[0], 1.0, LAMS).risk,
            theory.rademacher(KEY, X, jsr.Lasso(), radius=1.0).value,
            theory.rademacher_finite(KEY, X).value,
            float(theory.shatters(X).shattered),
            theory.minimise_structural_risk(X, SMALL[:, 0], **classes).score,
        )

    X = SMALL * (SMALL > 0)
    for found, expected in zip(results(kind(X)), results(X), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.slow
def test_a_design_gives_the_population_complexity():
    found = theory.rademacher(KEY, jsr.simulate.Independent(8, 1), jsr.Lasso(), radius=1.0)
    assert abs(found.value - math.sqrt(2 / math.pi / 8)) < 4 * found.se


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.ridge_bias_variance(SMALL, [1.0], 1, 1), r"coef must be \(12,\)"),
        (lambda: theory.ridge_bias_variance(SMALL, SMALL[0], 1, [1, -1]), r"lams\[1\] is -1"),
        (lambda: theory.ridge_bias_variance(SMALL * np.nan, SMALL[0], 1, 1), r"X\[0, 0\] is nan"),
        (lambda: theory.rademacher(0, SMALL, jsr.Lasso(), radius=1), "key must be"),
        (lambda: theory.rademacher(KEY, SMALL, jsr.MCP(), radius=1), "no ball"),
        (lambda: theory.rademacher(KEY, SMALL, jsr.NuclearNorm(), radius=1), "give n_responses"),
        (lambda: theory.rademacher(KEY, SMALL, jsr.Lasso(), radius=-1), "radius must be"),
        (lambda: theory.rademacher_finite(KEY, SMALL[0]), r"\(functions, rows\)"),
        (lambda: theory.rademacher_finite(KEY, SMALL, n_draws=0), "n_draws must be"),
        (lambda: theory.deviation_bound(0.1, delta=0.1), "all of delta, n and loss_range"),
        (lambda: theory.regret_bound(0.1, delta=5, n=9, loss_range=1), "delta is 5"),
        (lambda: theory.shatters([1, 2]), r"points\[:, None\]"),
        (lambda: theory.minimise_structural_risk(SMALL, SMALL[:, 0]), "give the classes"),
        (lambda: theory.minimise_structural_risk(SMALL, SMALL[:, 0], radius=[1]), "largest class"),
        (lambda: theory.minimise_structural_risk(SMALL, SMALL[:, 0], n_columns=[13]), "12 col"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
