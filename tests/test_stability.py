"""Stability selection, against an enumeration of every half-sample."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, lars, regression

import jstructreg as jsr

KEY = jax.random.key(0)
X, y = regression((9, 6), noise=2)
LAMS = np.array([0.8, 5, 0.1, 2])
DRAWS = 2003


def every_half(X, y, limit):
    """The supports (halves, lams, p), held where a path would have used too many columns."""
    falling = np.argsort(-LAMS)
    for rows in map(list, itertools.combinations(range(len(y)), len(y) // 2)):
        supports = np.vstack([np.zeros(6), lars(X[rows], y[rows], LAMS[falling])]) != 0
        last = np.sum(np.logical_or.accumulate(supports).sum(1) <= limit) - 1
        yield supports[np.minimum(np.arange(1, 5), last)][np.argsort(falling)]


def assert_frequencies(found, supports, threshold):
    share = supports.mean(0)
    assert np.all(np.abs(found.frequency - share) <= 4.5 * np.sqrt(share * (1 - share) / DRAWS))
    assert found.selected.dtype == bool
    np.testing.assert_array_equal(found.selected, found.frequency.max(0) >= threshold)
    assert_close(
        found.expected_false, supports.any(1).sum(1).mean() ** 2 / (2 * threshold - 1) / 6, 0.05
    )


@pytest.mark.parametrize(("limit", "threshold"), [(None, 0.6), (2, 0.55), (1, 1)])
def test_frequencies_estimate_those_of_all_halves(limit, threshold):
    found = jsr.stability_selection(
        X, y, key=KEY, lams=LAMS, n_resamples=DRAWS, max_selected=limit, threshold=threshold
    )
    assert_close(found.lams, LAMS)
    assert_frequencies(found, np.array(list(every_half(X, y, limit or 6))), threshold)


@pytest.mark.slow
def test_rows_without_weight_are_never_drawn():
    weight, missing = np.arange(9) > 1, np.r_[np.nan, np.nan, y[2:]]
    found = jsr.stability_selection(
        X, missing, key=KEY, lams=LAMS, n_resamples=DRAWS, sample_weight=weight
    )
    assert_frequencies(found, np.array(list(every_half(X[2:], y[2:], 6))), 0.75)


def test_the_key_decides_the_draws():
    first, again, other = (
        jsr.stability_selection(X, y, key=jax.random.key(seed), lams=LAMS, n_resamples=DRAWS)
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.frequency, again.frequency)
    assert (first.frequency != other.frequency).any()


def test_failed_fits_are_reported():
    with pytest.warns(jsr.ConvergenceWarning, match="MAX_STEPS"):
        jsr.stability_selection(X, y, key=KEY, lams=LAMS, n_resamples=DRAWS, max_steps=1)


def test_the_defaults_find_the_signal_and_little_noise():
    rng, false, bound = np.random.default_rng(0), [], []
    for _ in range(5):
        frame = pd.DataFrame(rng.normal(size=(80, 90))).add_prefix("gene")
        y = 2 * (frame.gene3 - frame.gene7) + rng.normal(size=80)
        found = jsr.stability_selection(frame, y, key=KEY, n_lams=20)
        assert found.frequency.shape == (20, 90)
        assert {"gene3", "gene7"} <= set(found.table()["feature"])
        false.append(found.selected.sum() - 2)
        bound.append(found.expected_false)
    assert np.mean(false) <= np.mean(bound) <= 9**2 / (0.5 * 90)
    limited = jsr.stability_selection(frame, y, key=KEY, n_lams=20, max_selected=9)
    np.testing.assert_array_equal(found.frequency, limited.frequency)


BAD_ARGUMENTS = [
    ({"key": 0}, "jax.random.key"),
    ({"threshold": 0.5}, "threshold is 0.5"),
    ({"threshold": 1.1}, "threshold is 1.1"),
    ({"n_resamples": 0}, "n_resamples must be at least 1"),
    ({"max_selected": 0}, "max_selected must be at least 1"),
    ({"max_selected": 2.5}, "max_selected must be a whole number"),
    ({"penalty": jsr.Ridge()}, "ridge"),
    ({"X": X[:1], "y": y[:1]}, "at least 2 rows"),
    ({"X": X * np.nan}, r"X\[0, 0\] is nan"),
]


@pytest.mark.parametrize(("given", "message"), BAD_ARGUMENTS, ids=[m for _, m in BAD_ARGUMENTS])
def test_bad_arguments(given, message):
    shared = {"X": X, "y": y, "key": KEY, "lams": LAMS, "n_resamples": DRAWS}
    with pytest.raises((TypeError, ValueError), match=message):
        jsr.stability_selection(**shared | given)
