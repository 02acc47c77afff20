"""A penalty's prox as a gradient transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import TALL, assert_close, regression, sampled

import jstructreg as jsr
from jstructreg.optax import proximal

N, P = TALL
X, y = regression()
PENALTIES = {
    "lasso": jsr.Lasso(),
    "ridge": jsr.Ridge(),
    "net": jsr.ElasticNet(0.6, np.r_[0, np.inf, np.ones(P - 2)]),
    "group": jsr.GroupLasso(list("aabbccddeeff")),
    "sparse group": jsr.SparseGroupLasso(np.arange(P) // 3),
    "fused": jsr.FusedLasso(0.5),
    "slope": jsr.Slope(),
    "nuclear": jsr.NuclearNorm(),
    "mcp": jsr.MCP(30.0),
    "scad": jsr.SCAD(30.0),
}


def descend(optimiser, y):
    def loss(params):
        return jnp.sum((y - X @ params["coef"] - params["intercept"]) ** 2) / (2 * N)

    def step(_, carry):
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    params = {"coef": jnp.ones((P, *y.shape[1:])), "intercept": jnp.zeros(y.shape[1:])}
    return jax.lax.fori_loop(0, 20_000, step, (params, optimiser.init(params)))[0]


def one_step(optimiser, params, updates):
    return optax.apply_updates(params, optimiser.update(updates, optimiser.init(params), params)[0])


def soft(values, threshold):
    return np.sign(values) * np.maximum(np.abs(values) - threshold, 0)


@pytest.mark.parametrize(
    ("name", "momentum"), sampled(PENALTIES, [0], fast=[("lasso", 0)]) + [("lasso", 0.9)]
)
def test_proximal_gradient_reaches_the_fit(name, momentum):
    penalty, rate = PENALTIES[name], 0.03
    y = regression(responses=(3,) if name == "nuclear" else ())[1]
    step = proximal({"coef": penalty, "intercept": None}, rate / (1 - momentum), lam=0.2)
    params = descend(optax.chain(optax.sgd(rate, momentum), step), y)
    fit = jsr.fit(X, y, penalty, lam=0.2, tol=1e-10)
    assert_close(params["coef"], fit.coef, 1e-6)
    assert_close(params["intercept"], fit.intercept, 1e-5)
    np.testing.assert_array_equal(params["coef"] == 0, fit.coef == 0)


@pytest.mark.parametrize(
    ("dtype", "of_updates"),
    [("float32", "float32"), ("bfloat16", "bfloat16"), ("float32", "bfloat16")],
)
def test_zeros_are_exact(dtype, of_updates):
    params, updates = jnp.asarray(X, dtype), jnp.asarray(X[::-1] / 3, of_updates)
    step = proximal(jsr.Lasso(), np.float64(0.5), 2.0)
    moved = jax.jit(lambda *both: one_step(step, *both))(params, updates)
    expected = soft(np.asarray(params, float) + np.asarray(updates, float), 1)
    assert moved.dtype == dtype and 100 < np.sum(expected == 0) < 400
    assert not np.asarray(moved)[expected == 0].any()
    assert_close(moved, expected, 2 * float(jnp.finfo(dtype).eps))


def test_schedules_keep_time_with_the_optimiser():
    rate, lam = optax.linear_schedule(1.0, 0.0, 4), lambda count: 0.1 * (count + 1)
    optimiser = optax.chain(optax.sgd(rate), proximal(jsr.Lasso(), rate, lam))
    params = expected = y
    state, update = optimiser.init(params), jax.jit(optimiser.update)
    for count in range(3):
        updates, state = update(np.ones(N), state, params)
        params, step = optax.apply_updates(params, updates), 1 - count / 4
        expected = soft(expected - step, step * 0.1 * (count + 1))
    assert_close(params, expected, 1e-6)


def test_a_penalty_or_a_mask_for_each_leaf():
    kernel = X.reshape(N, 3, 4)
    params = {"conv": {"kernel": kernel, "bias": y}, "gain": jnp.array(3.0), "frozen": None}
    still = jax.tree.map(np.zeros_like, params)
    tree = {"conv": {"kernel": jsr.GroupLasso(), "bias": None}, "gain": jsr.Ridge(), "frozen": None}
    moved = jax.jit(lambda params: one_step(proximal(tree, 0.5, 8.0), params, still))(params)
    norms = np.linalg.norm(X, axis=1)[:, None, None]
    assert_close(moved["conv"]["kernel"], kernel / norms * soft(norms, 4))
    assert_close(moved["conv"]["bias"], y)
    assert_close(moved["gain"], 3 / 5)

    def matrices(params):
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    masked = proximal(jsr.Lasso(), 1.0, mask=matrices)
    moved = jax.jit(lambda params: one_step(masked, params, still))(params)
    assert_close(moved["conv"]["kernel"], soft(kernel, 1))
    assert_close(moved["conv"]["bias"], y)


def test_injected_hyperparameters():
    step = optax.inject_hyperparams(proximal)(jsr.Lasso(), 1.0, lam=0.0)
    state = step.init(y)
    state.hyperparams["lam"] = jnp.array(2.0)
    assert_close(y + jax.jit(step.update)(0 * y, state, y)[0], soft(y, 2))


def test_errors():
    with pytest.raises(TypeError, match="instance such as"):
        proximal(jsr.Lasso, 0.1)
    with pytest.raises(ValueError, match="lam is -1"):
        proximal(jsr.Lasso(), 0.1, -1)
    with pytest.raises(ValueError, match="learning_rate must be one number or a schedule"):
        proximal(jsr.Lasso(), [0.1, 0.2])
    with pytest.raises(ValueError, match="l1_ratio"):
        proximal(jsr.ElasticNet(2.0), 0.1)
    step = proximal(PENALTIES["group"], 0.1)
    with pytest.raises(ValueError, match="needs the parameters"):
        step.update(y, step.init(y))
    with pytest.raises(ValueError, match=r"params\['bias'\], of shape \(40,\).*one label a column"):
        one_step(step, {"bias": y}, {"bias": y})
