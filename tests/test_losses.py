"""The contract of a loss. A new one needs one line in LOSSES."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, sampled
from scipy import optimize, special

import jstructreg as jsr

N = 12
rng = np.random.default_rng(0)
REAL, MATRIX, COUNTS = rng.normal(size=N), rng.normal(size=(N, 3)), rng.poisson(1.5, N) * 1.0
LABELS, CLASSES = np.arange(N) % 2.0, np.arange(N) % 3.0
SURVIVAL = np.column_stack([np.arange(N) % 4, np.arange(N) % 5 > 0]) * 1.0
SHARE = rng.uniform(0.2, 2, N) * ~np.isin(np.arange(N), [1, 8])
SHARE, EVEN = SHARE / SHARE.sum(), np.full(N, 1 / N)


def by_rows(value):
    return lambda y, eta, share: np.sum(share @ value(y, eta))


def partial_likelihood(efron):
    def mean(y, eta, share):
        time, event, total = y[:, 0], (y[:, 1] > 0) & (share > 0), 0.0
        for moment in np.unique(time[event]):
            tied = event & (time == moment)
            for left_out in efron * np.arange(tied.sum()) / tied.sum():
                weight = share * np.count_nonzero(share) * (time >= moment) * (1 - left_out * tied)
                total += share[tied].mean() * special.logsumexp(eta, b=weight)
        return total - share[event] @ eta[event]

    return mean


def cross_entropy(y, eta):
    return -special.log_softmax(eta, axis=1)[np.arange(len(y)), y.astype(int)]


LOSSES = {
    "squared": (jsr.Squared(), REAL, by_rows(lambda y, e: (y - e) ** 2 / 2)),
    "squared matrix": (jsr.Squared(), MATRIX, by_rows(lambda y, e: (y - e) ** 2 / 2)),
    "absolute": (jsr.Absolute(), REAL, by_rows(lambda y, e: abs(y - e))),
    "quantile": (jsr.Quantile(0.3), REAL, by_rows(lambda y, e: (y - e) * (0.3 - (y < e)))),
    "huber": (jsr.Huber(0.8), MATRIX, by_rows(lambda y, e: special.huber(0.8, y - e))),
    "logistic": (jsr.Logistic(), LABELS, by_rows(lambda y, e: np.logaddexp(0, e) - y * e)),
    "hinge": (jsr.Hinge(), 2 * LABELS - 1, by_rows(lambda y, e: np.maximum(1 - y * e, 0))),
    "poisson": (jsr.Poisson(), COUNTS, by_rows(lambda y, e: special.kl_div(y, np.exp(e)))),
    "multinomial": (jsr.Multinomial(3), CLASSES, by_rows(cross_entropy)),
    "efron": (jsr.Cox(), SURVIVAL, partial_likelihood(efron=True)),
    "breslow": (jsr.Cox("breslow"), SURVIVAL, partial_likelihood(efron=False)),
}
every_loss = pytest.mark.parametrize(("loss", "y", "twin"), LOSSES.values(), ids=list(LOSSES))


def predictor(loss, y, seed):
    return np.random.default_rng(seed).normal(size=(N, *loss.responses(y.shape)))


@jax.jit
def evaluate(loss, y, share, eta, move):
    risk = loss.risk(y, share)
    curvature, residual = risk.curvature(eta), risk.residual(eta)
    return {
        "mean": risk.mean(eta),
        "residual": residual,
        "times": curvature.times(move),
        "diagonal": curvature.diagonal,
        "slack": risk.slack(eta, residual, risk.mean(eta)),
        "shrunken slack": risk.slack(eta, 0.6 * residual, risk.mean(eta)),
    }


def derivative(function, eta, move, step=1e-5):
    return (function(eta + step * move) - function(eta - step * move)) / (2 * step)


def gradient(function, eta):
    units = np.eye(eta.size).reshape(-1, *eta.shape)
    return np.reshape([derivative(function, eta, unit) for unit in units], eta.shape)


@every_loss
def test_value(loss, y, twin):
    eta = predictor(loss, y, 1)
    rows = jax.jit(type(loss).value)(loss, y, eta)
    assert rows.shape == (N,)
    assert_close(np.mean(rows), twin(y, eta, EVEN))
    for share in (EVEN, SHARE):
        assert_close(evaluate(loss, y, share, eta, eta)["mean"], twin(y, eta, share))


@every_loss
def test_residual_and_curvature_by_finite_differences(loss, y, twin):
    eta, move = predictor(loss, y, 1), predictor(loss, y, 2)
    found = evaluate(loss, y, SHARE, eta, move)
    assert_close(found["residual"], -gradient(lambda eta: twin(y, eta, SHARE), eta), 1e-7)
    change = derivative(lambda eta: evaluate(loss, y, SHARE, eta, move)["residual"], eta, move)
    assert_close(found["times"], -change, 1e-7)
    assert found["diagonal"].shape == (N,) and np.all(found["diagonal"] >= 0)


@every_loss
def test_conjugate_by_numerical_maximum(loss, y, twin):
    """The slack is Fenchel and Young's: 0 at the derivative, and a maximum elsewhere."""
    eta = predictor(loss, y, 1)
    found = evaluate(loss, y, SHARE, eta, eta)
    if found["slack"] is None:
        assert isinstance(loss, jsr.Cox)
        return
    assert abs(found["slack"]) < 1e-14
    dual = 0.6 * np.asarray(found["residual"])

    def tilted(point):
        return twin(y, point.reshape(eta.shape), SHARE) + dual.ravel() @ point

    least = optimize.minimize(tilted, eta.ravel(), method="Powell", tol=1e-9).fun
    assert_close(found["shrunken slack"], tilted(eta.ravel()) - least, 1e-6)


