"""Data frames: their names in every result, and the columns that are refused by name."""

import datetime

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import FRACTIONS, TALL, assert_close, regression

import jstructreg as jsr
from jstructreg.fitting.convert import named_array

N, P = TALL
NAMES = tuple("abcdefghijkl")
X, y = regression()
COLUMNS = dict(zip(NAMES, X.T, strict=True))
BACKWARDS = {"id": ["row"] * N} | dict(reversed(COLUMNS.items()))
LACKING = {name: column for name, column in COLUMNS.items() if name != "c"}
each_package = pytest.mark.parametrize("package", [pd, pl], ids=["pandas", "polars"])


def nullable(data):
    return data.convert_dtypes() if isinstance(data, pd.Series | pd.DataFrame) else data


@pytest.mark.slow
@each_package
def test_names_reach_every_result(package):
    frame = package.DataFrame(COLUMNS)
    chosen = jsr.cross_validate(frame, y, lams=FRACTIONS)
    stable = jsr.stability_selection(frame, y, key=jax.random.key(0), n_resamples=10)
    exact, refitted = jsr.exact_path(frame, y).at(0.1), jsr.refit(X, y, chosen.best)
    for result in (chosen.path, chosen.best, chosen.one_se, stable, exact, refitted):
        assert result.feature_names == NAMES and result.table()["feature"][0] == "a"


@pytest.mark.slow
@each_package
def test_refit_and_validation_match_by_name(package):
    frame, backwards, lacking = map(package.DataFrame, (COLUMNS, BACKWARDS, LACKING))
    fit = jsr.fit(frame, y, lam=0.1)
    assert_close(jsr.refit(backwards, y, fit).coef, jsr.refit(X, y, fit).coef)

    def score(held_out):
        return jsr.cross_validate(frame, y, lams=FRACTIONS, validation=(held_out, y)).score

    assert_close(score(backwards), score(X))
    for call in (lambda: jsr.refit(lacking, y, fit), lambda: score(lacking)):
        with pytest.raises(ValueError, match="lacks the column 'c'"):
            call()


NOT_NUMBERS = {
    "pandas category": pd.Series([1, 2] * (N // 2), dtype="category"),
    "pandas date": pd.Series([datetime.datetime(2020, 1, 1)] * N),
    "pandas duration": pd.Series([datetime.timedelta(1)] * N),
    "pandas complex": pd.Series([1j] * N),
    "pandas text among numbers": pd.Series([1.5] * (N - 1) + ["2.5"]),
    "pandas NA among objects": pd.Series([1.5] * (N - 1) + [pd.NA], dtype=object),
    "polars category": pl.Series(["1"] * N, dtype=pl.Categorical),
    "polars date": pl.Series([datetime.date(2020, 1, 1)] * N),
    "polars duration": pl.Series([datetime.timedelta(1)] * N),
    "polars list": pl.Series([[1.0]] * N),
    "polars null": pl.Series([None] * N),
}


@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_a_column_that_is_not_numbers_is_named(kind):
    Frame = pd.DataFrame if kind.startswith("pandas") else pl.DataFrame
    with pytest.raises(TypeError, match="column 'd' of X"):
        jsr.fit(Frame(COLUMNS | {"d": NOT_NUMBERS[kind]}), y, lam=0.1)


@each_package
@pytest.mark.parametrize(
    "values", [[1.5, 2.5, None, 0.0], [1, 2, None, 0], [True, False, None] * 2]
)
def test_a_missing_value_in_a_series_is_found(package, values):
    series = nullable(package.Series(values[:4] * (N // 4)))
    with pytest.raises((TypeError, ValueError), match=r"^y(\[2\] is nan| must.*missing)"):
        jsr.fit(X, series, lam=0.1)
    with pytest.raises((TypeError, ValueError), match=r"^sample_weight(\[2\] is| must.*missing)"):
        jsr.fit(X, y, lam=0.1, sample_weight=series)


def test_a_name_that_two_columns_share():
    with pytest.raises(ValueError, match="'a'"):
        jsr.fit(pd.DataFrame(X, columns=[*NAMES[:-1], "a"]), y, lam=0.1)
    with pytest.raises(ValueError, match="two columns are named '1'"):
        named_array("X", pd.DataFrame(X[:, :3], columns=["1", 1, "b"]), ("b", "1"))


@each_package
def test_mixed_columns_keep_their_precision(package):
    narrow = {"a": np.float32([0.1, 0.2]), "b": np.array([True, False])}
    assert named_array("X", package.DataFrame(narrow))[0].dtype == "float32"
    wide = narrow | {"c": np.array([1_700_000_001, 2])}
    expected = np.column_stack(list(wide.values()))
    np.testing.assert_array_equal(named_array("X", package.DataFrame(wide))[0], expected)


def test_numbers_that_pandas_holds_as_objects():
    np.testing.assert_array_equal(named_array("X", pd.DataFrame(COLUMNS).astype(object))[0], X)


def test_sparse_columns_of_pandas_are_numbers():
    dummies = pd.get_dummies(pd.Series(list("abca")), sparse=True, dtype=float)
    y = [3.0, 0.0, 1.0, 2.0]
    assert jsr.lambda_max(dummies, y) == jsr.lambda_max(dummies.sparse.to_dense(), y) > 0
