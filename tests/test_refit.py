"""refit and gauss_lasso are least squares on the exact support."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import (
    FRACTIONS,
    PENALTIES,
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
    stack,
)
from scipy.optimize import lsq_linear

import jstructreg as jsr

X, y = regression()
LAMS = Problem(X, y).top * FRACTIONS[[2, 0, 3, 1]]
slow = pytest.mark.slow


def assert_refits(fits, X, y, supports, tolerance=1e-8, **options):
    coef, intercept = stack([least_squares(X, y, support, **options) for support in supports])
    assert fits.converged.all()
    np.testing.assert_array_equal(fits.coef != 0, supports)
    assert_close(fits.coef, coef, tolerance)
    assert_close(fits.intercept, intercept, 10 * tolerance)


def mean_loss(fits, X, y):
    return np.mean((y - np.asarray(fits.predict(X))) ** 2, axis=-1) / 2


def test_a_path_in_any_order():
    fits = jsr.refit(X, y, jsr.path(X, y, lams=LAMS))
    assert_refits(fits, X, y, lars(X, y, LAMS) != 0)
    assert_close(fits.lam, LAMS)
    assert_close(fits.objective, mean_loss(fits, X, y))
    np.testing.assert_array_equal(fits.df, np.count_nonzero(fits.coef, axis=1))
    assert np.isnan(fits.gap).all()


def test_one_fit():
    fits = jsr.path(X, y, lams=LAMS)
    one, whole = jsr.refit(X, y, fits[0]), jsr.refit(X, y, fits)
    assert_close(one.coef, whole.coef[0])
    assert_close(one.predict(X), whole.predict(X)[0])


def test_an_empty_support_leaves_the_mean():
    fits = jsr.refit(X, y, jsr.path(X, y, lams=1e3 * LAMS))
    assert fits.converged.all() and not fits.coef.any()
    assert_close(fits.intercept, np.full(4, y.mean()))


def test_relax_mixes_the_fit_and_its_refit():
    fits = jsr.path(X, y, lams=LAMS)
    refitted, mixed, same = (jsr.refit(X, y, fits, relax=relax) for relax in (0, 0.3, 1))
    assert_close(mixed.coef, 0.3 * fits.coef + 0.7 * refitted.coef)
    assert_close(mixed.intercept, 0.3 * fits.intercept + 0.7 * refitted.intercept)
    assert_close(mixed.objective, mean_loss(mixed, X, y))
    for field in ("coef", "intercept", "lam", "objective", "gap", "df"):
        assert_close(getattr(same, field), getattr(fits, field), 1e-13)


def test_other_rows_keep_the_support():
    fits, other = jsr.path(X, y, lams=LAMS), regression(seed=1)
    assert ((lars(*other, LAMS) != 0) != (fits.coef != 0)).any()
    assert_refits(jsr.refit(*other, fits), *other, fits.coef != 0)


def test_dependent_columns_get_the_least_norm():
    fits, dependent = jsr.path(X, y, lams=LAMS), X.copy()
    dependent[:, 1], dependent[:, 3] = 3 * X[:, 0], X[:, 0] - X[:, 2]
    assert (fits.coef[2, :4] != 0).all()
    assert_refits(jsr.refit(dependent, y, fits), dependent, y, fits.coef != 0)


@pytest.mark.parametrize(
    ("name", "shape"), sampled(["net", "ridge"], [(TALL,), (WIDE,), (VERY_WIDE,)], fast=[])
)
def test_other_penalties_with_duplicates_and_more_columns_than_rows(name, shape):
    X, y = regression(shape)
    X[:, 7] = X[:, 0]
    fits = jsr.path(X, y, PENALTIES[name], lams=Problem(X, y).top * FRACTIONS, tol=1e-12)
    assert_refits(jsr.refit(X, y, fits), X, y, fits.coef != 0, 1e-6)


@pytest.mark.slow
def test_fista_on_correlated_columns_gets_the_exact_support():
    """Other data must not move it, even if their optimum is within the gap of the fit."""
    repaired = 0
    for seed in range(10):
        X, y = regression(WIDE, seed=seed, rho=0.95)
        lams = Problem(X, y).top * np.geomspace(0.9, 0.01, 30)
        supports = lars(X, y, lams) != 0
        for tol in (1e-4, 0.1):
            fits = jsr.path(X, y, lams=lams, solver="fista", tol=tol)
            assert_refits(jsr.refit(X, y, fits), X, y, supports, 1e-6)
            repaired += np.any((fits.coef != 0) != supports)
        moved = np.roll(X, 7, axis=1)
        assert not jsr.refit(moved, y, fits).coef[fits.coef == 0].any()
    assert repaired


@pytest.mark.parametrize(
    ("shape", "solver", "dtype"),
    sampled(
        [(TALL,), (WIDE,), (VERY_WIDE,)],
        ["auto", "fista"],
        ["float64", "float32"],
        fast=[(VERY_WIDE, "auto", "float64")],
    ),
)
def test_gauss_lasso_on_correlated_columns(shape, solver, dtype):
    for seed in range(5):
        X, y = regression(shape, seed=seed, rho=0.95, dtype=dtype)
        lams = Problem(X, y).top * np.geomspace(0.9, 0.02, 12)
        fits = jsr.gauss_lasso(X, y, lam=lams, solver=solver)
        assert fits.coef.dtype == dtype
        tolerance = {"float64": 1e-7, "float32": 2e-3}[dtype]
        assert_refits(fits, X.astype(float), y.astype(float), lars(X, y, lams) != 0, tolerance)


@slow
def test_gauss_lasso_at_one_lam():
    for lam, support in ((LAMS[0], lars(X, y, LAMS)[0] != 0), (0, np.ones(12, bool))):
        assert_close(jsr.gauss_lasso(X, y, lam=lam).coef, least_squares(X, y, support)[0])


@pytest.mark.parametrize("intercept", [True, pytest.param(False, marks=slow)])
def test_weights_offset_and_unpenalised_columns(intercept):
    values = option_values()
    rows = {name: values[name] for name in ("sample_weight", "offset")}
    options = {"standardize": True, "unpenalized": values["unpenalized"], "intercept": intercept}
    missing = np.where(rows["sample_weight"] > 0, y, np.nan)
    fits = jsr.path(X, missing, lams=LAMS, **rows, **options)
    refitted = jsr.refit(X, missing, fits, **rows)
    assert refitted.coef[:, values["unpenalized"]].all()
    assert_refits(
        refitted, X, y - rows["offset"], fits.coef != 0, sample_weight=rows["sample_weight"],
        intercept=intercept,
    )  # fmt: skip
    if not intercept:
        assert_close(jsr.gauss_lasso(X, missing, lam=LAMS, **rows, **options).coef, refitted.coef)

    for omitted, given in (("sample_weight", "offset"), ("offset", "sample_weight")):
        with pytest.raises(ValueError, match=f"used {omitted}"):
            jsr.refit(X, y, fits, **{given: rows[given]})
    with pytest.raises(ValueError, match="offset"):
        refitted.predict(X)


@pytest.mark.parametrize("route", ["gauss_lasso", pytest.param("refit", marks=slow)])
def test_bounds_are_honoured(route):
    lower, upper = bounds = option_values()["bounds"]
    if route == "refit":
        fits = jsr.refit(X, y, jsr.path(X, y, lams=LAMS, bounds=bounds))
    else:
        fits = jsr.gauss_lasso(X, y, lam=LAMS, bounds=bounds)
    assert fits.converged.all() and np.all((fits.coef >= lower) & (fits.coef <= upper))
    assert (fits.coef[:, 0] == upper[0]).any()
    for coef, lam in zip(fits.coef, LAMS, strict=True):
        support = np.abs(Problem(X, y, bounds=bounds).solve(lam)[0][:, 0]) > 1e-7
        design, expected = (X - X.mean(0))[:, support], np.zeros(12)
        expected[support] = lsq_linear(design, y, (lower[support], upper[support]), "bvls").x
        assert_close(coef, expected, 1e-5)


@pytest.mark.parametrize("shape", [TALL, pytest.param(VERY_WIDE, marks=slow)])
def test_each_response_has_its_own_support(shape):
    X, Y = regression(shape, responses=(2,))
    fits = jsr.refit(X, Y, jsr.path(X, Y, lams=LAMS))
    for k, y in enumerate(Y.T):
        coef, intercept = stack([least_squares(X, y, s) for s in lars(X, y, LAMS) != 0])
        assert_close(fits.coef[..., k], coef)
        assert_close(fits.intercept[:, k], intercept)


def test_a_frame_is_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    fits = jsr.path(frame, y, lams=LAMS)
    refitted = jsr.refit(frame[frame.columns[::-1]], y, fits)
    assert refitted.feature_names == fits.feature_names
    assert_refits(refitted, X, y, fits.coef != 0)


def test_the_refit_of_a_failed_fit_is_flagged():
    with may_fall_short():
        fits = jsr.path(X, y, lams=LAMS, max_steps=1)
    assert not fits.converged.all()
    with pytest.warns(jsr.ConvergenceWarning):
        np.testing.assert_array_equal(jsr.refit(X, y, fits).status, fits.status)


def test_bad_arguments():
    fits = jsr.path(X, y, lams=LAMS)
    for relax in (-0.1, 1.1, np.nan, [0.1, 0.2]):
        with pytest.raises(ValueError, match="relax"):
            jsr.refit(X, y, fits, relax=relax)
    with pytest.raises(TypeError, match="fit must be"):
        jsr.refit(X, y, fits.coef)
    with pytest.raises(ValueError, match=r"\(11,\).*\(12,\)"):
        jsr.refit(X[:, 1:], y, fits)
    with pytest.raises(ValueError, match="vmap"):
        jsr.refit(X, y, jax.tree.map(lambda x: np.stack([x, x]), fits))
    with pytest.raises(ValueError, match=r"y\[0\] is nan"):
        jsr.refit(X, y * np.nan, fits)
    for lam in (-1, [0.1, np.nan], [], [[0.1]]):
        with pytest.raises(ValueError, match="lam"):
            jsr.gauss_lasso(X, y, lam=lam)
