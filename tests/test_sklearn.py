"""The scikit-learn estimators, against scikit-learn's own checks and models."""

import datetime
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from helpers import FRACTIONS, TALL, assert_close, compilations, lars, regression, sampled
from sklearn import linear_model, model_selection
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

import jstructreg as jsr
from jstructreg.sklearn import (
    PenalizedClassifier,
    PenalizedClassifierCV,
    PenalizedRegressor,
    PenalizedRegressorCV,
)
from jstructreg.sklearn.padding import padded

N, P = TALL
X, y = regression()
NAMES = list("abcdefghijkl")
WEIGHT = np.random.default_rng(0).uniform(0.2, 2, N)
THIRDS = np.digitize(y + 2 * np.cos(np.arange(N)), np.quantile(y, [1 / 3, 2 / 3]))
ESTIMATORS = PenalizedRegressor, PenalizedClassifier, PenalizedRegressorCV, PenalizedClassifierCV
TIGHT = {"tol": 1e-12, "max_iter": 100_000}

pytestmark = pytest.mark.usefixtures("x64_off")


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_all_of_scikit_learns_checks(Estimator, x64):
    with jax.enable_x64(x64):
        estimator_checks.check_estimator(Estimator(), on_skip=None)
        estimator_checks.check_dataframe_column_names_consistency(Estimator.__name__, Estimator())


@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_the_checks_that_need_no_fit(Estimator):
    for check in (
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_set_params,
        estimator_checks.check_mixin_order,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_estimators_empty_data_messages,
        estimator_checks.check_complex_data,
        estimator_checks.check_supervised_y_no_nan,
        estimator_checks.check_all_zero_sample_weights_error,
    ):
        check(Estimator.__name__, Estimator())


def test_the_lasso_is_scikit_learns_in_float64():
    ours = PenalizedRegressor(lam=0.1).fit(X, y, WEIGHT)
    theirs = linear_model.Lasso(0.1, **TIGHT).fit(X, y, WEIGHT)
    ours = pickle.loads(pickle.dumps(ours))
    assert_close(ours.coef_, theirs.coef_, 1e-9)
    assert_close(ours.predict(X), theirs.predict(X), 1e-9)
    assert type(ours.coef_) is type(ours.predict(X)) is np.ndarray and ours.fit_.converged
    assert isinstance(ours.intercept_, float) and not jax.config.jax_enable_x64


def test_a_search_over_lam_compiles_once():
    """On folds of 26 and 27 rows, and then on all 40."""
    pipeline = make_pipeline(StandardScaler(), PenalizedRegressor())
    grid = {"penalizedregressor__lam": [0.01, 0.1, 3.0]}
    with compilations() as seen:
        ours = model_selection.GridSearchCV(pipeline, grid, cv=3).fit(X[:, :7], y)
    assert len(seen) == 1
    pipeline = make_pipeline(StandardScaler(), linear_model.Lasso(**TIGHT))
    theirs = model_selection.GridSearchCV(pipeline, {"lasso__alpha": [0.01, 0.1, 3.0]}, cv=3)
    theirs.fit(X[:, :7], y)
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("p", [2, 301, 9001])
def test_folds_that_differ_by_a_row_share_a_size(p, monkeypatch):
    for n in [*range(2, 70), 127, 128, 255, 256]:
        for sizes in ((n, n + 1), (n + 1, n)):
            monkeypatch.setattr("jstructreg.sklearn.padding._sizes", {})
            first, second = (padded(np.ones((k, p), bool), np.ones(k), None)[2] for k in sizes)
            assert len(first) == len(second) and (first.sum(), second.sum()) == sizes


def test_nested_parameters():
    penalty = jsr.SparseGroupLasso(list("aab"), 0.5)
    model = PenalizedRegressor(penalty, loss=jsr.Quantile(0.5))
    changed = clone(model).set_params(penalty__l1_ratio=0.9, loss__q=0.1, lam=2)
    assert changed.penalty == jsr.SparseGroupLasso(list("aab"), 0.9) and penalty.l1_ratio == 0.5
    assert (changed.get_params()["loss__q"], changed.lam) == (0.1, 2)
    pipeline = make_pipeline(PenalizedRegressor())
    pipeline.set_params(
        penalizedregressor__penalty__gamma=5.0, penalizedregressor__penalty=jsr.MCP()
    )
    assert pipeline[0].penalty == jsr.MCP(5.0)
    with pytest.raises(ValueError, match="'penalty__gamma'.*l1_ratio"):
        model.set_params(penalty__gamma=2.0)


