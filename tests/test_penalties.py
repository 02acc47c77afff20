"""The contract that every penalty keeps. A new penalty adds one line to ``CASES``."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_close
from scipy.stats import norm

import jstructreg as jsr
from jstructreg.backend.kernel import fused
from jstructreg.backend.rules import enforce

P = 6
VECTOR, MATRIX, WIDE_MATRIX = (P,), (P, 3), (P, 8)
STEP, LAM = 0.7, 0.9
W = np.array([1.0, 0.0, 2.5, 0.3, 1.0, 4.0])
LABELS = ["c", "a", "c", "b", "a", "c"]
MEMBERS = [1, 4], [3], [0, 2, 5]
ROOT_SIZES, GROUP_W = np.sqrt([2, 1, 3]), np.array([2.0, 0.0, 0.4])
QUANTILES, FALLING_W = norm.isf(0.1 * np.arange(1, P + 1) / (2 * P)), np.sort(W)[::-1]
EDGE_W = np.array([1.0, 0.2, 2.5, 0.3, 1.0])


def l1(b):
    return cp.sum(cp.abs(b))


def group_norms(b, weights=ROOT_SIZES):
    return weights @ cp.hstack([cp.norm(cp.vec(b[rows], order="C")) for rows in MEMBERS])


def sorted_l1(b, weights):
    drops = weights - np.append(weights[1:], 0)
    return sum(drop * cp.sum_largest(cp.abs(b), k + 1) for k, drop in enumerate(drops))


def jumps(b, weights=1):
    return l1(cp.multiply(weights, cp.diff(b)))


def mcp(t, lam, gamma):
    return np.where(t <= gamma * lam, lam * t - t**2 / (2 * gamma), gamma * lam**2 / 2)


def scad(t, lam, gamma):
    middle = (2 * gamma * lam * t - t**2 - lam**2) / (2 * (gamma - 1))
    return np.select([t <= lam, t <= gamma * lam], [lam * t, middle], (gamma + 1) * lam**2 / 2)


def nonzeros(b):
    return np.count_nonzero(b)


def clusters(b):
    return len(set(np.abs(b)) - {0})


def runs(b):
    return 1 + np.count_nonzero(np.diff(b))


def nonzero_runs(b):
    return np.count_nonzero(b[np.diff(b, prepend=np.nan) != 0])


def rank_freedom(b):
    rank = np.linalg.matrix_rank(b, 1e-6)
    return rank * (sum(b.shape) - rank)


class Case(NamedTuple):
    penalty: jsr.Penalty
    twin: Callable
    """Its value at lam = 1 in cvxpy; if it is not convex, that of ``(abs(coef), lam)`` in NumPy."""
    shapes: tuple = (VECTOR, MATRIX)
    dimension: Callable = nonzeros


CASES = {
    "lasso": Case(jsr.Lasso(), l1),
    "weighted lasso": Case(jsr.Lasso(W), lambda b: cp.sum(W @ cp.abs(b))),
    "lasso with one weight": Case(jsr.Lasso(0.5), lambda b: 0.5 * l1(b)),
    "ridge": Case(jsr.Ridge(), lambda b: cp.sum_squares(b) / 2),
    "weighted ridge": Case(jsr.Ridge(W.tolist()), lambda b: cp.sum(W @ b**2) / 2),
    "net": Case(jsr.ElasticNet(), lambda b: l1(b) / 2 + cp.sum_squares(b) / 4),
    "weighted net": Case(
        jsr.ElasticNet(0.8, W), lambda b: cp.sum(W @ (0.8 * cp.abs(b) + 0.1 * b**2))
    ),
    "net at ratio 1": Case(jsr.ElasticNet(1.0), l1),
    "net at ratio 0": Case(jsr.ElasticNet(0.0), lambda b: cp.sum_squares(b) / 2),
    "groups": Case(jsr.GroupLasso(LABELS), group_norms),
    "weighted groups": Case(jsr.GroupLasso(LABELS, GROUP_W), lambda b: group_norms(b, GROUP_W)),
    "groups with one weight": Case(
        jsr.GroupLasso(LABELS, 2), lambda b: group_norms(b, np.full(3, 2))
    ),
    "rows": Case(jsr.GroupLasso(), lambda b: cp.sum(cp.norm(b, axis=1)), (MATRIX,)),
    "weighted rows": Case(jsr.GroupLasso(weights=W), lambda b: W @ cp.norm(b, axis=1), (MATRIX,)),
    "sparse groups": Case(jsr.SparseGroupLasso(LABELS), lambda b: (l1(b) + group_norms(b)) / 2),
    "weighted sparse groups": Case(
        jsr.SparseGroupLasso(LABELS, 0.8, GROUP_W),
        lambda b: 0.8 * l1(b) + 0.2 * group_norms(b, GROUP_W),
    ),
    "sparse groups at ratio 0": Case(jsr.SparseGroupLasso(LABELS, 0.0), group_norms),
    "sparse groups at ratio 1": Case(jsr.SparseGroupLasso(LABELS, 1.0), l1),
    "nuclear": Case(jsr.NuclearNorm(), cp.normNuc, (MATRIX, WIDE_MATRIX), rank_freedom),
    "slope": Case(jsr.Slope(), lambda b: sorted_l1(b, QUANTILES), (VECTOR,), clusters),
    "weighted slope": Case(
        jsr.Slope(FALLING_W / 3), lambda b: sorted_l1(b, FALLING_W / 3), (VECTOR,), clusters
    ),
    "fused": Case(jsr.FusedLasso(), jumps, (VECTOR,), runs),
    "sparse fused": Case(
        jsr.FusedLasso(0.4, EDGE_W),
        lambda b: 0.4 * l1(b) + 0.6 * jumps(b, EDGE_W),
        (VECTOR,),
        nonzero_runs,
    ),
    "mcp": Case(jsr.MCP(), lambda t, lam: mcp(t, lam, 3.0)),
    "scad": Case(jsr.SCAD(), lambda t, lam: scad(t, lam, 3.7)),
}


def laid_out(penalty, dtype="float64", left_out=None):
    return penalty.on(P, left_out, dtype)


def each_case(wanted=lambda penalty: True, *, sample=True):
    """Each penalty that is wanted, on each shape. A sample is the first case of each class."""
    cases, seen = [], set()
    for name, case in CASES.items():
        for shape in case.shapes if wanted(case.penalty) else ():
            marks = pytest.mark.slow if sample and type(case.penalty) in seen else ()
            cases.append(pytest.param(case, shape, id=f"{name} {shape}", marks=marks))
            seen.add(type(case.penalty))
    return pytest.mark.parametrize(("case", "shape"), cases)


def point_of(shape, seed=0):
    return 2 * np.random.default_rng(seed).normal(size=shape)


def steps_for(penalty, shape):
    """Steps that vary as much as the penalty allows."""
    pooled = laid_out(penalty).pool(jnp.array([0.7, 0.2, 0.5, 1.1, 0.4, 0.3]))
    return np.broadcast_to(pooled, shape[::-1]).T


def thinned(penalty, shape):
    """Coefficients with some structure: zeros, ties or a low rank."""
    return penalty.prox(jnp.asarray(point_of(shape)), 1.0, 0.8 * np.sqrt(np.prod(shape[1:])) + 0.1)


def optimum(objective, shape, constraints=lambda b: []):
    variable = cp.Variable(shape)
    problem = cp.Problem(objective(variable), constraints(variable))
    problem.solve(cp.CLARABEL, canon_backend="SCIPY", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    return variable.value, problem.value


def twin_value(case, coef, lam):
    if case.penalty.convex:
        return lam * case.twin(cp.Constant(np.asarray(coef, float))).value
    return np.sum(case.twin(np.abs(coef), lam))


def twin_prox(case, point, step, lam):
    if case.penalty.convex:

        def cost(b):
            return cp.sum_squares(cp.multiply((2 * step) ** -0.5, b - point)) + lam * case.twin(b)

        return optimum(lambda b: cp.Minimize(cost(b)), point.shape)[0]
    trials = np.multiply.outer(np.linspace(0, 1, 40001), point)
    costs = (trials - point) ** 2 / (2 * step) + case.twin(np.abs(trials), lam)
    return np.take_along_axis(trials, costs.argmin(axis=0)[None], axis=0)[0]


@each_case(sample=False)
def test_value(case, shape):
    point = point_of(shape)
    assert_close(case.penalty.value(point), twin_value(case, point, 1.0))
    assert_close(case.penalty.value(point, lam=0.3), twin_value(case, point, 0.3))
    assert case.penalty.value(np.zeros(shape)) == 0
    if (degree := case.penalty.degree) is not None:
        assert_close(case.penalty.value(3 * point), 3**degree * case.penalty.value(point))


@each_case(sample=False)
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_prox(case, shape):
    point = point_of(shape)
    for step in (STEP, steps_for(case.penalty, shape)):
        expected = twin_prox(case, point, step, LAM)
        moved = case.penalty.prox(point, step, LAM)
        np.testing.assert_allclose(moved, expected, rtol=0, atol=1e-4)
        np.testing.assert_array_equal(moved == 0, np.abs(expected) < 1e-7)
        # The twin's minimiser is good to the root of its accuracy, but its minimum is sharp.
        ours, theirs = (
            np.sum((b - point) ** 2 / (2 * step)) + twin_value(case, b, LAM)
            for b in (moved, expected)
        )
        assert ours <= theirs * (1 + 1e-14)
    np.testing.assert_array_equal(case.penalty.prox(point, STEP, lam=0.0), point)


@each_case(lambda penalty: penalty.degree == 1)
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_the_largest_entry_level_is_the_dual_norm(case, shape):
    # What a prox takes away is orthogonal to every direction that costs nothing.
    point = point_of(shape)
    pull = point - case.penalty.prox(point, 1.0, 100.0)
    _, expected = optimum(
        lambda b: cp.Maximize(cp.sum(cp.multiply(np.asarray(pull), b))),
        shape,
        lambda b: [case.twin(b) <= 1],
    )
    levels = case.penalty.entry_levels(pull)
    assert levels.shape == shape
    assert_close(levels.max(), expected, 1e-7)
    above, below = (case.penalty.prox(pull, 1.0, levels.max() * (1 + d)) for d in (1e-12, -1e-12))
    assert case.penalty.value(above) == 0 < case.penalty.value(below)
    assert not case.penalty.entry_levels(jnp.zeros(shape)).any()


@each_case(lambda penalty: not penalty.ties)
def test_each_coefficient_enters_at_its_level(case, shape):
    pull = jnp.asarray(point_of(shape))
    levels = np.asarray(case.penalty.entry_levels(pull))
    for lam in np.outer(levels[np.isfinite(levels)], [1 - 1e-12, 1 + 1e-12]).flat:
        np.testing.assert_array_equal(case.penalty.prox(pull, 1.0, lam) != 0, levels > lam)
    assert case.penalty.prox(pull, 1.0, 1e6)[np.isinf(levels)].all()


@each_case()
def test_subspace(case, shape):
    coef = thinned(case.penalty, shape)
    subspace = case.penalty.subspace(coef)
    assert subspace.dimension().dtype == "int32"
    assert subspace.dimension() == case.dimension(np.asarray(coef))
    assert_close(subspace.project(coef), coef, 1e-13)
    assert_close(subspace.snap(coef), coef, 1e-13)

    first, second = point_of(shape, 1), point_of(shape, 2)
    projected = subspace.project(first)
    assert_close(subspace.project(projected), projected, 1e-13)
    assert abs(np.vdot(projected, second - subspace.project(second))) < 1e-12
    assert case.penalty.subspace(coef + 1e-3 * projected).dimension() == subspace.dimension()


@each_case(lambda penalty: laid_out(penalty).restricts)
def test_restrict_holds_the_other_columns_at_zero(case, shape):
    whole, steps = laid_out(case.penalty), steps_for(case.penalty, shape)
    columns, own = np.array([4, 0, 3, 5, 5]), slice(4)
    part = whole.restrict(jnp.asarray(columns))
    small, large = np.zeros((5, *shape[1:])), np.zeros(shape)
    small[own] = large[columns[own]] = point_of(shape)[own]

    assert all(np.size(leaf) <= small.size for leaf in jax.tree.leaves(part))
    assert_close(part.value(small, LAM), whole.value(large, LAM))
    np.testing.assert_allclose(part.entry_levels(small).max(), whole.entry_levels(large).max())
    moved = part.prox(small, steps[columns], LAM)
    assert_close(moved[own], whole.prox(large, steps, LAM)[columns[own]])
    assert not moved[4].any()


@each_case()
def test_columns_that_are_left_out_stay_at_zero(case, shape):
    left_out = np.arange(P) == 2
    point = jnp.asarray(point_of(shape)).at[2].set(0)
    penalty = jax.jit(lambda mask: laid_out(case.penalty, left_out=mask))(left_out)
    moved = penalty.prox(point, STEP, 0.1)
    assert moved.any() and not moved[2].any()
    assert not penalty.subspace(moved).project(point_of(shape, 1))[2].any()
    assert penalty.subspace(moved).dimension() == case.dimension(np.delete(moved, 2, axis=0))


@each_case()
def test_is_a_pytree_of_numbers(case, shape):
    def use(penalty, point, lam):
        return penalty.prox(point, STEP, lam), penalty.value(point, lam)

    pair = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), case.penalty)
    points, lams = point_of((2, *shape)), W[2:4]
    batched = jax.jit(jax.vmap(use))(pair, points, lams)
    for i in range(2):
        looped = use(case.penalty, points[i], lams[i])
        jax.tree.map(assert_close, jax.tree.map(lambda x, i=i: x[i], batched), looped)


@each_case()
def test_float32_in_a_kernel_at_any_scale(case, shape):
    def use(penalty, point, lam):
        moved = penalty.prox(point, STEP, lam)
        levels = jnp.max(penalty.entry_levels(point - penalty.prox(point, 1.0, 100 * lam)))
        return moved, penalty.value(point), 1 / levels, penalty.subspace(moved).dimension()

    point, kernel = point_of(shape), fused(use)
    narrow = jax.tree.map(lambda leaf: jnp.asarray(leaf, "float32"), case.penalty)
    for scale in (1e-24, 1.0, 1e24) if case.penalty.degree == 1 else (1.0,):
        lam = LAM * scale
        actual = kernel(laid_out(narrow, "float32"), np.float32(scale * point), np.float32(lam))
        assert [x.dtype for x in actual] == ["float32"] * 3 + ["int32"]
        expected = use(case.penalty, jnp.asarray(scale * point), lam)
        jax.tree.map(lambda x, y: assert_close(x, y, 1e-5), actual, expected)


@each_case()
def test_derivatives(case, shape):
    change, h = point_of(shape, 1), 1e-6

    def along(t, point):
        point, lam = point + t * change, LAM + t
        return jnp.append(case.penalty.prox(point, STEP, lam), case.penalty.value(point, lam))

    both = jax.jit(lambda t, point: jax.jvp(lambda t: along(t, point), (t,), (1.0,)))
    gradient, point = jax.jit(jax.grad(case.penalty.value, (0, 1))), point_of(shape)
    expected = (both(h, point)[0] - both(-h, point)[0]) / (2 * h)
    assert_close(both(0.0, point)[1], expected, 1e-6)
    by_coef, by_lam = gradient(point, LAM)
    assert_close(np.vdot(by_coef, change) + by_lam, expected[-1], 1e-6)
    for kink in (np.zeros(shape), np.asarray(thinned(case.penalty, shape))):
        assert all(np.isfinite(x).all() for x in (*both(0.0, kink), *gradient(kink, LAM)))


@each_case(lambda penalty: not penalty.convex)
@pytest.mark.parametrize("step", [0.3, 2.69, 2.7, 3.0, 3.5, 4.7, 9.0])
def test_a_concave_prox_is_global_for_any_step(case, shape, step):
    for seed in range(4):
        point = 2 * point_of(shape, seed)
        moved, expected = case.penalty.prox(point, step, LAM), twin_prox(case, point, step, LAM)
        np.testing.assert_allclose(moved, expected, rtol=0, atol=2e-4)


@each_case(lambda penalty: not penalty.convex)
def test_a_majorant_touches_from_above(case, shape):
    penalty, coef = case.penalty, 1.5 * thinned(case.penalty, shape)
    majorant = penalty.majorant(coef, LAM)
    assert majorant.convex and jnp.shape(majorant.column_weights()) == (P,)
    lift = penalty.value(coef, LAM) - majorant.value(coef, LAM)
    for size in (1e-3, -1e-3, 0.1, 3):
        other = coef + size * point_of(shape, 1)
        assert penalty.value(other, LAM) <= majorant.value(other, LAM) + lift + 1e-12
    for lam in (0.0, LAM):
        assert (penalty.majorant(jnp.zeros(shape), lam).weights == 1).all()
        assert jnp.isfinite(penalty.majorant(coef, lam).weights).all()


@pytest.mark.parametrize(
    "make",
    [
        jsr.Lasso,
        jsr.Ridge,
        jsr.ElasticNet,
        lambda weights: jsr.GroupLasso([0, 1], weights),
        lambda weights: jsr.SparseGroupLasso([0, 1], 0.0, weights),
    ],
)
@pytest.mark.parametrize("lam", [0.0, 1.0])
def test_a_weight_of_zero_frees_and_of_infinity_excludes(make, lam):
    penalty = make(weights=[0, np.inf])
    assert penalty.prox(jnp.array([3.0, 3.0]), 1.0, lam).tolist() == [3, 0]
    assert penalty.value(jnp.array([3.0, 0.0]), lam) == 0
    assert penalty.value(jnp.array([3.0, 1.0]), lam) == np.inf
    assert penalty.entry_levels(jnp.array([3.0, 3.0])).tolist() == [np.inf, 0]
    assert np.asarray(penalty.column_weights()).tolist() == [0, np.inf]


def test_a_sparse_group_is_excluded_at_any_ratio_and_keeps_its_l1_part():
    for ratio in (0.5, 1.0):
        penalty = jsr.SparseGroupLasso([0, 1], ratio, [0, np.inf])
        assert penalty.prox(jnp.array([3.0, 3.0]), 1.0).tolist() == [3 - ratio, 0]
        assert penalty.entry_levels(jnp.array([3.0, 3.0])).tolist() == [3 / ratio, 0]
        assert penalty.column_weights().tolist() == [ratio, np.inf]


@pytest.mark.parametrize("ratio", [1e-9, 0.05, 0.5, 0.95, 1 - 1e-9])
@pytest.mark.parametrize(("dtype", "margin"), [("float32", 1e-5), ("float64", 1e-13)])
def test_sparse_group_levels_are_sharp_for_one_huge_group_among_singletons(ratio, dtype, margin):
    labels = np.minimum(np.arange(600), 100)
    penalty = jsr.SparseGroupLasso(labels, ratio, 1.0)
    entry_levels, prox = (
        jax.jit(jsr.SparseGroupLasso.entry_levels),
        jax.jit(jsr.SparseGroupLasso.prox),
    )
    for pull in (point_of(600), point_of(600) ** 5, np.ones(600), np.linspace(0.9, 1, 600)):
        pull = jnp.asarray(pull, dtype)
        level = entry_levels(penalty, pull)[100:].max()
        assert not prox(penalty, pull, 1.0, level * (1 + margin))[100:].any()
        assert prox(penalty, pull, 1.0, level * (1 - margin))[100:].any()


@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
def test_the_rank_is_exact_in_float32_however_little_is_left(shape):
    rng, spectrum = np.random.default_rng(0), np.geomspace(1, 1e-4, 20)
    left, right = (np.linalg.qr(rng.normal(size=(n, 20)))[0] for n in shape)
    point, penalty = np.float32(left * spectrum @ right.T), jsr.NuclearNorm()
    for rank in (1, 2, 10, 19):
        moved = penalty.prox(point, 1.0, np.float32(0.9 * spectrum[rank - 1]))
        assert penalty.subspace(moved).dimension() == rank * (320 - rank)


def test_default_group_weights_count_only_penalised_columns():
    penalty = laid_out(jsr.GroupLasso(LABELS), left_out=jnp.arange(P) == 2)
    assert_close(penalty.column_weights() ** 2, [2, 2, 2, 1, 2, 2])


@pytest.mark.parametrize("kind", [jsr.GroupLasso, jsr.SparseGroupLasso])
def test_concrete_column_weights_stay_concrete_under_jit(kind):
    def check():
        for weights in (None, GROUP_W):
            assert isinstance(kind(LABELS, weights=weights).column_weights(), np.ndarray)

    jax.jit(check)()


@pytest.mark.parametrize("kind", [tuple, np.array, pd.Series, pd.Categorical, pl.Series])
def test_labels_of_any_container_make_the_same_static_part(kind):
    penalty, plain = jsr.GroupLasso(kind(LABELS)), jsr.GroupLasso(LABELS)
    assert jax.tree.structure(penalty) == jax.tree.structure(plain)
    assert hash(penalty.groups) == hash(plain.groups)
    assert penalty.groups != jsr.GroupLasso(LABELS[::-1]).groups
    assert np.asarray(penalty.groups).tolist() == LABELS
    assert repr(penalty) == "GroupLasso(groups=<6 columns in 3 groups>, weights=None)"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, np.nan, 1], r"groups\[1\] is missing"),
        (["a", "b", np.nan], r"groups\[2\] is missing"),
        (["a", None], r"groups\[1\] is missing"),
        (pd.Series(["a", None], dtype="string"), "missing"),
        (pl.Series([1, None]), "missing"),
        (["a", 1], "mixed types"),
        (3, "one label a column"),
        ([[0, 1], [2]], "one label a column"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        jsr.GroupLasso(labels)


def test_traced_labels():
    with pytest.raises(TypeError, match="groups must be concrete"):
        jax.jit(jsr.GroupLasso)(jnp.arange(P))


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (jsr.GroupLasso(), "this coef is a vector"),
        (jsr.NuclearNorm(), "this coef is a vector"),
        (jsr.GroupLasso([0, 1]), "one label a column, 6, not 2"),
        (jsr.GroupLasso(LABELS, W), r"must be \(3,\), one a group"),
        (jsr.GroupLasso(LABELS, [1, -1, 1]), r"weights\[1\] is -1"),
        (jsr.SparseGroupLasso(LABELS, 1.5), r"lie in \[0, 1\]"),
        (jsr.MCP(1.0), "above 1"),
        (jsr.SCAD(2.0), "above 2"),
    ],
)
def test_bad_penalties(penalty, message):
    with pytest.raises(ValueError, match=message):
        penalty.check(VECTOR)
        enforce(penalty.rules())
