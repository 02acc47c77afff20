"""The builders of scenarios against their formulas."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import sparse, special, stats
from scipy.linalg import block_diag, toeplitz

from jstructreg import simulate
from jstructreg.simulate import Scenario

KEY, N = jax.random.key(0), 20_000
RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(9, 6)) * np.arange(1, 7) + np.arange(6)
SINGULAR = ROWS[:4].T @ ROWS[:4] / 20
slow = pytest.mark.slow


def ar(p, rho):
    return toeplitz(rho ** np.arange(p))


def equal(p, rho):
    return rho + (1 - rho) * np.eye(p)


def power_moments(degree):
    """The mean and the covariance of z**j, for z uniform on [-1, 1]."""
    j = np.arange(1, degree + 1)
    mean, total = (j % 2 == 0) / (j + 1), j + j[:, None]
    return mean, (total % 2 == 0) / (total + 1) - np.outer(mean, mean)


DESIGNS = {
    "independent": (simulate.Independent(N, 6), 0, np.eye(6)),
    "ar": (simulate.Autoregressive(N, 6, -0.7), 0, ar(6, -0.7)),
    "long ar": (simulate.Autoregressive(N, 150, 0.97), 0, ar(150, 0.97)),
    "ar of 0": (simulate.Autoregressive(N, 6, 0), 0, np.eye(6)),
    "equicorrelated": (simulate.Equicorrelated(N, 6, -0.2), 0, equal(6, -0.2)),
    "block": (simulate.Block(N, 6, 0.6, size=3), 0, block_diag(*[equal(3, 0.6)] * 2)),
    "covariance": (simulate.Covariance(N, SINGULAR, ROWS[0]), ROWS[0], SINGULAR),
    "resampled": (simulate.Resampled(ROWS, N), ROWS.mean(0), np.cov(ROWS.T, ddof=0)),
    "cosine": (simulate.Cosine(N, 6), 0, np.eye(6) / 2),
    "powers": (simulate.Polynomial(N, 6), *power_moments(6)),
    "legendre": (simulate.Polynomial(N, 6, orthonormal=True), 0, np.eye(6)),
    "side by side": (
        simulate.SideBySide([simulate.Polynomial(N, 2), simulate.Autoregressive(N, 4, 0.5)]),
        np.append(power_moments(2)[0], np.zeros(4)),
        block_diag(power_moments(2)[1], ar(4, 0.5)),
    ),
}
FAST = "long ar", "covariance"


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in FAST else slow) for n in DESIGNS]
)
def test_a_design_has_its_moments(name):
    design, mean, covariance = DESIGNS[name]
    p = len(covariance)
    mean, spread = mean + np.zeros(p), np.sqrt(np.diag(covariance))
    truth, coef = np.random.default_rng(1).normal(size=(2, p))
    scenario = Scenario(design, truth, snr=2, intercept=1.0)
    X = np.asarray(jax.jit(Scenario.draw)(scenario, KEY)[0])
    assert X.shape == (N, p)
    assert np.all(abs(X.mean(0) - mean) < 5 * spread / np.sqrt(N))
    assert np.all(abs(np.cov(X.T) - covariance) < 10 * np.outer(spread, spread) / np.sqrt(N))

    error = coef - truth
    expected = error @ covariance @ error + (mean @ error + 0.3 - 1) ** 2
    assert_close(jax.jit(Scenario.prediction_error)(scenario, coef, 0.3), expected)
    assert_close(scenario.sigma**2, truth @ covariance @ truth / 2)


@pytest.mark.parametrize("rows", [pytest.param(4, marks=slow), 9])
def test_a_fixed_design_is_its_own_population(rows):
    X, truth, coef = ROWS[:rows], np.eye(6)[:, :2], RNG.normal(size=(6, 2))
    scenario = Scenario(pd.DataFrame(X), truth.astype(int).tolist(), snr=4, intercept=[1, 2])
    expected = np.sum((X @ (coef - truth) - [1, 2]) ** 2) / rows
    assert_close(jax.jit(Scenario.prediction_error)(scenario, coef), expected)
    assert_close(scenario.sigma**2, np.var(X @ truth, axis=0).mean() / 4)
    assert_close(scenario.X, X, 0)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array])
def test_a_sparse_design_is_made_dense_if_it_fits(kind):
    np.testing.assert_array_equal(Scenario(kind(ROWS), ONES).X, ROWS)
    with pytest.raises(MemoryError, match="make a sparse X dense"):
        Scenario(kind((10**6, 10**7)), np.ones(10**7, bool))


def test_replicates_share_a_fixed_design():
    draws = jax.vmap(Scenario(ROWS, np.ones(6)).draw, (None, 0), (None, 0))
    X, Y = jax.eval_shape(draws, KEY, np.arange(5))
    assert (X.shape, Y.shape) == ((9, 6), (5, 9))


def test_bases_at_given_points():
    z = np.linspace(-1, 1, 7)
    assert_close(simulate.Cosine(1, 3).at(z), np.cos(np.pi * np.outer(z, [1, 2, 3])))
    legendre = [np.sqrt(2 * j + 1) * special.eval_legendre(j, z) for j in range(1, 6)]
    assert_close(simulate.Polynomial(1, 5, orthonormal=True).at(z), np.transpose(legendre))


def drawn(response, eta, **options):
    """N values of y at one linear predictor."""
    coef = np.zeros((N, *np.shape(eta))) + eta
    return np.asarray(Scenario(None, coef, response=response, **options).draw(KEY)[1])


@pytest.mark.parametrize(
    ("noise", "cdf", "variance"),
    [
        (simulate.Gaussian(), stats.norm.cdf, 1),
        pytest.param(simulate.StudentT(3), stats.t(3).cdf, stats.t(3).var(), marks=slow),
        pytest.param(simulate.Laplace(), stats.laplace.cdf, stats.laplace.var(), marks=slow),
        pytest.param(
            simulate.Contaminated(0.2, 3),
            lambda x: stats.norm.cdf([x, x / 3]).T @ [0.8, 0.2],
            2.6,
            marks=slow,
        ),
    ],
)
def test_a_noise_has_its_law(noise, cdf, variance):
    assert stats.kstest((drawn(noise, 1.0, sigma=2, intercept=3) - 4) / 2, cdf).pvalue > 1e-3
    signal = np.arange(N) % 2 * 2.0
    assert_close(Scenario(None, signal, snr=5, response=noise).sigma ** 2 * variance, 1 / 5)


def assert_frequencies(y, probabilities):
    found = np.bincount(y.astype(int), minlength=len(probabilities))[: len(probabilities)] / N
    assert np.all(abs(found - probabilities) < 4 * np.sqrt(probabilities / N))


def test_binary_responses():
    assert_frequencies(drawn(simulate.Bernoulli(), 0.8), special.softmax([0, 0.8]))


@slow
def test_counts_and_classes():
    assert_frequencies(drawn(simulate.Counts(), np.log(3)), stats.poisson.pmf(range(8), 3))
    assert np.isnan(drawn(simulate.Counts(), 30.0)).all()
    assert_frequencies(drawn(simulate.Categorical(), [0, 1, -1]), special.softmax([0, 1, -1]))


@slow
@pytest.mark.parametrize("censored", [0, 0.25])
def test_survival_times(censored):
    time, event = drawn(simulate.Survival(censored), np.log(2)).T
    rate = 2 + censored / (1 - censored)
    assert stats.kstest(time * rate, "expon").pvalue > 1e-3
    assert_frequencies(event, np.array([1 - 2 / rate + 1e-12, 2 / rate]))


def test_errors_leave_out_what_no_fit_can_identify():
    error = jax.jit(Scenario.prediction_error)
    cox = Scenario(ROWS, np.ones(6), intercept=5, response=simulate.Survival())
    assert_close(error(cox, np.zeros(6)), np.var(ROWS.sum(axis=1)))
    classes = Scenario(ROWS, np.eye(6)[:, :2], response=simulate.Categorical())
    assert error(classes, np.eye(6)[:, :2] + ROWS[0][:, None], np.ones(2)) < 1e-25


@slow
def test_both_float_types_get_the_same_draws():
    design = simulate.Independent(5, 3)
    wide, narrow = (Scenario(design, np.ones(3, t)).draw(KEY, 7) for t in ("float64", "float32"))
    for one, other in zip(wide, narrow, strict=True):
        assert (one.dtype, other.dtype) == ("float64", "float32")
        assert_close(one, other, 1e-6)


def test_random_coefficients():
    sparse = simulate.sparse_coef(100, 20, size=np.arange(1, 21), key=KEY)
    assert sorted(abs(sparse[sparse != 0])) == list(range(1, 21))
    assert sparse[20:].any() and sparse.min() < 0 < sparse.max()
    assert np.array_equal(sparse, simulate.sparse_coef(100, 20, np.arange(1, 21), key=KEY))
    grouped = simulate.grouped_coef(np.arange(40) % 10, 3, size=2, key=KEY).reshape(4, 10)
    assert np.all(grouped == grouped[0]) and abs(grouped[0]).sum() == 6
    for p in (4, 50):
        runs = simulate.piecewise_coef(p, [3, 0, 1, 0], key=KEY)
        assert runs[np.diff(runs, prepend=-1) != 0].tolist() == [3, 0, 1, 0]


ONES, NARROW = np.ones(6), np.ones(6, "float32")
REFUSED = {
    "coef has 5 rows, but X has 6 columns": lambda: Scenario(ROWS, ONES[:5]),
    r"X must be \(rows, columns\)": lambda: Scenario(ONES, ONES),
    r"X\[0, 0\] \(column 'a'\) is nan": lambda: Scenario(pd.DataFrame({"a": [np.nan]}), [1]),
    r"coef\[0\] is inf": lambda: Scenario(ROWS, ONES * np.inf),
    "sigma must be at least 0": lambda: Scenario(ROWS, ONES, -1),
    "sigma must be one number": lambda: Scenario(ROWS, ONES, [1, 2]),
    "give only one": lambda: Scenario(ROWS, ONES, 1, snr=1),
    "snr must be finite and above 0": lambda: Scenario(ROWS, ONES, snr=0),
    "does not vary": lambda: Scenario(ROWS, 0 * ONES, snr=1),
    "has no variance": lambda: Scenario(ROWS, ONES, snr=1, response=simulate.StudentT(2)),
    "has no noise": lambda: Scenario(ROWS, ONES, 1, response=simulate.Bernoulli()),
    "response must be an instance": lambda: Scenario(ROWS, ONES, response=simulate.Bernoulli),
    "Categorical needs coef": lambda: Scenario(ROWS, ONES, response=simulate.Categorical()),
    "whose variation float32 loses": lambda: Scenario(
        simulate.Covariance(9, np.eye(6), mean=1.7e9), NARROW
    ),
    "float32 loses a noise of 1": lambda: Scenario(None, NARROW, intercept=1e7),
    "must be concrete": lambda: jax.jit(lambda sigma: Scenario(ROWS, ONES, sigma))(1.0),
    "replicate must be a whole number": lambda: Scenario(ROWS, ONES).draw(KEY, 1.5),
    "replicate must be from 0": lambda: Scenario(ROWS, ONES).draw(KEY, -1),
    "n must be at least 1": lambda: simulate.Independent(0, 3),
    r"rho must be in \[-1, 1\]": lambda: simulate.Autoregressive(5, 3, 1.5),
    r"rho must be in \[-0.5, 1\]": lambda: simulate.Equicorrelated(5, 3, -0.6),
    "must divide": lambda: simulate.Block(5, 7, 0.5, size=2),
    "semi-definite": lambda: simulate.Covariance(5, equal(3, -0.6)),
    "symmetric": lambda: simulate.Covariance(5, np.tri(3)),
    "same n": lambda: simulate.SideBySide([simulate.Cosine(5, 2), simulate.Cosine(6, 2)]),
    "more than the 3 columns": lambda: simulate.sparse_coef(3, 4),
    "key must be a JAX random key": lambda: simulate.sparse_coef(3, 1, key=0),
    "levels must be a list": lambda: simulate.piecewise_coef(2, [1, 2, 3]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message]()
