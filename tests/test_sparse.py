"""A sparse X gives what its dense copy gives."""

import jax
import numpy as np
import pytest
import scipy.sparse
from helpers import FRACTIONS, sampled
from jax.experimental.sparse import BCOO
from sklearn.linear_model import Lasso

import jstructreg as jsr
from jstructreg.backend import device
from jstructreg.backend.sparse import Entries
from jstructreg.fitting.compress import compressed

SMALL, WIDE, LARGE = (40, 12), (30, 1200), (450, 1100)


def data(shape=SMALL, density=0.3, dtype="float64"):
    """With an empty column, a constant one, and a full one far from 0."""
    rng, (n, p) = np.random.default_rng(0), shape
    X = rng.normal(1, 1, shape) * (rng.random(shape) < density) * rng.uniform(0.5, 2, p)
    X[:, 5], X[:, 6], X[:, 2] = 0, 0.3, 50 + rng.normal(size=n)
    eta = (X - X.mean(axis=0))[:, :4] @ [1.0, -1.0, 0.5, 0.7]
    return X.astype(dtype), (eta + 0.5 * rng.normal(size=n)).astype(dtype)


def assert_same(sparse, dense, atol=1e-6):
    assert sparse.converged.all()
    for name in ("lam", "objective", "coef"):
        np.testing.assert_allclose(getattr(sparse, name), getattr(dense, name), 1e-6, atol)
    np.testing.assert_allclose(sparse.intercept, dense.intercept, atol=100 * atol)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_products(on_cpu, monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: on_cpu)
    jax.clear_caches()
    X, y = data()
    columns, gain = np.array([3, 12, 2, 5, 11], "int32"), np.arange(1.0, 6)
    entries = Entries(
        jax.device_put(compressed(scipy.sparse.csr_array(X))), columns, gain / 2, gain
    )
    picked = np.pad(X, ((0, 0), (0, 1)))[:, columns]
    expected = (picked - gain / 2) * gain * (picked != 0)
    np.testing.assert_allclose(jax.vmap(entries.times)(np.eye(5)).T, expected, atol=1e-12)
    np.testing.assert_allclose(entries.correlate(y, jax.numpy.square), y @ expected**2)
    np.testing.assert_allclose(jax.grad(lambda x: entries.times(x) @ y)(gain), y @ expected)
    jax.clear_caches()


def test_every_format_has_one_layout():
    """Repeated entries add up, a BCOO's padding is dropped, and the user's matrix is untouched."""
    rows, columns, values = [2, 0, 2, 1, 2], [1, 3, 1, 0, 0], [1.0, 2.0, 3.0, 4.0, 5.0]
    coo = scipy.sparse.coo_array((values, (rows, columns)), shape=(3, 5))
    unsorted = scipy.sparse.csc_array(([5.0, 4, 1, 3, 2], [2, 1, 2, 2, 0], [0, 2, 4, 4, 5, 5]))
    bcoo = BCOO((np.array([*values, 9]), np.array([[*rows, 3], [*columns, 5]]).T), shape=(3, 5))
    forms = [coo, unsorted, coo.tolil(), scipy.sparse.csr_matrix(coo), bcoo]
    for found in [*map(compressed, forms), jax.jit(compressed)(bcoo)]:
        assert found.starts.tolist() == [0, 2, 3, 3, 4, 4]
        assert found.rows[:4].tolist() == [1, 2, 2, 0]
        assert found.values[:5].tolist() == [4, 5, 4, 2, 0]
        assert found.columns[:5].tolist() == [0, 0, 1, 3, 5]
    assert unsorted.indices.tolist() == [2, 1, 2, 2, 0]


CASES = {
    "lasso": lambda y, p: (y, jsr.Lasso(), {}),
    "fista": lambda y, p: (y, jsr.Lasso(), {"solver": "fista", "intercept": False}),
    "ridge": lambda y, p: (y, jsr.Ridge(), {}),
    "net": lambda y, p: (y, jsr.ElasticNet(0.5), {"bounds": (-0.3, None), "unpenalized": [1]}),
    "groups": lambda y, p: (np.column_stack([y, y**2]), jsr.GroupLasso(np.arange(p) // 3), {}),
    "slope": lambda y, p: (y, jsr.Slope(), {}),
    "fused": lambda y, p: (y, jsr.FusedLasso(0.3), {}),
    "mcp": lambda y, p: (y, jsr.MCP(8.0), {}),
    "logistic": lambda y, p: (y > 0, jsr.Lasso(), {"loss": jsr.Logistic()}),
    "classes": lambda y, p: (
        np.digitize(y, [-0.5, 0.5]),
        jsr.Lasso(),
        {"loss": jsr.Multinomial(3)},
    ),
    "cox": lambda y, p: (np.column_stack([-y, y < 1]), jsr.Lasso(), {"loss": jsr.Cox()}),
    "hinge": lambda y, p: (y > 0, jsr.ElasticNet(0.5), {"loss": jsr.Hinge()}),
}


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        pytest.param(
            case, shape, marks=() if (case, shape) == ("logistic", SMALL) else pytest.mark.slow
        )
        for case, shape in [
            *((case, SMALL) for case in CASES),
            *((case, WIDE) for case in ("lasso", "ridge", "groups", "logistic")),
            ("lasso", LARGE),
        ]
    ],
    ids=str,
)
def test_paths_equal_dense(case, shape):
    X, y = data(shape)
    y, penalty, options = CASES[case](y, shape[1])
    weights = np.random.default_rng(1).integers(4, size=len(X))
    X[weights > 0, 7] = 2  # constant on the rows that count
    options |= {"sample_weight": weights, "standardize": True, "tol": 1e-11}
    options |= {"n_lams": 4, "lam_min_ratio": 0.1}
    sparse, dense = (jsr.path(A, y, penalty, **options) for A in (scipy.sparse.csr_array(X), X))
    if case == "fista":  # without an intercept, the two constant columns are copies
        np.testing.assert_allclose(sparse.objective, dense.objective, 1e-9)
        return
    assert_same(sparse, dense, 1e-5)
    np.testing.assert_allclose(sparse.predict(BCOO.fromdense(X)), sparse.predict(X), atol=1e-10)


