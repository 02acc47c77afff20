"""LinSelect by explicit projectors, its penalty by quadrature, and the information criteria."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    TALL,
    VERY_WIDE,
    WIDE,
    Problem,
    assert_close,
    lars,
    least_squares,
    may_fall_short,
    regression,
    sampled,
)
from scipy import integrate, linalg, stats
from scipy.special import gammaln

import jstructreg as jsr

X, y = regression(WIDE)
slow = pytest.mark.slow


def log_choose(p, k):
    return gammaln(p + 1) - gammaln(k + 1) - gammaln(p - k + 1)


def grid(X, y):
    return (
        Problem(X, y).top * np.geomspace(1.1, 0.005, 25)[np.random.default_rng(0).permutation(25)]
    )


def assert_scores(chosen, expected, tolerance=1e-8):
    eligible, lams = np.isfinite(expected), np.asarray(chosen.path.lam)
    np.testing.assert_array_equal(chosen.score == np.inf, ~eligible)
    np.testing.assert_allclose(chosen.score[eligible], expected[eligible], rtol=tolerance)
    np.testing.assert_allclose(expected[chosen.index], expected.min(), rtol=tolerance)
    np.testing.assert_array_equal(chosen.best.coef, chosen.path.coef[chosen.index])
    assert chosen.at_boundary == (chosen.best.lam in (lams[eligible].min(), lams[eligible].max()))


def test_penalty_against_the_table():
    table = Path(os.environ.get("JSTRUCTREG_DATA", "")).resolve().parent / "linselect_penalty.csv"
    if not table.exists():
        pytest.skip("linselect_penalty.csv should lie beside the JSTRUCTREG_DATA folder")
    for n, p, dim, expected in np.loadtxt(table, delimiter=",", skiprows=1):
        assert_close(jsr.theory.linselect_penalty(int(n), int(p), int(dim)), expected, 1e-10)


@pytest.mark.parametrize(
    ("n", "p", "dim"),
    [(50, 100, 1), (20, 4, 4), (40, 13, 9), (19, 60, 14), (71, 4088, 30), (600, 10**5, 150)],
)
def test_penalty_solves_its_equation(n, p, dim, x64_off):
    """``E[(U - c V)+]`` is the integral over u of ``P(U > u) P(c V < u)``, taken in logarithms."""
    c = jsr.theory.linselect_penalty(n, p, dim) / (n - dim)
    weight = log_choose(p, min(dim, p / 2)) + np.log(dim + 1)
    shape, u = (n - dim - 1) / 2, np.linspace(1e-9, 2 * n + 100, 20001)
    # The series of the lower incomplete gamma function, which underflows in SciPy's own form.
    x, k = u / (2 * c), np.arange(400)[:, None]
    below = np.logaddexp.reduce((shape + k) * np.log(x) - x - gammaln(shape + k + 1))
    scaled = integrate.simpson(np.exp(stats.chi2.logsf(u, dim + 1) + below + weight), x=u)
    assert_close(scaled, 1.0, 1e-6)


def test_penalty_takes_arrays_and_refuses_impossible_dimensions():
    values = jsr.theory.linselect_penalty(400, 300, np.arange(300).reshape(2, 150))
    assert values.shape == (2, 150) and values[0, 0] == 0 and np.all(np.diff(values.ravel()) > 0)
    assert_close(values[1, 149], jsr.theory.linselect_penalty(400, 300, 299), 1e-10)
    for dim in (-1, 1.5, 49, np.nan):
        with pytest.raises(ValueError, match="dim"):
            jsr.theory.linselect_penalty(50, 100, dim)


def by_projectors(X, y, coef, refit, intercept=True):
    X, y = (np.asarray(a, float) - intercept * np.mean(a, 0, float) for a in (X, y))
    n, p, fitted = len(y) - intercept, X.shape[1], np.asarray(coef, float) @ X.T
    own, table = np.full(len(coef), np.inf), np.full((len(coef), len(coef)), np.inf)
    for m, support in enumerate(np.asarray(coef) != 0):
        basis = linalg.orth(X[:, support], 1e-10) if support.any() else X[:, :0]
        projector, rank = basis @ basis.T, basis.shape[1]
        if rank <= min(3 * p / 4 if p >= n else p, n - 5):
            rss, inside = np.sum((y - projector @ y) ** 2), fitted @ projector
            cost = 1.1 * jsr.theory.linselect_penalty(n, p, rank) * rss / (n - rank)
            own[m] = rss + cost
            table[m] = np.sum((y - inside) ** 2 + (fitted - inside) ** 2 / 2, axis=1) + cost
    return own if refit else table.min(0)


@pytest.mark.parametrize(
    ("shape", "refit", "dtype"),
    sampled(
        [(TALL,), (WIDE,), (VERY_WIDE,)],
        [False, True],
        ["float64", "float32"],
        fast=[(WIDE, False, "float64"), (VERY_WIDE, True, "float32")],
    ),
)
def test_linselect_by_explicit_projectors(shape, refit, dtype):
    for seed, rho in enumerate([0, 0.5, 0.95]):
        X, y = regression(shape, seed=seed, rho=rho, dtype=dtype)
        lams, tolerance = grid(X, y), 1e-8 if dtype == "float64" else 2e-3
        chosen, coef = jsr.linselect(X, y, lams=lams, refit=refit), lars(X, y, lams)
        assert chosen.score.dtype == dtype
        assert_scores(chosen, by_projectors(X, y, coef, refit), tolerance)
        if refit:
            coef = np.array([least_squares(X.astype(float), y, b != 0)[0] for b in coef])
        assert_close(chosen.best.coef, coef[chosen.index], tolerance)


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"standardize": True, "unpenalized": [1, 8]},
        {"penalty": jsr.ElasticNet(0.6)},
        {"solver": "fista"},
    ],
    ids=str,
)
def test_linselect_counts_ranks_with_duplicated_columns(options):
    X, y = regression(WIDE)
    X[:, 7] = X[:, 0]
    chosen = jsr.linselect(X, y, lams=grid(X, y), **options)
    intercept = options.get("intercept", True)
    assert_scores(chosen, by_projectors(X, y, chosen.path.coef, False, intercept), 1e-6)


@slow
def test_linselect_in_float32_where_the_tail_underflows():
    X, y = regression((150, 3000), dtype="float32")
    chosen = jsr.linselect(X, y, n_lams=30)
    assert log_choose(3000, int(chosen.path.df.max())) > 100
    assert_scores(chosen, by_projectors(X, y, chosen.path.coef, False), 1e-3)


def by_formula(X, y, fits, kind, sigma, df=None):
    (n, p), size = X.shape, np.count_nonzero(fits.coef, axis=1)
    df, rss = size if df is None else df, np.sum((y - np.asarray(fits.predict(X))) ** 2, axis=1)
    score = n * np.log(rss / n) if sigma is None else rss / sigma**2
    score += df * (2 if kind == "aic" else np.log(n)) + (kind == "ebic") * 2 * log_choose(p, size)
    return np.where(df <= n / 2, score, np.inf)


@pytest.mark.parametrize(
    ("shape", "kind", "sigma"),
    sampled(
        [(TALL,), (WIDE,)],
        ["aic", "bic", "ebic"],
        [None, 0.7],
        fast=[(WIDE, "ebic", None), (WIDE, "aic", 0.7)],
    ),
)
def test_information_criteria(shape, kind, sigma):
    for seed in range(3):
        X, y = regression(shape, seed=seed)
        chosen = jsr.information_criterion(X, y, kind=kind, sigma=sigma, lams=grid(X, y))
        assert_close(chosen.path.coef, lars(X, y, grid(X, y)))
        assert_scores(chosen, by_formula(X, y, chosen.path, kind, sigma))


def test_ebic_is_the_default_and_never_interpolates():
    lams = grid(X, y) ** 3
    chosen = jsr.information_criterion(X, y, lams=lams)
    assert chosen.path.df.max() == 19 and chosen.best.df <= 10
    assert_scores(chosen, by_formula(X, y, chosen.path, "ebic", None))


@slow
def test_ebic_in_float32_on_many_columns():
    X, y = regression((30, 200_000), rho=0, dtype="float32")
    chosen = jsr.information_criterion(X, y, n_lams=10, lam_min_ratio=0.5)
    assert chosen.path.df.max() > 2
    assert_scores(chosen, by_formula(X, y, chosen.path, "ebic", None), 1e-4)


@slow
def test_a_criterion_counts_the_exact_support_of_fista():
    for seed in range(5):
        X, y = regression(WIDE, seed=seed, rho=0.95)
        chosen = jsr.information_criterion(X, y, lams=grid(X, y), solver="fista", tol=0.01)
        df = np.count_nonzero(lars(X, y, grid(X, y)), axis=1)
        np.testing.assert_array_equal(chosen.path.df[df <= 10], df[df <= 10])


@pytest.mark.parametrize("solver", ["auto", pytest.param("fista", marks=slow)])
def test_ridge_is_charged_its_effective_degrees_of_freedom(solver):
    lams = np.geomspace(1e3, 1e-2, 25)
    chosen = jsr.information_criterion(X, y, jsr.Ridge(), kind="bic", lams=lams, solver=solver)
    squares = linalg.svdvals(X - X.mean(0)) ** 2
    df = np.sum(squares / (squares + len(y) * lams[:, None]), axis=1)
    assert_scores(chosen, by_formula(X, y, chosen.path, "bic", None, df))


@pytest.mark.parametrize("rule", [jsr.linselect, jsr.information_criterion])
def test_a_failed_fit_never_wins_unflagged(rule):
    lams = grid(X, y) / 50
    with may_fall_short():
        assert not rule(X, y, lams=lams, max_steps=1).best.converged
    lams[3] = 100
    with pytest.warns(jsr.ConvergenceWarning, match="MAX_STEPS"):
        chosen = rule(X, y, lams=lams, max_steps=1)
    assert chosen.best.converged and chosen.index == 3


BAD_ARGUMENTS = [
    (jsr.linselect, {"sample_weight": np.ones(20)}, "sample_weight"),
    (jsr.linselect, {"penalty": jsr.Ridge()}, "ridge"),
    (jsr.linselect, {"X": X[:5], "y": y[:5]}, "at least 6 rows"),
    (jsr.linselect, {"y": np.c_[y, y]}, "vmap"),
    (jsr.information_criterion, {"sample_weight": np.ones(20)}, "sample_weight"),
    (jsr.information_criterion, {"kind": "cp"}, "kind must be one of"),
    (jsr.information_criterion, {"sigma": 0}, "sigma is 0"),
    (jsr.information_criterion, {"sigma": np.nan}, "sigma is nan"),
    (jsr.information_criterion, {"sigma": [1, 2]}, "sigma must be one number"),
]


@pytest.mark.parametrize(("rule", "given", "message"), BAD_ARGUMENTS)
def test_bad_arguments(rule, given, message):
    with pytest.raises(ValueError, match=message):
        rule(**{"X": X, "y": y} | given)