@pytest.mark.slow
def test_a_search_over_a_nested_parameter():
    ours = model_selection.GridSearchCV(
        PenalizedRegressor(jsr.ElasticNet(), tol=1e-10),
        {"lam": [0.05, 0.5], "penalty__l1_ratio": [0.2, 0.9]},
    )
    theirs = model_selection.GridSearchCV(
        linear_model.ElasticNet(**TIGHT), {"alpha": [0.05, 0.5], "l1_ratio": [0.2, 0.9]}
    )
    scores = [search.fit(X, y).cv_results_["mean_test_score"] for search in (ours, theirs)]
    assert_close(*scores, 1e-5)


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def test_frames(Frame):
    columns = dict(zip(NAMES, X.T, strict=True))
    model = PenalizedRegressor(lam=0.1).fit(Frame(columns), y)
    assert model.feature_names_in_.tolist() == NAMES and model.fit_.table()["feature"][0] == "a"
    assert_close(model.predict(Frame(columns)), y.mean() + (X - X.mean(0)) @ lars(X, y, [0.1])[0])
    with pytest.raises(ValueError, match="same order"):
        model.predict(Frame(dict(reversed(columns.items()))))
    for call in (model.predict, lambda X: clone(model).fit(X, y)):
        with pytest.raises(ValueError, match="column 'd'.*NaN"):
            call(Frame(columns | {"d": [None, *y[1:]]}))
        with pytest.raises(TypeError, match="column 'd'"):
            call(Frame(columns | {"d": ["text"] * N}))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_numbered_columns_in_another_order():
    model = PenalizedRegressor().fit(pd.DataFrame(X), y)
    with pytest.raises(ValueError, match="column '11' where the fit had '0'"):
        model.predict(pd.DataFrame(X).iloc[:, ::-1])


@pytest.mark.parametrize("pair", [(2, 1), (datetime.date(2021, 1, 1), datetime.date(2020, 1, 1))])
def test_labels_that_are_objects(pair):
    labels = np.array(pair, object)[(THIRDS > 0).astype(int)]
    model = PenalizedClassifier(jsr.Ridge(), lam=0.05)
    expected = np.where(clone(model).fit(X, THIRDS > 0).predict(X), pair[1], pair[0])
    assert model.fit(X, labels).predict(X).tolist() == expected.tolist()
    labels[3] = None
    with pytest.raises(ValueError, match="y holds missing labels"):
        model.fit(X, labels)


@pytest.mark.slow
def test_a_class_without_weight_is_left_out():
    weighted = PenalizedClassifier().fit(X, LABELS["three"], sample_weight=THIRDS > 0)
    dropped = PenalizedClassifier().fit(X[THIRDS > 0], LABELS["three"][THIRDS > 0])
    assert weighted.classes_.tolist() == ["x", "y"]
    assert_close(weighted.predict_proba(X), dropped.predict_proba(X), 1e-7)


@pytest.mark.slow
def test_options_and_other_responses():
    frame = pd.DataFrame(X, columns=NAMES)
    model = PenalizedRegressor(lam=100.0, unpenalized=["c"]).fit(frame, y)
    assert model.fit_.table()["feature"] == ["c"]
    Y = regression(responses=(3,))[1]
    ours = PenalizedRegressor(jsr.GroupLasso(), lam=0.2, tol=1e-10).fit(X, Y)
    theirs = linear_model.MultiTaskLasso(0.2, **TIGHT).fit(X, Y)
    assert_close(ours.coef_, theirs.coef_, 1e-5)
    assert_close(ours.predict(X), theirs.predict(X), 1e-5)
    ours = PenalizedRegressor(jsr.Ridge(), loss=jsr.Poisson(), lam=0.2, tol=1e-10).fit(X, THIRDS)
    theirs = linear_model.PoissonRegressor(alpha=0.2, **TIGHT).fit(X, THIRDS)
    assert_close(ours.predict(X), theirs.predict(X), 1e-5)


LABELS = {
    "text": np.array(["yes", "no", "yes"])[THIRDS],
    "booleans": THIRDS > 0,
    "numbers": np.array([7.0, -3.0, -3.0])[THIRDS],
    "categories": pd.Series(THIRDS > 1).map({True: "b", False: "a"}).astype("category"),
    "three": np.array(["z", "x", "y"], object)[THIRDS],
}


