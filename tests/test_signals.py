"""X=None: the identity design, on which a fit with the squared loss is one prox."""

import jax
import numpy as np
import pytest
from helpers import assert_close, sampled
from oracle import LOSSES, PENALTIES, Oracle, entries

import jstructreg as jsr

N = 48


def signal(loss="squared", seed=0):
    rng, steps = np.random.default_rng(seed), np.repeat([0, 2, 0, -1], N // 4)
    if loss in ("logistic", "hinge"):
        return 1.0 * (steps + rng.logistic(size=N) > 0)
    if loss == "poisson":
        return 1.0 * rng.poisson(np.exp(steps + 0.5))
    if loss == "squared matrix":
        return np.outer(steps, [1, -1, 0.5]) + rng.normal(size=(N, 3)) / 2
    return steps + rng.normal(size=N) / 2


@pytest.mark.parametrize(
    ("loss", "penalty", "dtype"),
    sampled(
        [
            ("squared", "variation", "float64"),
            ("squared", "fused", "float32"),
            ("squared", "lasso", "float32"),
            ("squared", "slope", "float64"),
            ("squared", "sparse group", "float64"),
            ("squared", "mcp", "float64"),
            ("squared matrix", "nuclear", "float64"),
            ("absolute", "variation", "float64"),
            ("poisson", "variation", "float32"),
            ("logistic", "fused", "float64"),
        ],
        fast=[("squared", "variation", "float64")],
    ),
)
def test_against_cvxpy(loss, penalty, dtype):
    oracle = Oracle(None, signal(loss).astype(dtype), PENALTIES[penalty](N), loss=LOSSES[loss])
    fits = oracle.path(n_lams=5, lam_min_ratio=0.02)
    assert fits.coef.dtype == dtype
    oracle.check(fits)
    assert fits.df.tolist() == [oracle.df(fit.coef) for fit in entries(fits)]
    assert oracle.size(fits.coef[0]) == 0 < oracle.size(fits.coef[-1])
    if "squared" in loss and oracle.is_convex:
        last = entries(fits)[-1]
        exact = oracle.penalty.prox(oracle.y, N, last.lam)
        assert_close(last.coef, exact, 100 * np.finfo(dtype).eps)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "quantile"])
def test_weights_bridge_missing_values(loss):
    y, rng = signal(), np.random.default_rng(1)
    weight = rng.uniform(0.2, 3, N)
    y[[0, 20, 21]], weight[[0, 20, 21]] = np.nan, 0
    options = {"loss": LOSSES[loss], "sample_weight": weight, "offset": rng.normal(size=N) / 3}
    oracle = Oracle(None, y, jsr.FusedLasso(), **options)
    oracle.check(oracle.path(n_lams=5, lam_min_ratio=0.02))


@pytest.mark.slow
def test_a_batch_flags_a_nan_alone():
    Y = np.stack([signal(seed=seed) for seed in range(4)])
    Y[2, 5] = np.nan
    fits = jax.jit(jax.vmap(lambda y: jsr.fit(None, y, jsr.FusedLasso(), lam=0.02)))(Y)
    assert fits.status[2] == jsr.Status.BAD_INPUT and np.isnan(fits.coef[2]).all()
    for k in (0, 1, 3):
        Oracle(None, Y[k], jsr.FusedLasso()).check(fits[k])


@pytest.mark.slow
def test_a_refit_takes_the_mean_of_each_segment():
    fit = jsr.fit(None, y := signal(), jsr.FusedLasso(), lam=0.03)
    segments = np.cumsum(np.diff(fit.coef, prepend=np.inf) != 0) - 1
    means = np.bincount(segments, y) / np.bincount(segments)
    assert_close(jsr.refit(None, y, fit).coef, means[segments])


@pytest.mark.slow
def test_a_ball_of_total_variation():
    oracle = Oracle(None, signal(), jsr.FusedLasso())
    fit = jsr.fit_constrained(*oracle.arguments, radius=4.0)
    assert_close(fit.coef, oracle.solve_in_ball(4.0)[0][:, 0], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_million_points(dtype):
    """The running sum of the residuals stays within the threshold, and meets it at each jump."""
    rng, n, threshold = np.random.default_rng(0), 10**6, 50.0
    y = (np.repeat(rng.normal(size=100), n // 100) + rng.normal(size=n)).astype(dtype)
    fit = jsr.fit(None, y, jsr.FusedLasso(), lam=threshold / n)
    coef = np.asarray(fit.coef, float)
    sums, jumps = np.cumsum(coef - y)[:-1] / threshold, np.sign(np.diff(coef))
    assert fit.converged and fit.df == 1 + np.count_nonzero(jumps)
    assert np.abs(sums).max() < 1.001
    assert_close(sums[jumps != 0], jumps[jumps != 0], 1e-3)