def test_a_working_set_against_scikit_learn():
    X, y = data(LARGE, density=0.02)
    X = scipy.sparse.csc_matrix(X)
    fits = jsr.path(X, y, n_lams=4, lam_min_ratio=0.02, tol=1e-10)
    for fit in fits[1:]:
        other = Lasso(float(fit.lam), tol=1e-10).fit(X, y)
        np.testing.assert_allclose(fit.coef, other.coef_, atol=1e-6)
        np.testing.assert_allclose(fit.predict(X), other.predict(X), atol=1e-5)


RULES = {
    "unpenalised": lambda X, y: jsr.fit(X, y, lam=0.0),
    "gauss": lambda X, y: jsr.gauss_lasso(X, y, lam=FRACTIONS),
    "scaled": jsr.scaled_lasso,
    "adaptive": jsr.adaptive_lasso,
    "constrained": lambda X, y: jsr.fit_constrained(X, y, radius=1.0),
    "knots": lambda X, y: jsr.exact_path(X, y).at(FRACTIONS),
    "linselect": lambda X, y: jsr.linselect(X, y, n_lams=8).best,
    "criterion": lambda X, y: jsr.information_criterion(X, y, n_lams=8).best,
}


@pytest.mark.parametrize(("rule", "n", "p"), sampled(RULES, [SMALL, WIDE], fast=[]))
def test_estimators_equal_dense(rule, n, p):
    X, y = data((n, p))
    assert_same(RULES[rule](scipy.sparse.csc_array(X), y), RULES[rule](X, y))


@pytest.mark.slow
def test_resampling_equals_dense():
    X, y = data()
    both = scipy.sparse.csc_array(X), X
    np.testing.assert_allclose(*(jsr.cross_validate(A, y, n_lams=8).score for A in both))
    key = jax.random.key(0)
    found = (jsr.stability_selection(A, y, key=key, n_resamples=8, n_lams=8) for A in both)
    np.testing.assert_array_equal(*(result.frequency for result in found))


@pytest.mark.slow
def test_batches_of_responses_and_of_matrices():
    X, y = data()
    Xs, Y = np.stack([X, X[::-1]]), np.stack([y, -y])

    def fit(X, y):
        return jsr.path(X, y, lams=FRACTIONS, solver="fista", tol=1e-11)

    matrix = scipy.sparse.csr_array(X)
    assert_same(jax.vmap(lambda y: fit(matrix, y))(Y), jax.vmap(lambda y: fit(X, y))(Y))
    assert_same(jax.jit(jax.vmap(fit))(BCOO.fromdense(Xs, n_batch=1), Y), jax.vmap(fit)(Xs, Y))


@pytest.mark.slow
def test_a_column_far_from_zero_in_float32(x64_off):
    X, y = data()
    far = scipy.sparse.csr_array(X + 1.7e9 * (np.arange(12) == 2))
    fit, near = jsr.path(far, y, lams=FRACTIONS), jsr.path(X, y, lams=FRACTIONS)
    np.testing.assert_allclose(fit.coef, near.coef, atol=1e-4)
    np.testing.assert_allclose(fit.predict(far), near.predict(X), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [jsr.Lasso(), jsr.ElasticNet(0.5)], ids=["lasso", "net"])
def test_a_matrix_far_too_large_to_be_dense(penalty):
    """It would take 80 GB."""
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((100_000, 100_000), density=2e-5, format="csc", rng=rng)
    y = X[:, :10] @ np.full(10, 50.0) + 0.01 * rng.normal(size=100_000)
    path = jsr.path(X, y, penalty, n_lams=3, lam_min_ratio=0.2)
    assert jsr.refit(X, y, path[-1]).objective < path.objective[-1]


@pytest.mark.slow
def test_the_gradient_of_a_path_does_not_hold_the_entries_for_each_lam():
    X = scipy.sparse.random_array((2000, 2000), density=0.25, rng=np.random.default_rng(0))
    gradient = jax.jit(jax.grad(lambda y: jsr.path(X, y).coef.sum()))
    memory = gradient.lower(np.ones(2000)).compile().memory_analysis().temp_size_in_bytes
    assert memory < 20 * 8 * X.nnz


def test_errors():
    X, y = data()
    with pytest.raises(ValueError, match="dense X"):
        jsr.path(scipy.sparse.csr_array(X), y, jsr.Ridge(), solver="exact")
    with pytest.raises(ValueError, match="X must be dense"):
        jsr.information_criterion(scipy.sparse.csr_array(X), y, jsr.Ridge())
    with pytest.raises(TypeError, match="only X may be"):
        jsr.path(X, scipy.sparse.csr_array(y[:, None]))
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 3\] is nan"):
        jsr.lambda_max(scipy.sparse.csr_array(X), y)
