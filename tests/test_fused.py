"""The fused Lasso as a penalty, against its optimality conditions and a conic solver."""

import itertools
import re

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jstructreg.backend import device, kernel
from jstructreg.backend.rules import enforce
from jstructreg.penalties import total_variation
from jstructreg.penalties.fused_lasso import FusedLasso
from jstructreg.penalties.slope import Slope

close = np.testing.assert_allclose


@jax.jit
def everything(penalty, point, lam=1.0, left_out=None):
    penalty = penalty.on(len(point), left_out, point.dtype)
    coef = penalty.prox(point, 0.5, 2 * lam)
    subspace = penalty.subspace(coef)
    blurred = coef * (1 + jnp.finfo(coef.dtype).eps * jnp.sign(point - coef))
    return {
        "coef": coef,
        "value": penalty.value(coef),
        "levels": penalty.entry_levels(point),
        "dimension": subspace.dimension(),
        "projected": subspace.project(point),
        "snapped": penalty.subspace(blurred).snap(blurred),
        "flat": penalty.subspace(0 * coef).dimension(),
    }


def cases(p, dtype="float64"):
    """Weights and a point, with cuts, forced ties, equal values and a smooth stretch."""
    rng = np.random.default_rng(p)
    uneven, point = rng.uniform(0.1, 3, p - 1), 2 * rng.normal(size=p)
    extreme = rng.choice([0, 0.3, 1.1, np.inf], p - 1)
    for weights in (np.ones(p - 1), uneven, extreme, 1e12 * uneven):
        for values in (point, np.round(point), np.linspace(-1, 2, p) ** 2, 0 * point):
            yield weights.astype(dtype), values.astype(dtype)


def dual_norm(pull, l1, edges):
    """Over every interval."""
    if l1 == 0:
        pieces = np.split(pull, np.flatnonzero(edges == 0) + 1)
        pull = np.concatenate([piece - piece.mean() for piece in pieces])
    ends = np.pad(edges, 1)
    return max(
        abs(pull[i:j].sum()) / (l1 * (j - i) + ends[i] + ends[j] or np.inf)
        for i, j in itertools.combinations(range(len(ends)), 2)
    )


def assert_fuses(coef, point, radii, tolerance):
    """Segments' values follow from their jumps' signs, and no inner tension passes its radius."""
    coef, point, jumps = coef.astype(float), point.astype(float), np.diff(coef)
    ends = np.flatnonzero((jumps != 0) | (radii == 0))
    starts, tensions = np.append(0, ends + 1), np.pad(radii[ends] * np.sign(jumps[ends]), 1)
    lengths = np.diff(starts, append=len(coef))
    exact = np.repeat((np.add.reduceat(point, starts) + np.diff(tensions)) / lengths, lengths)
    close(coef, exact, rtol=0, atol=tolerance)
    assert np.all(np.abs(np.cumsum(exact - point)[:-1]) <= radii + len(coef) * tolerance)


def check(weights, point, lam=1.0):
    eps, top = np.finfo(point.dtype).eps, np.abs(point).max()
    for l1 in (0.0, 0.25, 1.0):
        found = jax.tree.map(np.asarray, everything(FusedLasso(l1, weights), point, lam))
        coef, edges = found["coef"], np.where(np.isinf(weights), 1, 1 - l1) * weights.astype(float)
        assert coef.dtype == found["levels"].dtype == found["projected"].dtype == point.dtype

        tied = np.asarray(everything(FusedLasso(0.0, edges.astype(coef.dtype)), point, lam)["coef"])
        assert_fuses(tied, point, lam * edges, 20 * eps * top)
        close(coef, tied - np.clip(tied, -lam * l1, lam * l1), rtol=0, atol=20 * eps * top)
        jumps = np.abs(np.diff(coef))
        value = l1 * np.abs(coef).sum() + edges[jumps > 0] @ jumps[jumps > 0]
        close(found["value"], value, rtol=20 * eps)
        level = dual_norm(point.astype(float), l1, edges)
        close(
            found["levels"], level, rtol=50 * eps, atol=50 * eps * top / (1 + edges.min(initial=9))
        )

        labels = np.append(0, np.cumsum((jumps > 8 * eps * np.abs(coef).max()) | (edges == 0)))
        basis = labels == np.unique(labels[(coef != 0) | (l1 == 0)])[:, None]
        assert found["dimension"] == len(basis)
        assert found["flat"] == (l1 == 0) * (1 + np.sum(edges == 0))
        means = basis @ point.astype(float) / basis.sum(1)
        close(found["projected"], means @ basis, rtol=0, atol=10 * eps * top)
        close(found["snapped"], coef, rtol=0, atol=10 * eps * top)
        assert not np.diff(found["snapped"])[(jumps == 0) & (edges > 0)].any()


@pytest.mark.parametrize("p", [1, 2, 30])
def test_against_numpy(p):
    for weights, point in cases(p):
        check(weights, point)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_float32_at_any_scale(scale):
    for weights, point in cases(30, "float32"):
        check(weights, scale * point, lam=scale)


