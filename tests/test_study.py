"""``risk_study`` and its result. Most estimators here are closed forms, which compile quickly."""

import dataclasses
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_close, compilations, lars, regression
from scipy import stats

import jstructreg as jsr
from jstructreg import simulate
from jstructreg.simulate import Estimate, Scenario, Study, risk_study

KEY, X = jax.random.key(3), regression()[0]
COEF, LAMS = simulate.sparse_coef(12, 3, size=[2, -1, 0.2]), np.array([30, 0.5, 0.05])
FIXED = Scenario(X=X, coef=COEF, sigma=1.5, intercept=1.0)
RANDOM = Scenario(simulate.Autoregressive(40, 12, 0.5), COEF, snr=2)


def marginal(X, y):
    return Estimate(y @ X / len(y), y.mean())


def jittered(X, y, key, validation):
    return Estimate(marginal(*validation).coef + jax.random.normal(key, X.shape[1:]))


def failing(X, y):
    """At three lams: never, in about half the replicates, and always."""
    status = jnp.array([0, y[0] > y[1] + (X[0] - X[1]) @ COEF, 1]) * jsr.Status.MAX_STEPS
    return Estimate(jnp.outer(LAMS, y @ X), lam=LAMS, status=status)


def assert_same(study, other):
    np.testing.assert_array_equal(study.replicates, other.replicates)
    for name, measured in study.metrics.items():
        for metric, values in measured.items():
            np.testing.assert_allclose(values, other.metrics[name][metric], rtol=1e-9, atol=1e-12)


@pytest.fixture(scope="module")
def mixed():
    return risk_study(KEY, FIXED, {"z": marginal, "path": failing}, replicates=40)


def test_the_metrics_of_a_lasso_path():
    def largest(fit, scenario, X, y):
        return jnp.max(abs(y - fit.predict(X))) / scenario.sigma

    estimators = {"lasso": lambda X, y: jsr.path(X, y, lams=LAMS)}
    study = risk_study(KEY, FIXED, estimators, replicates=range(5, 11, 2), metrics={"own": largest})
    assert study.replicates.tolist() == [5, 7, 9] and study.failed == {"lasso": 0}
    for row, index in enumerate(study.replicates):
        y = np.asarray(FIXED.draw(KEY, index)[1])
        coef = lars(X, y, LAMS)
        eta, size = y.mean() + coef @ (X - X.mean(0)).T, np.count_nonzero(coef, axis=1)
        error = np.mean((eta - X @ COEF - 1) ** 2, axis=1)
        expected = {
            "prediction_error": error,
            "estimation_error": np.sum((coef - COEF) ** 2, axis=1),
            "relative_risk": error / np.var(X @ COEF),
            "false_discovery_proportion": np.count_nonzero(coef[:, 3:], axis=1) / size.clip(1),
            "power": np.count_nonzero(coef[:, :3], axis=1) / 3,
            "n_selected": size,
            "lam": LAMS,
            "own": abs(y - eta).max(axis=1) / 1.5,
        }
        assert list(study.metrics["lasso"]) == list(expected)
        for metric, values in expected.items():
            assert_close(study.metrics["lasso"][metric][row], values)


def test_least_squares_on_a_random_design_meets_its_risk():
    """With Gaussian rows it is ``sigma**2 * p / (n - p - 1)``, and a test set adds the noise."""

    def least_squares(X, y):
        return Estimate(jnp.linalg.solve(X.T @ X, y @ X))

    own = {"test": lambda fit, _, test: jnp.mean((test[1] - test[0] @ fit.coef) ** 2)}
    study = risk_study(KEY, RANDOM, {"ols": least_squares}, replicates=2000, metrics=own)
    for metric, risk in ("prediction_error", 12 / 27), ("test", 1 + 12 / 27):
        mean, se, _ = study.average("ols", metric)
        assert abs(mean - risk * RANDOM.sigma**2) < 4 * se < 0.06 * mean


