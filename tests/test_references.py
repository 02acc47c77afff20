"""The losses and structured penalties against other packages, and against published facts."""

import jax
import numpy as np
import pytest
from helpers import assert_close, sampled
from oracle import TALL, sample
from scipy import special
from sklearn import linear_model, svm
from statsmodels.duration.hazard_regression import PHReg

import jstructreg as jsr

N, P = TALL


@pytest.mark.parametrize("ties", sampled(["efron", "breslow"], fast=[("efron",)]))
def test_cox_agrees_with_statsmodels_on_tied_times(ties):
    X, y = sample("cox")
    assert len(np.unique(y[y[:, 1] > 0, 0])) < y[:, 1].sum() / 2
    peer = PHReg(y[:, 0], X, status=y[:, 1], ties=ties)
    free, shrunk = jsr.path(X, y, jsr.Ridge(), loss=jsr.Cox(ties), lams=[0, 0.1], tol=1e-10)
    assert_close(free.coef, peer.fit().params, 1e-6)
    assert_close(free.objective, -peer.loglike(np.asarray(free.coef)) / N)
    assert_close(peer.score(np.asarray(shrunk.coef)) / N, 0.1 * shrunk.coef, 1e-6)
    assert_close(free.predict(X, kind="response"), np.exp(X @ free.coef))


def test_hinge_with_ridge_is_the_support_vector_machine():
    """The textbook's sum of hinges + L |b|^2 is lam = 2 L / n, and that is 1 / (n C)."""
    X, y = sample("hinge")
    textbook = np.array([5.0, 0.5])
    fits = jsr.path(X, y, jsr.Ridge(), loss=jsr.Hinge(), lams=2 * textbook / N, tol=1e-9)
    for fit, level in zip(fits, textbook, strict=True):
        peer = svm.SVC(kernel="linear", C=1 / (2 * level), tol=1e-9).fit(X, y)
        assert_close(fit.coef, peer.coef_[0], 1e-3)
        hinges = np.maximum(1 - (2 * y - 1) * fit.predict(X), 0)
        assert_close(N * fit.objective, hinges.sum() + level * fit.coef @ fit.coef)
        np.testing.assert_array_equal(fit.predict(X, kind="response"), peer.predict(X))


@pytest.mark.slow
def test_multinomial_probabilities_agree_with_scikit_learn():
    X, y = sample("multinomial")
    fit = jsr.fit(X, y, jsr.Ridge(), loss=jsr.Multinomial(3), lam=0.1, tol=1e-12)
    peer = linear_model.LogisticRegression(C=1 / (N * 0.1), tol=1e-12, max_iter=1000).fit(X, y)
    assert_close(fit.coef, peer.coef_.T, 1e-5)
    assert_close(fit.intercept, peer.intercept_, 1e-5)
    assert_close(fit.predict(X, kind="response"), peer.predict_proba(X), 1e-5)


@pytest.mark.slow
def test_slope_on_the_identity():
    fit = jsr.fit(np.eye(4), [8.0, 6, 4, 2], jsr.Slope([4, 3, 2, 1]), lam=0.25, intercept=False)
    assert_close(fit.coef, [4, 3, 2, 1], 1e-6)


@pytest.mark.slow
def test_slope_holds_its_false_discovery_rate_on_an_orthogonal_design():
    """At lam = sigma / sqrt(n) the rate is at most q times the share of nulls (Bogdan et al.)."""
    n, p, signals, q, sigma, replicates = 80, 50, 10, 0.2, 1.5, 2000
    rng = np.random.default_rng(0)
    X = np.sqrt(n) * np.linalg.qr(rng.normal(size=(n, p)))[0]
    coef = 5 * sigma / np.sqrt(n) * (np.arange(p) < signals)
    Y = X @ coef + sigma * rng.normal(size=(replicates, n))
    lam = sigma / np.sqrt(n)
    fits = jax.vmap(lambda y: jsr.fit(X, y, jsr.Slope(q=q), lam=lam, intercept=False))(Y)
    assert fits.converged.all()

    selected = np.asarray(fits.coef) != 0
    false = selected[:, signals:].sum(1) / np.maximum(selected.sum(1), 1)
    bound, error = q * (1 - signals / p), false.std() / np.sqrt(replicates)
    assert 0.9 * bound < false.mean() < bound + 3 * error

    # It selects no fewer than the step-down procedure, and no more than Benjamini and Hochberg's.
    scores = -np.sort(-np.abs(Y @ X), axis=1) / (sigma * np.sqrt(n))
    passes = scores > special.ndtri(1 - q * np.arange(1, p + 1) / (2 * p))
    down, up = np.cumprod(passes, axis=1).sum(1), np.max(passes * np.arange(1, p + 1), axis=1)
    assert np.all((down <= selected.sum(1)) & (selected.sum(1) <= up))