def test_the_forms_for_accelerators(monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    jax.clear_caches()
    for weights, point in cases(5):
        check(weights, point)
    jax.clear_caches()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("passes", [0, 10**4], ids=["funnel", "sighting"])
def test_each_way_to_pull_the_string(monkeypatch, passes, dtype):
    monkeypatch.setattr(total_variation, "_PASSES", passes)
    jax.clear_caches()
    for (weights, point), lam in itertools.product(cases(500, dtype), (1e-9, 0.5, 30)):
        radii = lam * np.minimum(weights, 1e30)
        for values in point, point + 100:
            coef = np.asarray(total_variation.denoise(values, np.pad(radii, 1)))
            assert_fuses(coef, values, radii, 20 * np.finfo(dtype).eps * np.abs(values).max())
    jax.clear_caches()


def test_prox_against_a_conic_solver():
    rng, coef = np.random.default_rng(0), cp.Variable(30)
    weights, point = rng.uniform(0, 2, 29), 2 * rng.normal(size=30)
    value = 0.25 * cp.norm1(coef) + 0.75 * weights @ cp.abs(cp.diff(coef))
    cp.Problem(cp.Minimize(cp.sum_squares(coef - point) / 2 + value)).solve(cp.CLARABEL)
    close(everything(FusedLasso(0.25, weights), point, 1.0)["coef"], coef.value, atol=1e-4)


def test_a_million_points_in_float32():
    rng, p, eps = np.random.default_rng(0), 10**6, np.finfo("float32").eps
    noise = np.repeat(rng.normal(size=4), p // 4) + rng.normal(size=p)
    for point, lam in (100 + noise, 1e4), (np.linspace(0, 1, p), 1.0):
        point = point.astype("float32")
        found = jax.tree.map(np.asarray, everything(FusedLasso(0.0), point, lam))
        coef, point, top = found["coef"], point.astype(float), point.max()
        assert_fuses(coef, point, np.full(p - 1, lam), 4 * eps * top)
        close(found["snapped"], coef, rtol=0, atol=18 * eps * top)
        close(found["projected"].mean(dtype=float), point.mean(), rtol=eps)
        close(found["levels"][0], np.abs(np.cumsum(point - point.mean())).max(), rtol=1e-4)

    pull = noise.astype("float32")
    level = float(everything(FusedLasso(0.01), pull, 1.0)["levels"][0])
    assert everything(FusedLasso(0.01), pull, level * (1 - 1e-5))["coef"].any()
    assert not everything(FusedLasso(0.01), pull, level * (1 + 1e-5))["coef"].any()


def test_the_chain_skips_columns_that_are_left_out():
    rng = np.random.default_rng(1)
    left_out = np.isin(np.arange(35), [0, 7, 8, 20, 34])
    weights, point = rng.uniform(0, 2, 34), np.where(left_out, 0, 2 * rng.normal(size=35))
    kept = np.flatnonzero(~left_out)
    bridges = np.array([weights[i:j].min() for i, j in itertools.pairwise(kept)])
    for l1 in (0.0, 0.25):
        found = everything(FusedLasso(l1, weights), point, 1.0, left_out)
        for name, expected in everything(FusedLasso(l1, bridges), point[kept], 1.0).items():
            close(found[name][kept] if expected.ndim else found[name], expected, rtol=1e-13)
        assert not found["projected"][left_out].any()
        nothing = everything(FusedLasso(l1, weights), 0 * point, 1.0, np.ones(35, bool))
        assert not any(np.any(result) for result in nothing.values())


def test_infinite_weights_tie_even_at_lam_0():
    coef = FusedLasso(weights=[np.inf, 1]).prox(np.array([[1], [2], [7]]), 1.0, 0.0)
    assert coef.tolist() == [[1.5], [1.5], [7]]


def test_gradient_of_the_value():
    gradient = jax.grad(FusedLasso(0.5, [np.inf, 4, 2]).value)(np.array([1.0, 1.0, 0.0, -2.0]))
    assert gradient.tolist() == [0.5, 2.5, -1, -1.5]


def test_a_batch_inside_a_kernel_keeps_nan_to_itself():
    weights, point = next(cases(30))
    points = np.array([point, np.where(point > 2, np.nan, point), np.where(point > 2, np.inf, 0)])
    penalty = FusedLasso(0.25, weights)
    found = kernel.fused(jax.vmap(lambda x: everything(penalty, x, 1.0)))(points)
    for name, alone in everything(penalty, point, 1.0).items():
        close(found[name][0], alone, rtol=1e-13)
    assert all(np.isnan(found[name][1]).any() for name in ("coef", "value", "levels"))


@pytest.mark.skipif(
    not device.on_cpu() or device.may_partition() or jax.__version_info__ >= kernel._UNTESTED,
    reason="there are no kernels",
)
@pytest.mark.parametrize("penalty", [FusedLasso(), Slope()])
def test_prox_is_one_kernel_whose_steps_copy_no_array(penalty):
    """Either fault keeps the results right, and a copy makes the time quadratic."""
    text = jax.jit(penalty.prox).lower(np.ones(300), 1.0).compile().as_text()
    assert text.count("to_apply=%kernel") == 1
    for body in text.split("\n\n"):
        if "dynamic-update-slice_fusion" in body and "%kernel" not in body.split("\n")[0]:
            assert not re.search(r"\[\d{3}\]\{0\} copy\(", body)


def test_flatness():
    assert FusedLasso().may_be_flat()
    assert not FusedLasso(0.1).may_be_flat()
    assert jax.jit(FusedLasso.may_be_flat)(FusedLasso(0.1))


def test_bad_input():
    with pytest.raises(ValueError, match="must be a vector"):
        FusedLasso().check((3, 2))
    with pytest.raises(ValueError, match=r"must be \(2,\)"):
        FusedLasso(weights=[1, 1, 1]).check((3,))
    with pytest.raises(ValueError, match=r"l1_ratio must be in \[0, 1\]"):
        enforce(FusedLasso(1.5).rules())
    with pytest.raises(ValueError, match=r"weights\[1\] is -1"):
        enforce(FusedLasso(weights=[1, -1]).rules())