@pytest.mark.slow
def test_ridge_meets_its_risk():
    estimators = {"ridge": lambda X, y: jsr.path(X, y, jsr.Ridge(), lams=LAMS)}
    mean, se, _ = risk_study(KEY, FIXED, estimators, replicates=4000).average(
        "ridge", "estimation_error"
    )
    gram = np.cov(X.T, ddof=0)
    for k, lam in enumerate(LAMS):
        inverse = np.linalg.inv(gram + lam * np.eye(12))
        risk = np.sum((lam * inverse @ COEF) ** 2) + 1.5**2 / 40 * np.trace(
            inverse @ gram @ inverse
        )
        assert abs(mean[k] - risk) < 4 * se[k]


@pytest.mark.parametrize(
    ("key", "estimator"),
    [
        (KEY, marginal),
        pytest.param(KEY, jittered, marks=pytest.mark.slow),
        pytest.param(jax.random.key(3, impl="rbg"), jittered, marks=pytest.mark.slow),
        pytest.param(
            KEY, lambda X, y, key: jsr.cross_validate(X, y, key=key), marks=pytest.mark.slow
        ),
    ],
)
def test_a_study_is_the_same_however_it_is_cut(key, estimator):
    whole = risk_study(key, RANDOM, {"other": failing, "a": estimator}, replicates=14)
    pieces = [
        risk_study(key, RANDOM, {"a": estimator}, replicates=part, batch_size=2)
        for part in (range(13, 0, -2), range(0, 14, 2))
    ]
    assert_same(Study.join(pieces), whole)
    assert len(set(whole.metrics["a"]["prediction_error"])) == 14


@pytest.mark.slow
def test_the_draws_of_a_replicate_are_independent():
    def first_noises(X, y, key, validation, scenario):
        noises = [(own - scenario.coef)[0] for own in (y, validation[1])]
        return Estimate(jnp.array([*noises, jax.random.normal(key)]))

    own = {str(j): lambda fit, _, j=j: fit.coef[j] for j in range(3)}
    own["test"] = lambda fit, scenario, test: (test[1] - scenario.coef)[0]
    own["key"] = lambda fit, _, key: jax.random.normal(key)
    study = risk_study(KEY, Scenario(None, [1.0, 2, 3]), {"a": first_noises}, metrics=own)
    assert_close(np.cov([study.metrics["a"][name] for name in own]), np.eye(5), 0.25)


def test_it_compiles_once_for_a_shape_and_anew_when_an_estimator_changes():
    def run(scenario, shrinkage):
        estimators = {"a": lambda X, y: Estimate(shrinkage * marginal(X, y).coef)}
        return risk_study(KEY, scenario, estimators, replicates=7, batch_size=2).metrics["a"]

    first, other = run(FIXED, 0.5), Scenario(2 * X, 3 * COEF, sigma=0.1)
    with compilations() as seen:
        assert np.all(run(other, 0.5)["estimation_error"] != first["estimation_error"])
    assert not seen
    assert_close(run(FIXED, 0.0)["estimation_error"], np.full(7, COEF @ COEF))


@pytest.mark.slow
def test_a_change_in_what_an_estimator_reads_is_seen():
    guess = np.zeros(12)
    estimators = {"a": lambda X, y: Estimate(guess.copy())}
    for value in (0.0, 1.0):
        guess[:] = value
        study = risk_study(KEY, FIXED, estimators, replicates=1)
        assert_close(study.metrics["a"]["estimation_error"], [np.sum((value - COEF) ** 2)])


@pytest.mark.slow
def test_a_finished_study_lets_go_of_its_scenario():
    scenario = Scenario(X, COEF)
    held = weakref.ref(scenario)
    risk_study(KEY, scenario, {"a": lambda X, y: Estimate(y[:12])}, replicates=1)
    del scenario
    gc.collect()
    assert held() is None


