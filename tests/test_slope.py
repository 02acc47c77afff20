"""SLOPE as a penalty, against plain NumPy and a conic solver."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from scipy.stats import norm

from jstructreg.backend import device
from jstructreg.backend.kernel import fused
from jstructreg.backend.rules import all_hold, enforce
from jstructreg.penalties.slope import Slope


@jax.jit
def everything(penalty, point, direction):
    coef = penalty.prox(point, 0.5, 2.0)
    subspace = penalty.subspace(coef)
    blurred = coef * (1 + jnp.finfo(coef.dtype).eps * jnp.sign(direction))
    return {
        "coef": coef,
        "value": penalty.value(point),
        "levels": penalty.entry_levels(point),
        "dimension": subspace.dimension(),
        "projected": subspace.project(direction),
        "snapped": penalty.subspace(blurred).snap(blurred),
    }


def cases(p, dtype="float64"):
    """Weights and a point: spread out, tied, mostly zero, and with weights that end in zeros."""
    rng = np.random.default_rng(p)
    falling, point = np.sort(rng.uniform(0.1, 3, p))[::-1], 2 * rng.normal(size=p)
    for weights in (falling, np.ceil(falling), falling * (np.arange(p) <= p // 2)):
        for values in (point, np.round(point), point * (rng.random(p) < 0.2), 5 * point, 0 * point):
            yield weights.astype(dtype), values.astype(dtype)


def check(weights, point):
    direction = np.random.default_rng(0).normal(size=len(point)).astype(point.dtype)
    found = jax.tree.map(np.asarray, everything(Slope(weights), point, direction))
    coef, eps = found["coef"], np.finfo(point.dtype).eps
    assert coef.dtype == found["levels"].dtype == found["projected"].dtype == point.dtype
    weights, point = weights.astype(float), point.astype(float)
    order = np.argsort(-np.abs(point))
    sizes, close = np.abs(point)[order], np.testing.assert_allclose

    shrunk = np.maximum(isotonic_regression(sizes - weights, increasing=False).x, 0)
    close(coef[order], np.sign(point[order]) * shrunk, rtol=0, atol=20 * eps * sizes[0])
    close(found["value"], weights @ sizes, rtol=50 * eps)
    close(found["levels"].max(), np.max(sizes.cumsum() / weights.cumsum()), rtol=50 * eps)

    clusters = np.unique(np.abs(coef[coef != 0]))
    if np.all(np.diff(clusters) > 16 * eps * clusters[1:]):
        basis = np.sign(coef) * (np.abs(coef) == clusters[:, None])
        assert found["dimension"] == len(clusters)
        assert len(np.unique(np.abs(found["snapped"][coef != 0]))) == len(clusters)
        means = basis @ direction.astype(float) / np.abs(basis).sum(1)
        close(found["projected"], means @ basis, rtol=0, atol=10 * eps)
    close(found["snapped"], coef, rtol=20 * eps)


@pytest.mark.parametrize("p", [1, 2, 701])
def test_against_numpy(p):
    for weights, point in cases(p):
        check(weights, point)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_float32_at_any_scale(scale):
    for weights, point in cases(200, "float32"):
        check(scale * weights, scale * point)


def test_a_large_cluster_in_float32():
    rng = np.random.default_rng(0)
    weights = np.linspace(3, 1, 200_000, dtype="float32")
    point = rng.uniform(5, 5.01, len(weights)).astype("float32")
    expected = point.mean(dtype=float) - weights.mean(dtype=float)
    np.testing.assert_allclose(jax.jit(Slope.prox)(Slope(weights), point, 1.0), expected, rtol=3e-7)


def test_the_forms_for_accelerators(monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    jax.clear_caches()
    for weights, point in cases(7):
        check(weights, point)
    jax.clear_caches()


def test_prox_against_a_conic_solver():
    weights, point = next(cases(12))
    coef = cp.Variable(12)
    cost = cp.sum_squares(coef - point) / 2 + cp.dotsort(cp.abs(coef), weights)
    cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL)
    np.testing.assert_allclose(Slope(weights).prox(point, 1.0), coef.value, atol=1e-4)


def test_entry_levels_say_when_each_coefficient_moves():
    for weights, point in cases(701):
        levels = np.asarray(everything(Slope(weights), point, point)["levels"])
        assert np.all(np.diff(levels[np.argsort(np.abs(point))]) >= -1e-12)
        for lam in np.array([0.5137, 0.8137, 0.9991, 1.0001]) * levels.max():
            coef = everything(Slope(lam * weights), point, point)["coef"]
            np.testing.assert_array_equal(coef != 0, levels > lam)


def test_default_weights_count_only_penalised_columns():
    left_out = np.arange(9) % 3 == 0
    weights = jax.jit(lambda mask: Slope(q=0.2).on(9, mask, "float64").weights)(left_out)
    np.testing.assert_allclose(weights[:6], norm.isf(0.2 * np.arange(1, 7) / 12))
    assert np.all(np.diff(weights) <= 0)
    assert np.all(np.isfinite(Slope(q=1).on(9, np.ones(9, bool), "float64").weights))


def test_restriction_takes_the_first_weights():
    penalty = Slope([4, 3, 2]).on(3, None, "float64")
    assert penalty.restrict(np.array([2, 0])).weights.tolist() == [4, 3]
    assert penalty.restrict(np.array([2, 0, 1, 1])).weights.tolist() == [4, 3, 2, 2]


def test_gradients_of_the_value():
    penalty, coef = Slope([3, 2, 1]), np.array([[0.0], [-1.0], [2.0]])
    by_penalty, by_coef = jax.jit(jax.grad(Slope.value, (0, 1)))(penalty, coef)
    assert by_coef.tolist() == [[0], [-2], [3]]
    assert by_penalty.weights.tolist() == [2, 1, 0]


def test_a_batch_inside_a_kernel_keeps_nan_to_itself():
    weights, point = next(cases(701))
    points = np.array([point, np.where(point > 2, np.nan, point), np.where(point > 2, np.inf, 0)])
    found = fused(jax.vmap(lambda x: everything(Slope(weights), x, x)))(points)
    for name, alone in everything(Slope(weights), point, point).items():
        np.testing.assert_allclose(found[name][0], alone, rtol=1e-13)
    assert all(np.isnan(found[name][1]).any() for name in ("coef", "value", "levels"))


def test_zero_weights_leave_the_columns_unpenalised():
    @jax.jit
    def inside():
        assert Slope([0, 0]).column_weights() == 0
        assert Slope([1, 0]).column_weights() == Slope().column_weights() == 1

    inside()


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (Slope([2, 1, 3]), r"weights\[2\] is 3.0.*not rise"),
        (Slope([1, 0, -1]), "at least 0"),
        (Slope([np.inf, 1, 1]), "finite"),
        (Slope(q=0), "above 0"),
        (Slope(q=1.5), "at most 1"),
    ],
)
def test_bad_values(penalty, message):
    with pytest.raises(ValueError, match=message):
        enforce(penalty.rules())
    assert not jax.jit(lambda traced: all_hold(traced.rules()))(penalty)


def test_bad_shapes():
    with pytest.raises(ValueError, match="must be a vector"):
        Slope().check((3, 2))
    with pytest.raises(ValueError, match=r"must be \(3,\)"):
        Slope([2, 1]).check((3,))
