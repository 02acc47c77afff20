"""Implicit derivatives against central differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from helpers import FRACTIONS, TALL, regression
from jax.experimental.sparse import BCOO

import jstructreg as jsr

N, P = TALL
GROUPS = np.arange(P) // 3
EXACT = {"tol": 1e-13}
slow = pytest.mark.slow


def summary(fit):
    return jnp.concatenate([x.ravel() for x in (fit.coef, fit.intercept, fit.objective, fit.lam)])


def assert_derivatives(function, *arguments, step=1e-6, tolerance=2e-5):
    """Forward along one random direction, and reverse against forward."""
    rng = np.random.default_rng(1)
    arguments = jax.tree.map(lambda x: np.asarray(x, float), arguments)

    def direction(x):
        return np.where(np.isfinite(x), x, 0) * rng.uniform(-1, 1, x.shape) if x.ndim else 0.7 * x

    def moved(distance):
        return jax.tree.map(lambda x, move: x + distance * move, arguments, moves)

    @jax.jit
    def both_modes(arguments):
        value, forward = jax.linearize(function, *arguments)
        probe = jnp.sin(jnp.arange(value.size) + 1.0).reshape(value.shape)
        return value, forward(*moves), probe, jax.linear_transpose(forward, *arguments)(probe)

    moves = jax.tree.map(direction, arguments)
    _, tangent, probe, gradient = both_modes(arguments)
    differences = (both_modes(moved(step))[0] - both_modes(moved(-step))[0]) / (2 * step)
    assert np.abs(differences).max() > 1e-3
    np.testing.assert_allclose(tangent, differences, atol=tolerance * np.abs(differences).max())
    reverse = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(moves)))
    np.testing.assert_allclose(reverse, np.vdot(probe, tangent), 1e-6)


class Berhu(jsr.Penalty):
    def value(self, coef, lam=1.0):
        return lam * jnp.sum(jnp.abs(coef) + jnp.maximum(jnp.abs(coef) - 0.5, 0) ** 2)

    def prox(self, point, step, lam=1.0):
        size, level = jnp.abs(point), step * lam
        return jnp.sign(point) * jnp.maximum(jnp.minimum(size - level, size / (1 + 2 * level)), 0)


RISING = np.linspace(0.6, 1.4, P)
PENALTIES = {
    "lasso": (jsr.Lasso, np.where(np.arange(P) == 4, np.inf, RISING)),
    "ridge": (jsr.Ridge, RISING),
    "net": (lambda w: jsr.ElasticNet(w[0], w), RISING),
    "group": (lambda w: jsr.GroupLasso(GROUPS, w), RISING[::3] * 2),
    "sparse-group": (lambda w: jsr.SparseGroupLasso(GROUPS, w[0], w), RISING[::3]),
    "fused": (lambda w: jsr.FusedLasso(w[0] / 2, w), RISING[1:]),
    "pure-fusion": (lambda w: jsr.FusedLasso(0.0, w), RISING[1:]),
    "slope": (jsr.Slope, RISING[::-1] ** 2),
    "nuclear": (lambda _: jsr.NuclearNorm(), 1.0),
    "mcp": (jsr.MCP, 30.0),
    "scad": (jsr.SCAD, 30.0),
    "own": (lambda _: Berhu(), 1.0),
}
LOSSES = {
    "squared": (lambda _: jsr.Squared(), lambda y: y),
    "huber": (lambda number: jsr.Huber(3 * number), lambda y: y),
    "logistic": (lambda _: jsr.Logistic(), lambda y: y + 2 * np.sin(99 * y) > 2),
    "poisson": (lambda _: jsr.Poisson(), lambda y: np.round(np.exp(y / 5))),
    "multinomial": (
        lambda _: jsr.Multinomial(3),
        lambda y: np.digitize(y + np.sin(99 * y), [0, 3]),
    ),
    "cox": (lambda _: jsr.Cox(), lambda y: np.c_[np.round(9 * np.sin(y) - y), np.cos(9 * y) < 0.6]),
    "quantile": (jsr.Quantile, lambda y: y),
    "hinge": (lambda _: jsr.Hinge(), lambda y: y + 2 * np.sin(99 * y) > 2),
}
PAIRS = [
    *((penalty, "squared") for penalty in PENALTIES),
    *(("lasso", loss) for loss in list(LOSSES)[1:]),
    *zip(
        ["ridge", "slope", "group", "nuclear", "fused", "mcp", "ridge", "net"],
        ["hinge", "logistic", "cox", "multinomial", "poisson", "huber", "logistic", "quantile"],
        strict=True,
    ),
]


@pytest.mark.parametrize(
    ("penalty", "loss"),
    [pytest.param(*pair, marks=() if pair == ("group", "squared") else slow) for pair in PAIRS],
)
def test_every_input_at_once(penalty, loss):
    (make_penalty, weights), (make_loss, respond) = PENALTIES[penalty], LOSSES[loss]
    X, y = regression(responses=(3,) * (penalty == "nuclear" and loss == "squared"))
    y, rng = respond(y), np.random.default_rng(2)
    continuous = loss in ("squared", "huber", "poisson", "quantile")
    standardize = PAIRS.index((penalty, loss)) % 2 == 1

    def fit(X, own_y, lams, weights, number, sample_weight, offset):
        path = jsr.path(
            X, own_y if continuous else y, make_penalty(weights), lams=lams, loss=make_loss(number),
            sample_weight=sample_weight, offset=offset, standardize=standardize, **EXACT,
        )  # fmt: skip
        return summary(path)

    lams = np.array([0.3, 0.05]) * (1 if continuous else 0.2)
    rows = rng.uniform(0.5, 2, N), 0.1 * rng.normal(size=N)
    assert_derivatives(fit, X, y, lams, weights, 0.4, *rows, step=1e-5, tolerance=2e-4)


def test_the_divergence_of_the_lasso_is_its_degrees_of_freedom():
    """Through FISTA at the default tolerance, on a working set."""
    X, y = regression((20, 400))
    lams = FRACTIONS * jsr.lambda_max(X, y)

    def fitted(y):
        path = jsr.path(X, y, lams=lams, solver="fista")
        return path.predict(X), path.df

    jacobian, df = jax.jacfwd(fitted, has_aux=True)(y)
    assert df[-1] > 5
    np.testing.assert_allclose(np.trace(jacobian, axis1=1, axis2=2), df + 1, 1e-7)


def test_a_failed_fit_alone_has_nan_derivatives():
    X, y = regression()
    Y = np.stack([y, np.where(np.arange(N) == 3, np.nan, y)])

    def slope(y, lams, read):
        return jax.grad(lambda lams: jsr.path(X, y, lams=lams).coef[read, 0])(lams)

    slopes = jax.jit(jax.vmap(slope, (0, None, None)))
    active = np.array([1e3, 0.1, np.nan])
    above, good, bad = (slopes(Y, active, read) for read in range(3))
    assert above[0].tolist() == [0, 0, 0] and good[0, 1] < 0 and good[0, ::2].tolist() == [0, 0]
    assert np.isnan([bad[0], above[1], good[1]]).all()


GRID = {"n_lams": 5, "lam_min_ratio": 0.02, **EXACT}


def knots(X, y, t):
    path = jsr.exact_path(X, y, jsr.Lasso(RISING**t), bounds=(-2 * t, None), standardize=True)
    return jnp.concatenate([path.knots, path.coef.ravel(), summary(path.at(t * FRACTIONS))])


def scaled(X, y, t):
    fit = jsr.scaled_lasso(X, y, lam=t / 2)
    return jnp.append(summary(fit), fit.sigma)


def sparse(X, y, t):
    X = BCOO((X.ravel()[::5], np.argwhere(np.ones(TALL))[::5]), shape=TALL)
    return summary(jsr.fit(X, y, lam=t / 4, standardize=True))


def folds(X, y, penalty, **options):
    selection = jsr.cross_validate(X, y, penalty, folds=3, **options, **GRID)
    return jnp.concatenate([summary(selection.best), selection.score])


ESTIMATORS = {
    "default-grid": lambda X, y, t: summary(jsr.path(X, y, jsr.ElasticNet(t), **GRID)),
    "limits": lambda X, y, t: summary(
        jsr.fit(X, y, lam=0.1, bounds=(-t, 2 * t), unpenalized=[7], intercept=False, **EXACT)
    ),
    "unpenalised": lambda X, y, t: summary(jsr.fit(X, y, lam=0.0)),
    "signal": lambda X, y, t: summary(jsr.fit(None, y, jsr.FusedLasso(), lam=t / 10)),
    "top": lambda X, y, t: jsr.lambda_max(X, y, jsr.Slope(q=t), unpenalized=[0], standardize=True),
    "top-fused": lambda X, y, t: jsr.lambda_max(X, y > 2, jsr.FusedLasso(), loss=jsr.Logistic()),
    "knots": knots,
    "constrained": lambda X, y, t: summary(jsr.fit_constrained(X, y, radius=t * np.array([4, 99]))),
    "scaled": scaled,
    "gauss": lambda X, y, t: summary(jsr.gauss_lasso(X, y, lam=t * FRACTIONS)),
    "relaxed": lambda X, y, t: summary(
        jsr.refit(X, y, jsr.fit(X, y, jsr.Slope(), lam=t / 2, **EXACT), relax=t)
    ),
    "adaptive": lambda X, y, t: summary(jsr.adaptive_lasso(X, y)),
    "piloted": lambda X, y, t: summary(
        jsr.adaptive_lasso(X, y, pilot=jsr.fit(X, y, jsr.Ridge(), lam=t), lam=t / 4)
    ),
    "criterion": lambda X, y, t: summary(jsr.information_criterion(X, y, **GRID).best),
    "linselect": lambda X, y, t: summary(jsr.linselect(X, y, refit=True, **GRID).best),
    "folds": lambda X, y, t: folds(X, y, jsr.Lasso(RISING**t)),
    "folds-relaxed": lambda X, y, t: folds(X, y, jsr.Lasso(), relax=[0, 0.5]),
    "left-out": lambda X, y, t: jsr.cross_validate(X, y, jsr.Ridge(), folds=N, lams=RISING).score,
    "sparse": sparse,
}


@slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name):
    assert_derivatives(ESTIMATORS[name], *regression(), 0.4)


@slow
def test_a_weight_of_zero_has_its_one_sided_derivative():
    X, y = regression()
    y[1], weights = np.nan, ((np.arange(N) > 1).astype(float), np.append(0, RISING[1:]))

    def first_coef(weights):
        return jsr.fit(X, y, jsr.Lasso(weights[1]), lam=0.1, sample_weight=weights[0]).coef[0]

    by_row, by_column = jax.grad(first_coef)(weights)
    steps = [(1e-5 * np.eye(N)[0], 0), (0, 1e-5 * np.eye(P)[0])]
    ahead = [first_coef((weights[0] + a, weights[1] + b)) - first_coef(weights) for a, b in steps]
    np.testing.assert_allclose([by_row[0], by_column[0]], np.array(ahead) / 1e-5, 1e-4)
    assert by_row[1] == 0


@slow
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_float32_with_many_columns(form, x64_off):
    """On its support the Lasso is ``inverse(gram) @ (X.T @ y / n - lam * signs)``."""
    X, y = regression((50, 3000))
    X = X * (np.abs(X) > 0.5)
    fit, slope = jax.jvp(lambda lam: jsr.fit(form(X), y, lam=lam).coef, (0.3,), (1.0,))
    active = np.flatnonzero(fit)
    expected = -np.linalg.solve(np.cov(X[:, active].T, bias=True), np.sign(fit[active]))
    np.testing.assert_allclose(slope[active], expected, atol=1e-3 * np.abs(expected).max())
    assert np.count_nonzero(slope) == len(active)


@slow
def test_copies_of_a_column_move_together():
    X, y = regression()
    X[:, 9] = X[:, 0]
    assert_derivatives(lambda t: jsr.fit(X, y > 2, lam=t, loss=jsr.Logistic(), **EXACT).coef, 0.02)


@slow
def test_what_has_no_derivative_says_so():
    X, y = regression()
    for message, function in {
        "first derivatives": jax.grad(lambda t: jsr.fit(X, y, lam=t).coef[0]),
        "kinked": lambda t: jsr.fit_constrained(X, y, radius=t, loss=jsr.Absolute()).coef[0],
        "pass lams": lambda t: jsr.path(t * X, y, jsr.Ridge()).coef[0, 0],
    }.items():
        with pytest.raises(NotImplementedError, match=message):
            jax.grad(function)(0.5)
    assert np.isnan(
        jax.grad(lambda t: jsr.fit(X, y, jsr.Slope(), lam=t, max_steps=1).coef[0])(0.01)
    )