def test_failed_fits_are_counted_and_left_out(mixed):
    errors, failed = mixed.metrics["path"]["prediction_error"], mixed.status["path"] != 0
    half = failed[:, 1].sum()
    assert 0 < half < 40 and mixed.failed == {"z": 0, "path": half + 40}
    assert np.array_equal(np.isnan(errors), failed) and f"({half + 40} failed)" in repr(mixed)
    with pytest.warns(jsr.ConvergenceWarning, match=rf"'path': {half + 40} of 120 \(.* MAX_STEPS"):
        table = mixed.summary("prediction_error")
    assert table["estimator"] == ["z", "path", "path", "path"]
    assert table["failed"].tolist() == [0, 0, half, 40]
    columns = np.column_stack([mixed.metrics["z"]["prediction_error"], errors[:, :2]])
    assert_close(table["mean"][:3], np.nanmean(columns, axis=0))
    assert_close(table["se"][:3], stats.sem(columns, nan_policy="omit"))
    assert np.isnan(table["mean"][3])


@pytest.mark.slow
def test_failures_of_real_fits_and_of_ones_own():
    estimators = {
        "short": lambda X, y: jsr.fit(X, y, lam=0.01, solver="fista", max_steps=1, tol=1e-12),
        "nan": lambda X, y: Estimate(y[:12] * jnp.nan),
        "unknown": lambda X, y: Estimate(y[:12], status=256),
        "sound": marginal,
    }
    study = risk_study(KEY, FIXED, estimators, replicates=4)
    assert study.failed == {"short": 4, "nan": 4, "unknown": 4, "sound": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "loss", "coef"),
    [
        (simulate.Bernoulli(), jsr.Logistic(), [1.0, -1.0]),
        (simulate.Counts(), jsr.Poisson(), [0.5, -0.5]),
        (simulate.Categorical(), jsr.Multinomial(3), [[1.0, 0, 0], [0, 2, 1]]),
        (simulate.Survival(), jsr.Cox(), [1.0, -1.0]),
    ],
)
def test_a_glm_recovers_its_truth(response, loss, coef):
    scenario = Scenario(simulate.Independent(2000, 2), coef, intercept=0.5, response=response)
    estimators = {"glm": lambda X, y: jsr.fit(X, y, jsr.Ridge(), lam=1e-5, loss=loss)}
    assert risk_study(KEY, scenario, estimators, replicates=8).average("glm").mean < 0.04


def test_a_paired_comparison(mixed):
    with pytest.warns(jsr.ConvergenceWarning):
        table = mixed.compare("z", "path", "estimation_error")
    kept = mixed.status["path"][:, 1] == 0
    one = mixed.metrics["z"]["estimation_error"][kept]
    other = mixed.metrics["path"]["estimation_error"][kept, 1]
    row = {name: column[1] for name, column in table.items()}
    assert_close(row["difference"] / row["se"], stats.ttest_rel(one, other).statistic)
    slope = np.array([1, -one.mean() / other.mean()]) / other.mean()
    assert_close(row["ratio"], one.mean() / other.mean())
    assert_close(row["ratio_se"] ** 2, slope @ np.cov(one, other) @ slope / kept.sum())
    assert (row["lower"], row["replicates"]) == (np.mean(one < other), kept.sum())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_accept_the_tables(mixed, frame):
    table = frame(mixed.table())
    assert table.shape == (40 + 120, 11)
    place = 40 + 7 * 3 + 2
    found = [
        table[name][place] for name in ("estimator", "replicate", "lam_index", "lam", "status")
    ]
    assert found == ["path", 7, 2, LAMS[2], "MAX_STEPS"]
    with pytest.warns(jsr.ConvergenceWarning):
        assert frame(mixed.summary()).shape == (4 * 7, 7)


def test_pieces_of_different_studies_are_not_joined(mixed):
    def later(key, scenario):
        estimators = {"z": marginal, "path": failing}
        return risk_study(key, scenario, estimators, replicates=range(40, 80))

    fewer = dataclasses.replace(later(KEY, FIXED), status={"z": mixed.status["z"]})
    for message, piece in {
        "replicate 0 is in more than one": mixed,
        "their key": later(jax.random.key(4), FIXED),
        "their scenario": later(KEY, Scenario(X, COEF, sigma=1.6, intercept=1.0)),
        "their estimators": fewer,
    }.items():
        with pytest.raises(ValueError, match=message):
            Study.join([mixed, piece])
    with pytest.raises(ValueError, match="no metric 'risk', only"):
        mixed.summary("risk")


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        lambda k: Scenario(X, k * COEF),
        lambda k: Scenario(X, COEF, intercept=k),
        lambda k: Scenario(simulate.Autoregressive(40, 12, k / 2), COEF),
        lambda k: Scenario(simulate.SideBySide([simulate.Block(40, 12, 0.5, 3 + k)]), COEF),
        lambda k: Scenario(simulate.Independent(2, 5000), np.arange(5000) == 4 + k),
    ],
)
def test_join_sees_signs_blocks_and_every_coefficient(scenario):
    def piece(k, index):
        return risk_study(KEY, scenario(k), {"z": marginal}, range(index, index + 1))

    assert Study.join([piece(1, 0), piece(1, 1)]).replicates.tolist() == [0, 1]
    with pytest.raises(ValueError, match="their scenario"):
        Study.join([piece(1, 0), piece(-1, 1)])


