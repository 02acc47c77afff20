"""What holds for every estimator and every rule for choosing lam."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import (
    FRACTIONS,
    TALL,
    VERY_WIDE,
    WIDE,
    assert_close,
    compilations,
    may_fall_short,
    regression,
    sampled,
    stack,
)

import jstructreg as jsr

GRID = {"n_lams": 8, "lam_min_ratio": 0.03}
CALLS = {
    "refit": lambda X, y, unit: jsr.refit(X, y, jsr.path(X, y, **GRID), relax=0.2),
    "gauss": lambda X, y, unit: jsr.gauss_lasso(X, y, lam=unit**2 * FRACTIONS),
    "adaptive": lambda X, y, unit: jsr.adaptive_lasso(X, y),
    "scaled": lambda X, y, unit: jsr.scaled_lasso(X, y),
    "constrained": lambda X, y, unit: jsr.fit_constrained(X, y, radius=3 * FRACTIONS),
    "cv": lambda X, y, unit: jsr.cross_validate(X, y, folds=5, **GRID),
    "relaxed": lambda X, y, unit: jsr.cross_validate(X, y, folds=5, relax=[0.2, 1], **GRID),
    "loo": lambda X, y, unit: jsr.cross_validate(X, y, jsr.Ridge(), folds=len(y), n_lams=8),
    "linselect": lambda X, y, unit: jsr.linselect(X, y, **GRID),
    "ebic": lambda X, y, unit: jsr.information_criterion(X, y, **GRID),
    "stability": lambda X, y, unit: jsr.stability_selection(
        X, y, key=jax.random.key(0), n_resamples=4, lams=unit**2 * FRACTIONS
    ),
}


def call(name, X, y, unit=1.0):
    """Multiplying X, y and ``unit`` by one number leaves the coefficients as they are."""
    return CALLS[name](X, y, unit)


def answer(result):
    """The numbers that a user would read, and their status."""
    if isinstance(result, jsr.Stability):
        return np.asarray(result.frequency), np.asarray(result.status)
    fit = getattr(result, "best", result)
    return np.asarray(fit.coef), np.asarray(fit.status)


def assert_same(actual, expected, tolerance=1e-7):
    assert not answer(actual)[1].any()
    assert_close(answer(actual)[0], answer(expected)[0], tolerance)
    if isinstance(actual, jsr.Selection):
        np.testing.assert_allclose(actual.score, expected.score, tolerance, tolerance)
        np.testing.assert_array_equal(actual.index, expected.index)


@pytest.mark.parametrize(
    ("name", "over", "shape"),
    sampled(
        CALLS,
        [("y", TALL), ("X", WIDE), ("y", VERY_WIDE)],
        fast=[(name, "y", TALL) for name in ("cv", "linselect")],
    ),
)
def test_a_jitted_vmap_equals_a_loop_and_flags_a_nan_alone(name, over, shape):
    shared = dict(zip("Xy", regression(shape), strict=True))
    noise = np.random.default_rng(1).normal(size=(8, *shared[over].shape))
    values = shared[over] + 0.3 * noise

    def one(value):
        return call(name, **shared | {over: value})

    batched = jax.jit(jax.vmap(one))
    clean = batched(values)
    assert_same(clean, stack([one(value) for value in values]))

    values[5, 1] = np.nan
    (numbers, status), others = answer(batched(values)), np.arange(8) != 5
    assert np.all(status[5] == jsr.Status.BAD_INPUT) and np.isnan(numbers[5]).all()
    assert not status[others].any()
    assert_close(numbers[others], answer(clean)[0][others])


EACH = sampled(CALLS, fast=[("adaptive",), ("cv",), ("linselect",)])


@pytest.mark.parametrize("name", EACH)
def test_new_values_never_recompile(name):
    call(name, *regression())
    with compilations() as seen:
        call(name, *regression(seed=1), 1.5)
    assert not seen


@pytest.mark.parametrize("name", EACH)
def test_a_frame_gives_its_names(name):
    X, y = regression()
    result = call(name, pd.DataFrame(X, columns=list("abcdefghijkl")), pd.Series(y))
    assert_same(result, call(name, X, y))
    assert "a" in getattr(result, "best", result).table()["feature"]


@pytest.mark.parametrize("name", EACH)
def test_degenerate_data(name):
    X, y = regression()
    numbers, status = answer(call(name, X, np.full_like(y, 0.3)))
    assert not numbers.any() and not status.any()

    X[:, 5], X[:, 6], X[:, 7] = 0, 0.1, X[:, 0]
    numbers, status = answer(call(name, X, y))
    assert numbers.any() and np.isfinite(numbers).all() and not status.any()
    assert not numbers[..., 5:7].any()


@pytest.mark.parametrize("name", EACH)
def test_bad_values_raise_in_a_plain_call(name):
    X, y = regression()
    with pytest.raises(ValueError, match=r"y must be \(40,\)"):
        call(name, X, y[1:])
    X[3, 2] = np.inf
    with pytest.raises(ValueError, match=r"X\[3, 2\] is inf"):
        call(name, X, y)


@pytest.mark.parametrize(
    ("name", "dtype"),
    sampled(CALLS, ["float64", "float32"], fast=[("cv", "float64"), ("linselect", "float64")]),
)
def test_the_units_of_the_data_do_not_matter(name, dtype):
    X, y = regression()
    expected = answer(call(name, X, y))[0]
    for unit in (1e-9, 1, 1e9):
        numbers, status = answer(
            call(name, (unit * X).astype(dtype), (unit * y).astype(dtype), unit)
        )
        assert numbers.dtype == dtype and not status.any()
        assert_close(numbers, expected, 1e-7 if dtype == "float64" else 1e-3)


@pytest.mark.parametrize("name", sampled(CALLS, fast=[("cv",)]))
def test_data_far_from_zero_with_x64_off(name):
    X, y = regression()
    expected, far = call(name, X, y), X + 1.7e9 * (np.arange(12) % 3 == 0)
    with jax.enable_x64(False):
        result = call(name, far, y + 1e6)
        if name != "stability":
            predicted = np.asarray(getattr(result, "best", result).predict(far), float)
    assert_same(result, expected, 1e-3)
    if name != "stability":
        assert np.abs(predicted - 1e6 - getattr(expected, "best", expected).predict(X)).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_one_column(name):
    X, y = regression((40, 1))
    numbers, status = answer(call(name, X, y))
    assert not status.any() and numbers.shape[-1] == 1
    slope = np.polyfit(X[:, 0], y, 1)[0]
    assert 0.9 * slope <= numbers.max() <= slope * (1 + 1e-9) or name == "stability"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["refit", "gauss", "scaled", "constrained", "loo", "ebic"])
def test_two_rows(name):
    with may_fall_short():
        numbers, status = answer(call(name, *regression((2, 12))))
    assert np.isfinite(numbers).all()
    assert np.isin(status, [jsr.Status.CONVERGED, jsr.Status.SIGMA_FLOOR]).all()
