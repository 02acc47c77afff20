"""The contract that every penalty keeps. A new penalty adds one line to ``TWINS``."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import jstructreg as jsr

P = 6
W = np.array([1.0, 0.0, 2.5, 0.3, 1.0, 4.0])

TWINS = {
    "lasso": (jsr.Lasso(), lambda b: cp.sum(cp.abs(b))),
    "weighted lasso": (jsr.Lasso(W), lambda b: cp.sum(W @ cp.abs(b))),
    "lasso with one weight": (jsr.Lasso(0.5), lambda b: 0.5 * cp.sum(cp.abs(b))),
    "ridge": (jsr.Ridge(), lambda b: cp.sum_squares(b) / 2),
    "weighted ridge": (jsr.Ridge(W.tolist()), lambda b: cp.sum(W @ b**2) / 2),
    "net": (jsr.ElasticNet(), lambda b: cp.sum(cp.abs(b) / 2 + b**2 / 4)),
    "weighted net": (jsr.ElasticNet(0.8, W), lambda b: cp.sum(W @ (0.8 * cp.abs(b) + 0.1 * b**2))),
    "net at ratio 1": (jsr.ElasticNet(1.0), lambda b: cp.sum(cp.abs(b))),
    "net at ratio 0": (jsr.ElasticNet(0.0), lambda b: cp.sum_squares(b) / 2),
}
"""Each penalty, with its value at lam = 1 as a cvxpy expression."""

each_penalty = pytest.mark.parametrize(("penalty", "twin"), TWINS.values(), ids=TWINS)
each_shape = pytest.mark.parametrize("shape", [(P,), (P, P)], ids=["vector", "matrix"])


def point_of(shape):
    return 2 * np.random.default_rng(0).normal(size=shape)


def minimiser(cost, shape):
    variable = cp.Variable(shape)
    problem = cp.Problem(cp.Minimize(cost(variable)))
    problem.solve(cp.CLARABEL, canon_backend="SCIPY", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    return variable.value


@each_penalty
@each_shape
def test_value(penalty, twin, shape):
    point = point_of(shape)
    assert_close(penalty.value(point), twin(cp.Constant(point)).value)
    assert_close(penalty.value(point, lam=0.3), 0.3 * twin(cp.Constant(point)).value)
    assert penalty.value(np.zeros(shape)) == 0


@each_penalty
@each_shape
def test_prox(penalty, twin, shape):
    point = point_of(shape)
    expected = minimiser(lambda b: cp.sum_squares(b - point) / (2 * 0.7) + 1.3 * twin(b), shape)
    for dtype in ("float32", "float64"):
        moved = penalty.prox(jnp.asarray(point, dtype), 0.7, lam=1.3)
        assert moved.dtype == dtype
        assert_close(moved, expected, 1e-6)
        np.testing.assert_array_equal(moved == 0, np.abs(expected) < 1e-7)
    np.testing.assert_array_equal(penalty.prox(point, 0.7, lam=0.0), point)


@each_penalty
def test_is_a_pytree_of_numbers(penalty, twin):
    point = point_of((P,))
    pair = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), penalty)
    moved = jax.jit(jax.vmap(lambda penalty, lam: penalty.prox(point, 0.7, lam)))(pair, W[2:4])
    assert_close(moved, [penalty.prox(point, 0.7, lam) for lam in W[2:4]])


@pytest.mark.parametrize("kind", [jsr.Lasso, jsr.Ridge, jsr.ElasticNet])
@pytest.mark.parametrize("lam", [0.0, 1.0])
def test_a_weight_of_zero_frees_and_of_infinity_excludes(kind, lam):
    penalty = kind(weights=[0, np.inf])
    assert penalty.prox(jnp.array([3.0, 3.0]), 1.0, lam).tolist() == [3, 0]
    assert penalty.value(jnp.array([3.0, 0.0]), lam) == 0
    assert penalty.value(jnp.array([3.0, 1.0]), lam) == np.inf


def test_squared_loss_sums_over_responses():
    assert jsr.Squared().value(jnp.array([1.0, 4.0]), jnp.array([0.0, 2.0])).tolist() == [0.5, 2]
    assert jsr.Squared().value(jnp.array([[1.0, 4.0]]), jnp.array([[0.0, 2.0]])).tolist() == [2.5]