@pytest.mark.slow
def test_the_last_replicate_can_be_drawn_again(x64_off):
    scenario, last = Scenario(None, COEF), 2**32 - 1
    study = risk_study(KEY, scenario, {"raw": lambda X, y: Estimate(y)}, range(last, last + 1))
    error = np.sum((scenario.draw(KEY, last)[1] - COEF) ** 2)
    np.testing.assert_allclose(study.values("raw", "estimation_error"), error, rtol=1e-5)


def test_a_study_is_refused_under_a_transformation():
    with pytest.raises(TypeError, match="outside jit and vmap"):
        jax.eval_shape(lambda key: risk_study(key, FIXED, {"z": marginal}), KEY)


def test_the_bar_can_be_hidden(mixed, capsys):
    for progress in (True, False):
        risk_study(KEY, FIXED, {"z": marginal, "path": failing}, replicates=40, progress=progress)
        assert ("/40" in capsys.readouterr().err) == progress


def returning(function):
    return {"estimators": {"a": function}}


REFUSED = {
    "key must be a JAX random key": {"key": 0},
    "key must be one key": {"key": np.zeros((3, 2), "uint32")},
    "scenario must be": {"scenario": (X, COEF)},
    "estimators must map names": {"estimators": marginal},
    "estimators is empty": {"estimators": {}},
    "must be a function": returning(jsr.Lasso()),
    "missing a required.*'lam'": returning(jsr.fit),
    r"'a'\] must return a Fit.*an array of shape \(12,\)": returning(lambda X, y: y @ X),
    "returned NoneType": returning(lambda X, y: None),
    r"'a.b'\] returned coef of shape \(40,\)": returning(lambda X, y: {"b": Estimate(y)}),
    r"coef of shape \(2, 2, 12\)": returning(lambda X, y: Estimate(X[:4].reshape(2, 2, 12))),
    "intercept must be one number": returning(lambda X, y: Estimate(X[0], y)),
    "status must be a jsr.Status": returning(lambda X, y: Estimate(X[0], status=y[0] > 0)),
    "needs concrete values": returning(lambda X, y: Estimate(np.linalg.lstsq(X, y)[0])),
    r"(?s)y must be \(40,\).*estimators\['a'\]": returning(lambda X, y: jsr.path(X, y[1:])),
    "for one fit must be one number": {"metrics": {"m": lambda fit, _: fit.coef}},
    r"must take \(fit, scenario\)": {"metrics": {"m": lambda fit: 0}},
    "built in": {"metrics": {"power": lambda fit, _: 0}},
    "must be at least 1": {"replicates": 0},
    "must be a whole number": {"replicates": 1e3},
    "which is empty": {"replicates": range(5, 5)},
    "indices from 0": {"replicates": range(-1, 5)},
    "batch_size must be at least 1": {"batch_size": 0},
    "mesh must be a Mesh": {"mesh": 2},
    "run ranges": {"replicates": 2**32, **returning(lambda X, y: Estimate(jnp.tile(X, (99, 1))))},
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_before_anything_is_compiled(message, mixed):
    arguments = {"key": KEY, "scenario": FIXED, "estimators": {"a": marginal}} | REFUSED[message]
    with compilations() as seen, pytest.raises((ValueError, TypeError, MemoryError), match=message):
        risk_study(**arguments)
    assert not seen
