"""What a ``Fit`` offers: predictions, indexing, a table and a repr."""

import pickle

import chex
import jax
import numpy as np
import pytest
from helpers import FRACTIONS, TALL, assert_close, regression

import jstructreg as jsr

N, P = TALL
X, Y = regression(responses=(3,))
RATIOS = np.array([0.9, 0.6, 0.3])


@pytest.fixture(scope="module")
def batch():
    """Three paths of four lams, each with its own penalty."""
    return jax.vmap(lambda y, ratio: jsr.path(X, y, jsr.ElasticNet(ratio), lams=FRACTIONS))(
        Y.T, RATIOS
    )


def test_predict_puts_the_rows_last(batch):
    expected = np.asarray(batch.coef) @ X[:5].T + np.asarray(batch.intercept)[..., None]
    assert expected.shape == (3, 4, 5)
    assert_close(batch.predict(X[:5]), expected)
    assert_close(batch.predict(X[:5], kind="response"), expected)
    assert_close(batch[1, 2].predict(X[:5]), expected[1, 2])
    assert_close(jax.jit(jsr.Fit.predict)(batch, X[:5]), expected)
    assert_close(jax.vmap(lambda fits: fits[2].predict(X[:5]))(batch), expected[:, 2])
    assert batch.predict(X[:0]).shape == (3, 4, 0)


def test_predict_needs_the_offset_that_the_fit_used():
    fit = jsr.fit(X, Y[:, 0], lam=0.1, offset=Y[:, 1])
    assert_close(fit.predict(X, offset=Y[:, 2]), X @ fit.coef + fit.intercept + Y[:, 2])
    assert_close(fit.predict(X, offset=0), X @ fit.coef + fit.intercept)
    with pytest.raises(ValueError, match="pass offset="):
        fit.predict(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[:, 1:]}, r"X must be \(rows, 12\)"),
        ({"X": X[0]}, r"X must be \(rows, 12\)"),
        ({"X": X * np.nan}, r"X\[0, 0\] is nan"),
        ({"kind": "class"}, "'link' or 'response'"),
        ({"offset": np.ones(3)}, "offset must be"),
        ({"offset": np.full(N, np.inf)}, r"offset\[0\] is inf"),
    ],
)
def test_predict_refuses(batch, change, message):
    with pytest.raises(ValueError, match=message):
        batch.predict(**{"X": X} | change)


INDICES = [
    1,
    -1,
    np.int64(2),
    np.s_[1:],
    np.s_[2, 3],
    np.s_[:, 0],
    np.s_[..., 1],
    np.s_[0, ::-2],
    [2, 0],
    np.array([True, False, True]),
    np.s_[:, [3, 1]],
    np.s_[[0, 1, 2], [3, 0, 1]],
    np.s_[[0, 2], 1],
    np.arange(12).reshape(3, 4) % 5 == 0,
    [],
    np.s_[0, [2, 2, 1]],
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_indexing_follows_lam(batch, index):
    part, chosen = batch[index], np.arange(12).reshape(3, 4)[index]

    def pick(array):
        return np.asarray(array).reshape(12, *array.shape[2:])[chosen]

    for field in ("coef", "intercept", "lam", "objective", "gap", "status", "n_steps", "df"):
        np.testing.assert_array_equal(getattr(part, field), pick(getattr(batch, field)))
    assert_close(part.predict(X), pick(batch.predict(X)))

    for place in np.ndindex(chosen.shape):
        assert part[place].penalty.l1_ratio.tolist() == RATIOS[chosen[place] // 4]


def test_a_traced_index_picks_the_best_of_each_path(batch):
    best = jax.vmap(lambda fits, i: fits[i])(batch, np.array([3, 0, 1]))
    assert_close(best.coef, batch.coef[np.arange(3), np.array([3, 0, 1])])
    assert_close(best.penalty.l1_ratio, RATIOS)


def test_length_and_iteration(batch):
    assert (len(batch), len(batch[0])) == (3, 4)
    assert [float(fit.lam) for fit in batch[0]] == FRACTIONS.tolist()
    for index in (3, (0, -5), (0, 0, 0), None, 0.5):
        with pytest.raises(IndexError):
            batch[index]
    with pytest.raises(TypeError, match="single fit"):
        len(batch[0, 0])
    with pytest.raises(TypeError, match="single fit"):
        list(batch[0, 0])


def test_table_lists_the_selected_features(batch):
    assert list(batch[0, 0].table()) == ["feature", "coef"]
    assert list(batch[0].table()) == ["lam", "feature", "coef"]
    table, rebuilt = batch.table(), np.zeros(batch.coef.shape)
    for i, lam, feature, coef in zip(*table.values(), strict=True):
        rebuilt[i, FRACTIONS.tolist().index(lam), int(feature.removeprefix("x"))] = coef
    np.testing.assert_array_equal(rebuilt, batch.coef)
    assert len(table["coef"]) == batch.df.sum()
    assert repr(table).endswith(f"... {batch.df.sum() - 40} more rows")


def test_table_of_several_responses_and_of_none_selected():
    fit = jsr.fit(X, Y, lam=0.5)
    np.testing.assert_array_equal(fit.table()["response"], np.nonzero(fit.coef)[1])
    assert repr(jsr.fit(X, Y, lam=1e3).table()).split() == ["feature", "response", "coef"]


def test_repr_is_one_informative_line(batch):
    assert repr(batch).startswith("Fit(ElasticNet, Squared, coef=(3, 4, 12), lam=0.02..0.7, df=")
    assert repr(batch).endswith("12 CONVERGED)")
    assert "lam=0.3," in repr(batch[0, 1])
    assert "coef=(0, 4, 12)" in repr(batch[:0])
    assert "coef=(3, 4, 12)" in repr(jax.eval_shape(lambda: batch))
    assert repr(jax.tree.map(np.shape, batch)).startswith("Fit(")


def test_a_fit_remembers_its_call_and_survives_pickling(batch):
    copy = pickle.loads(pickle.dumps(batch))
    chex.assert_trees_all_equal(copy, batch)
    assert (copy.loss, type(copy.penalty), copy.feature_names) == (
        jsr.Squared(),
        jsr.ElasticNet,
        None,
    )
