"""Outliers, leverage and near-separation: where a scale taken from the mean would mislead."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, may_fall_short, sampled
from sklearn.linear_model import LogisticRegression

import jstructreg as jsr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 5))
ETA = X @ [1, -1, 0.5, 0, 0]
Y = ETA + RNG.normal(size=200)
LABELS = 1.0 * (RNG.logistic(size=200) < ETA)
SURVIVAL = np.column_stack([np.exp(-Y), np.ones(200)])
COUNTS = 1.0 * RNG.poisson(np.exp(ETA / 2))

each_dtype = pytest.mark.parametrize(
    ("dtype",), sampled(["float32", "float64"], fast=[("float32",)])
)


def with_column(values):
    return np.column_stack([X[:, :-1], values])


def unpenalised(X, y, loss, dtype):
    with may_fall_short():
        return jsr.fit(X.astype(dtype), y.astype(dtype), loss=loss, lam=0)


@each_dtype
def test_leverage_is_not_taken_for_separation(dtype):
    moved = X.copy()
    moved[0, 0] = 1e3 * (2 * LABELS[0] - 1)
    skewed = with_column(np.exp(3 * X[:, -1]))
    for design, y in (moved, LABELS), (skewed, np.maximum(LABELS, skewed[:, -1] > 5)):
        fit = unpenalised(design, y, jsr.Logistic(), dtype)
        peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(design, y)
        assert fit.converged
        assert_close(fit.coef, peer.coef_[0], 1e-2)


@pytest.mark.parametrize(
    ("name", "dtype"),
    sampled(["logistic", "cox", "poisson"], ["float32", "float64"], fast=[("logistic", "float32")]),
)
def test_a_column_that_marks_a_few_extreme_rows_has_no_finite_fit(name, dtype):
    loss, y, order = {
        "logistic": (jsr.Logistic(), LABELS, LABELS),
        "cox": (jsr.Cox(), SURVIVAL, SURVIVAL[:, 0]),
        "poisson": (jsr.Poisson(), COUNTS, COUNTS),
    }[name]
    assert unpenalised(X, y, loss, dtype).converged
    for count in 1, 5:
        marked = with_column(np.isin(np.arange(200), np.argsort(order)[:count]))
        assert unpenalised(marked, y, loss, dtype).status == jsr.Status.UNBOUNDED


@each_dtype
def test_the_size_of_an_outlier_does_not_move_the_median_fit(dtype):
    def path(size):
        y = Y + size * (np.arange(200) == 3)
        return jsr.path(X.astype(dtype), y.astype(dtype), loss=jsr.Absolute(), n_lams=5)

    near = path(100)
    for size in 1e5, 1e9:
        far = path(size)
        assert_close(far.lam, near.lam, 1e-2)
        assert_close(far.coef, near.coef, 5e-2)


@pytest.mark.slow
def test_float32_sums_of_many_like_terms_keep_their_digits():
    rng = np.random.default_rng(0)
    rare, y = (rng.random((50_000, 20)) < 0.02).astype("float32"), rng.random(50_000) < 0.3
    fits = jsr.path(rare, y, loss=jsr.Logistic(), n_lams=30, max_steps=100)
    share = y.mean()
    assert_close(fits.objective[0], -share * np.log(share) - (1 - share) * np.log1p(-share), 1e-6)


@pytest.mark.slow
def test_a_start_that_overflows_is_passed_over():
    cold = jsr.fit(X, COUNTS, loss=jsr.Poisson(), lam=0.01)
    warm = jsr.fit(X, COUNTS, loss=jsr.Poisson(), lam=0.01, init=np.full(5, 300.0))
    assert_close(warm.coef, cold.coef, 1e-3)


@pytest.mark.slow
def test_cox_ranks_rows_whose_columns_are_far_from_zero(x64_off):
    near = jsr.fit(X, SURVIVAL, loss=jsr.Cox(), lam=0.05).predict(X)
    far = jsr.fit(X + 1.7e9, SURVIVAL, loss=jsr.Cox(), lam=0.05).predict(X + 1.7e9)
    assert_close(far - far.mean(), near - near.mean(), 1e-3)


def test_a_loss_or_a_penalty_of_the_wrong_shape_is_refused():
    class Mean(jsr.Loss):
        def value(self, y, eta):
            return jnp.mean((y - eta) ** 2)

    class Unsummed(jsr.Penalty):
        def value(self, coef, lam=1.0):
            return lam * coef**2

        def prox(self, point, step, lam=1.0):
            return point / (1 + 2 * step * lam)

    with pytest.raises(ValueError, match="one number a row"):
        jsr.fit(X, Y, loss=Mean(), lam=0.1)
    with pytest.raises(ValueError, match="value must be one number"):
        jsr.fit(X, Y, Unsummed(), lam=0.1)


@pytest.mark.slow
def test_a_penalty_with_slots_may_hold_another():
    @dataclasses.dataclass(slots=True)
    class Doubled(jsr.Penalty):
        inner: jsr.Penalty

        def value(self, coef, lam=1.0):
            return self.inner.value(coef, 2 * lam)

        def prox(self, point, step, lam=1.0):
            return self.inner.prox(point, step, 2 * lam)

    for weights in np.ones(5), np.arange(1.0, 6):
        own = jsr.fit(X, Y, Doubled(jsr.Lasso(weights)), lam=0.05, tol=1e-9)
        assert_close(own.coef, jsr.fit(X, Y, jsr.Lasso(weights), lam=0.1).coef, 1e-6)