@every_loss
def test_rows_of_no_share_have_no_effect(loss, y, twin):
    eta, move, out = predictor(loss, y, 1), predictor(loss, y, 2), SHARE == 0
    expected = evaluate(loss, y, SHARE, eta, move)
    y = y.copy()
    y[out], eta[out], move[out] = 0, 1e30, -1e30
    jax.tree.map(assert_close, evaluate(loss, y, SHARE, eta, move), expected)
    assert not any(expected[name][out].any() for name in ("residual", "times", "diagonal"))


@pytest.mark.parametrize("name", sampled(LOSSES, fast=[("logistic",), ("efron",)]))
def test_float32_holds_a_wide_range_of_predictors(name):
    loss, y, twin = LOSSES[name]
    spread = 20 if isinstance(loss, jsr.Poisson) else 100
    given = y, SHARE, spread * predictor(loss, y, 1), predictor(loss, y, 2)
    given = [array.astype("float32") for array in given]
    found, exact = evaluate(loss, *given), evaluate(loss, *(x.astype(float) for x in given))
    assert_close(found["mean"], twin(y, given[2].astype(float), SHARE), 1e-5)
    for part in ("residual", "times", "diagonal"):
        assert found[part].dtype == "float32"
        np.testing.assert_allclose(found[part], exact[part], 1e-5, 1e-6, equal_nan=False)


@every_loss
def test_is_a_pytree_of_numbers(loss, y, twin):
    leaves, structure = jax.tree.flatten(loss)
    assert jax.tree.unflatten(structure, leaves) == loss
    assert all(isinstance(leaf, float) for leaf in leaves)


@pytest.mark.parametrize("name", [name for name, (loss, *_) in LOSSES.items() if not loss.smooth])
def test_smoothing_keeps_the_residual_that_it_is_centred_on(name):
    (loss, y, twin), width = LOSSES[name], 0.7
    risk, eta = loss.risk(jnp.asarray(y), jnp.asarray(SHARE)), predictor(loss, y, 1)
    settled = risk.smoothed(risk.residual(eta), width)
    assert_close(settled.residual(eta), risk.residual(eta))
    assert_close(settled.mean(eta), twin(y, eta, SHARE))
    unsettled = risk.smoothed(-0.2 * risk.residual(-eta) ** 2, width)
    assert_close(unsettled.residual(eta), -gradient(jax.jit(unsettled.mean), eta), 1e-7)
