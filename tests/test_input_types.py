"""Arrays, lists and data frames of any dtype and layout, with x64 on or off."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import FRACTIONS, TALL, Problem, assert_close, regression

import jstructreg as jsr

N, P = TALL
NAMES = tuple("abcdefghijkl")
each_frame = pytest.mark.parametrize(
    "Frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"]
)


def columns(X):
    return dict(zip(NAMES, X.T, strict=True))


def read_only(array):
    return np.broadcast_to(array, array.shape)


CONVERSIONS = {
    "integer": lambda x: x.astype(int),
    "unsigned": lambda x: x.astype("uint8"),
    "boolean": lambda x: x.astype(bool),
    "object": lambda x: x.astype(object),
    "big-endian": lambda x: x.astype(">f8"),
    "Fortran": np.asfortranarray,
    "read-only": read_only,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "list": np.ndarray.tolist,
    "list of arrays": lambda x: list(jnp.asarray(x)),
    "JAX": jnp.asarray,
    "JAX integer": lambda x: jnp.asarray(x, int),
    "pandas": lambda x: pd.Series(x) if x.ndim == 1 else pd.DataFrame(x),
    "pandas nullable": lambda x: (pd.Series if x.ndim == 1 else pd.DataFrame)(x).convert_dtypes(),
    "polars": lambda x: pl.Series(x) if x.ndim == 1 else pl.DataFrame(x),
}


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize("kind", CONVERSIONS)
def test_anything_like_an_array(kind, x64):
    X, y = regression()
    data = [array.astype(float) for array in (X > 0, y > 1, X[:, 7] > -1, np.arange(P) > 0)]

    def fit(X, y, sample_weight, weights):
        return jsr.fit(X, y, jsr.Lasso(weights), lam=0.01, sample_weight=sample_weight)

    with jax.enable_x64(x64):
        given = [CONVERSIONS[kind](array) for array in data]
        ours, expected = fit(*given), fit(*data)
        assert expected.df > 2
        np.testing.assert_array_equal(ours.coef, expected.coef)
        np.testing.assert_array_equal(ours.predict(given[0]), expected.predict(data[0]))


@pytest.mark.parametrize(
    ("x64", "X_dtype", "y_dtype", "expected"),
    [
        (True, "float32", "float32", "float32"),
        (True, "float32", "int64", "float32"),
        (True, "float16", "float16", "float32"),
        (True, "float32", "float64", "float64"),
        (True, "int64", "int64", "float64"),
        (False, "float64", "float64", "float32"),
    ],
)
def test_results_take_the_dtype_of_the_data(x64, X_dtype, y_dtype, expected):
    X, y = regression()
    X, y = X.astype(X_dtype), y.astype(y_dtype)
    with jax.enable_x64(x64):
        fit = jsr.fit(X, y, jsr.Lasso(np.ones(P)), lam=np.float64(0.1), sample_weight=np.ones(N))
        fields = fit.coef, fit.intercept, fit.lam, fit.objective, fit.gap, fit.predict(X)
    assert {field.dtype.name for field in fields} == {expected}
    Problem(X, y).check(fit)


@pytest.mark.parametrize("penalty", [jsr.Ridge(), jsr.ElasticNet()], ids=["ridge", "net"])
def test_default_path_with_x64_off(x64_off, penalty):
    problem = Problem(*regression(), penalty)
    fits = jsr.path(*problem.arguments)
    problem.check(fits, oracle=False)
    problem.check(fits[::33])


@pytest.mark.parametrize("kind", ["float", "integer", "frame"])
def test_timestamps_survive_the_cast_to_float32(x64_off, kind):
    X, y = regression()
    X = np.round(10 * X)
    centred = jsr.path(X, y, lams=FRACTIONS)
    far = X + np.where(np.arange(P) < 2, 1.7e9, 0)
    far = {"float": far, "integer": far.astype(int), "frame": pd.DataFrame(columns(far))}[kind]
    fits = jsr.path(far, y, lams=FRACTIONS)
    assert_close(fits.coef, centred.coef, 1e-4)
    assert_close(fits.predict(far), centred.predict(X), 1e-4)
    assert_close(fits[2].predict(far), centred[2].predict(X), 1e-4)
    assert_close(fits.intercept, centred.intercept - 1.7e9 * centred.coef[:, :2].sum(1), 1e-4)


@pytest.mark.parametrize("through", ["intercept", "offset"])
def test_a_large_mean_of_y_survives_the_cast_to_float32(x64_off, through):
    X, y = regression()
    sample_weight, y[0] = np.arange(N) > 0, np.nan
    known = np.cos(np.arange(N))
    near = jsr.path(X, y, lams=FRACTIONS, sample_weight=sample_weight, offset=known)
    offset = known + 1e6 * (through == "offset")
    far = jsr.path(X, y + 1e6, lams=FRACTIONS, sample_weight=sample_weight, offset=offset)
    assert_close(far.coef, near.coef, 1e-4)
    assert_close(far.predict(X, offset=offset), near.predict(X, offset=known) + 1e6, 2e-7)


def test_a_far_column_that_replicates_share(x64_off):
    X, Y = regression(responses=(2,))
    far = X + np.where(np.arange(P) == 0, 1.7e9, 0)
    fits = jax.vmap(lambda y: jsr.path(far, y, lams=FRACTIONS), 1)(Y)
    expected = np.stack([jsr.path(X, y, lams=FRACTIONS).predict(X) for y in Y.T])
    assert_close(fits.predict(far), expected, 1e-4)
    assert_close(fits[:, 1].predict(far), expected[:, 1], 1e-4)
    assert_close(fits[[1, 0], [2, 3]].predict(far), expected[[1, 0], [2, 3]], 1e-4)
    assert_close(fits[fits.df > 0].predict(far), expected[fits.df > 0], 1e-4)


@each_frame
def test_names_reach_the_options_and_the_result(Frame):
    X, y = regression()
    fit = jsr.fit(Frame(columns(X)), y, lam=100.0, unpenalized=["c", "k"])
    assert fit.feature_names == NAMES
    assert fit.table()["feature"] == ["c", "k"]
    np.testing.assert_array_equal(Frame(fit.table())["coef"], np.asarray(fit.coef)[[2, 10]])
    assert jsr.fit(Frame(columns(X)), y, lam=100.0, unpenalized="k").table()["feature"] == ["k"]
    with pytest.raises(ValueError, match="'z'.*no such column"):
        jsr.fit(Frame(columns(X)), y, lam=1.0, unpenalized=["z"])


@each_frame
def test_predict_matches_columns_by_name(Frame):
    X, y = regression()
    fit = jsr.fit(Frame(columns(X)), y, lam=0.1)
    backwards = dict(reversed(columns(X).items()))
    assert_close(fit.predict(Frame(backwards)), fit.predict(X))
    assert_close(fit.predict(Frame({"id": ["row"] * N} | backwards)), fit.predict(X))
    backwards["z"] = backwards.pop("c")
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        fit.predict(Frame(backwards))


@each_frame
def test_columns_of_mixed_types(Frame):
    X, y = regression()
    X[:, 0], X[:, 1] = X[:, 0] > 0, np.round(X[:, 1])
    mixed = columns(X) | {"a": X[:, 0].astype(bool), "b": X[:, 1].astype("int8")}
    assert_close(jsr.fit(Frame(mixed), y, lam=0.1).coef, jsr.fit(X, y, lam=0.1).coef)


@each_frame
def test_text_and_missing_values_are_named(Frame):
    X, y = regression()
    with pytest.raises(TypeError, match="column 'd'.*encode"):
        jsr.fit(Frame(columns(X) | {"d": ["low", "high"] * (N // 2)}), y, lam=0.1)
    for values in ([1.5, 2.5, None, 0.0], [1, 2, None, 0], [True, False, None, True]):
        frame = Frame(columns(X) | {"d": values * (N // 4)})
        with pytest.raises(ValueError, match=r"X\[2, 3\] \(column 'd'\)"):
            jsr.fit(frame.convert_dtypes() if Frame is pd.DataFrame else frame, y, lam=0.1)