@pytest.mark.parametrize(
    ("kind",), sampled(LABELS, fast=[(kind,) for kind in LABELS if kind != "three"])
)
def test_the_classifier_is_logistic_regression(kind):
    labels = LABELS[kind]
    ours = PenalizedClassifier(jsr.Ridge(), lam=0.05).fit(X, labels, WEIGHT)
    theirs = linear_model.LogisticRegression(C=1 / (0.05 * WEIGHT.sum()), **TIGHT)
    theirs.fit(X, labels, WEIGHT)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_close(ours.coef_, theirs.coef_, 1e-5)
    assert_close(ours.intercept_, theirs.intercept_, 1e-5)
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_close(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-5)


@pytest.mark.slow
def test_other_losses_for_classes():
    svm = PenalizedClassifier(jsr.Ridge(), loss=jsr.Hinge(), lam=0.1, tol=1e-8).fit(X, THIRDS)
    rest = [SVC(kernel="linear", C=1 / (0.1 * N), tol=1e-9).fit(X, k == THIRDS) for k in range(3)]
    assert_close(svm.coef_, [each.coef_[0] for each in rest], 1e-3)
    assert not hasattr(svm, "predict_proba")
    pair = PenalizedClassifier(jsr.Ridge(), loss=jsr.Multinomial(2), lam=0.1).fit(X, THIRDS > 0)
    single = PenalizedClassifier(jsr.Ridge(), lam=0.05).fit(X, THIRDS > 0)
    assert_close(pair.predict_proba(X), single.predict_proba(X), 1e-6)


def test_a_loss_that_does_not_suit_y():
    with pytest.raises(ValueError, match="use PenalizedClassifier"):
        PenalizedRegressor(loss=jsr.Logistic()).fit(X, THIRDS > 0)
    with pytest.raises(ValueError, match="y has 3 classes"):
        PenalizedClassifier(loss=jsr.Multinomial(4)).fit(X, THIRDS)
    with pytest.raises(ValueError, match="one class"):
        PenalizedClassifier().fit(X, THIRDS, sample_weight=THIRDS == 1)


SPLITTERS = {
    "count": 4,
    "shuffled": model_selection.KFold(4, shuffle=True, random_state=0),
    "time": model_selection.TimeSeriesSplit(2, test_size=8),
    "repeated": model_selection.RepeatedKFold(n_splits=4, n_repeats=2, random_state=0),
}


@pytest.mark.parametrize(("kind",), sampled(SPLITTERS, fast=[("count",), ("shuffled",)]))
def test_cross_validation_is_lasso_cvs(kind):
    ours = PenalizedRegressorCV(cv=SPLITTERS[kind], lams=FRACTIONS).fit(X, y)
    theirs = linear_model.LassoCV(cv=SPLITTERS[kind], alphas=FRACTIONS, **TIGHT).fit(X, y)
    assert_close(ours.selection_.score, theirs.mse_path_.mean(axis=1) / 2)
    assert_close(ours.coef_, theirs.coef_)
    assert ours.lam_ == theirs.alpha_
    cautious = clone(ours).set_params(one_se=True).fit(X, y)
    assert cautious.lam_ == ours.selection_.one_se.lam


@pytest.mark.slow
def test_weights_and_groups_in_cross_validation():
    groups, options = np.arange(N) // 5, {"lams": FRACTIONS / 3, "metric": "auc"}
    splits = list(model_selection.GroupKFold(4).split(X, groups=groups))
    once, twice = (
        PenalizedClassifierCV(cv=cv, **options).fit(X, LABELS["text"], WEIGHT, groups)
        for cv in (model_selection.GroupKFold(4), splits * 2)
    )
    assert_close(twice.selection_.score, once.selection_.score)
    model = PenalizedRegressorCV(lams=FRACTIONS).fit(X, y, groups=groups)
    with jax.enable_x64(True):
        expected = jsr.cross_validate(X, y, folds=groups, lams=FRACTIONS).score
    assert_close(model.selection_.score, expected)


@pytest.mark.slow
@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_sparse_equals_dense(Estimator):
    dense, labels = np.where(np.abs(X) > 1, X, 0), (THIRDS > 0).astype(int)
    sparse = scipy.sparse.coo_array(dense)
    ours, expected = (Estimator(tol=1e-8).fit(data, labels) for data in (sparse, dense))
    assert_close(ours.coef_, expected.coef_, 1e-5)
    assert_close(ours.predict(sparse), expected.predict(dense), 1e-5)


@pytest.mark.slow
def test_a_fit_without_weights_can_be_refitted_without_them():
    X, y = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]]), np.array([4.0, -2, 1, 1])
    fit = PenalizedRegressor(lam=0.5).fit(X, y).fit_
    np.testing.assert_allclose(jsr.refit(X, y, fit).coef, [3, 0])
