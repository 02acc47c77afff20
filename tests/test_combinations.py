"""Any loss with any penalty, against cvxpy.

Each pair compiles a program, so the shapes, float types and options rotate among the pairs.
"""

import numpy as np
import pytest
from helpers import assert_close, may_fall_short, sampled
from oracle import MATRIX_LOSSES, TALL, VECTOR_LOSSES, WIDE, case, entries

import jstructreg as jsr

SHARED = ["lasso", "group", "ridge", "sparse group", "net"]
OPTIONS = {
    "plain": (),
    "rows": ("sample_weight", "offset"),
    "columns": ("standardize", "unpenalized"),
    "limits": ("intercept", "weights", "bounds"),
    "all": ("sample_weight", "offset", "standardize", "unpenalized", "weights", "bounds"),
}
SHAPES = {"tall": TALL, "wide": WIDE, "very wide": (30, 1200)}


def rotated(losses, penalties, shapes=("tall", "wide")):
    return [
        (
            loss,
            penalty,
            shapes[(i + j // 2) % len(shapes)],
            ("float64", "float32")[(i // 2 + j) % 2],
            list(OPTIONS)[(i + j) % len(OPTIONS)],
        )
        for i, loss in enumerate(losses)
        for j, penalty in enumerate(penalties)
    ]


def grid(cases, fast):
    return sampled(cases, fast=[one for one in cases if one[:2] in fast])


CONVEX = [
    *rotated(VECTOR_LOSSES, [*SHARED, "fused", "slope", "variation"]),
    *rotated(MATRIX_LOSSES, [*SHARED, "rows", "nuclear"]),
    ("quantile matrix", "nuclear", "tall", "float64", "rows"),
    ("breslow", "lasso", "tall", "float64", "all"),
    ("squared", "sparse group", "very wide", "float64", "all"),
    ("logistic", "net", "very wide", "float64", "all"),
    ("quantile", "group", "very wide", "float32", "plain"),
]
CONCAVE = rotated(VECTOR_LOSSES | MATRIX_LOSSES, ["mcp", "scad"], shapes=["tall"])
CONCAVE = [one for k, one in enumerate(CONCAVE) if k % 4 in (0, 3)]
CONCAVE += [("squared", "scad", "wide", "float64", "all")]
NAMES = "loss", "penalty", "shape", "dtype", "options"


def assert_lambda_max_is_sharp(oracle, top):
    """Or, for a kinked loss, that it is an upper bound."""
    near = entries(oracle.path(n_lams=5, lam_min_ratio=0.99))
    assert near[0].lam == top
    assert oracle.size(near[0].coef) <= 1e-5 * np.abs(near[0].coef).max()
    above, below = (oracle.size(oracle.solve(top * factor)[0]) for factor in (1.01, 0.99))
    assert above < 1e-5
    assert oracle.is_kinked or (below > 100 * above and oracle.size(near[-1].coef) > 0)


def assert_structure_is_exact(oracle, fit):
    """What cvxpy nearly holds at 0 or ties, the fit holds or ties exactly."""
    coef = oracle.solve(fit.lam)[0]
    if np.abs(coef).max() > 1e-4:
        assert fit.df <= oracle.df(coef, 1e-8)
        assert oracle.is_kinked or fit.df >= oracle.df(coef, 1e-3)


@pytest.mark.parametrize(
    NAMES,
    grid(
        CONVEX,
        fast=[
            ("logistic", "group"),
            ("hinge", "ridge"),
            ("huber", "net"),
            ("multinomial", "nuclear"),
        ],
    ),
)
def test_a_convex_pair(loss, penalty, shape, dtype, options):
    oracle = case(loss, penalty, SHAPES[shape], dtype, OPTIONS[options])
    fits = oracle.path(n_lams=5)
    assert fits.coef.dtype == fits.objective.dtype == dtype
    oracle.check(fits)
    assert fits.df.tolist() == [oracle.df(fit.coef) for fit in entries(fits)]

    with may_fall_short():
        oracle.check(oracle.path(n_lams=5, max_steps=3), converged=False)
    if penalty != "ridge":
        assert_lambda_max_is_sharp(oracle, entries(fits)[0].lam)
    if dtype == "float64":
        tight = oracle.path(n_lams=5, lam_min_ratio=0.05, tol=1e-8)
        oracle.check(tight, 1e-8 if oracle.has_gap else 1e-7)
        for fit in entries(tight)[1:]:
            assert_structure_is_exact(oracle, fit)


@pytest.mark.parametrize(NAMES, grid(CONCAVE, fast=[("logistic", "scad")]))
def test_a_concave_penalty_is_stationary_and_beats_the_lasso(loss, penalty, shape, dtype, options):
    oracle = case(loss, penalty, SHAPES[shape], dtype, OPTIONS[options])
    fits = oracle.path(n_lams=5, lam_min_ratio=0.1)
    assert fits.coef.dtype == dtype
    oracle.check(fits, oracle=False)
    oracle.check(fits[1:])  # at lambda_max a kinked loss has many Lasso solutions, 0 among them
    assert fits.df.tolist() == [oracle.df(fit.coef) for fit in entries(fits)]
    assert_lambda_max_is_sharp(oracle, entries(fits)[0].lam)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    sampled(
        [
            ("logistic", "slope"),
            ("quantile", "variation"),
            ("cox", "group"),
            ("multinomial", "rows"),
        ],
        fast=[("logistic", "slope")],
    ),
)
def test_lambda_max_by_itself(loss, penalty):
    oracle = case(loss, penalty, options=OPTIONS["all"])
    top = float(oracle.lambda_max())
    above, below = (oracle.size(oracle.solve(top * factor)[0]) for factor in (1.002, 0.998))
    assert above < 1e-6 and (oracle.is_kinked or below > 100 * above)


@pytest.mark.parametrize(
    ("loss", "penalty", "dtype", "options"),
    sampled(
        [
            ("logistic", "group", "float64", "plain"),
            ("squared", "slope", "float32", "rows"),
            ("poisson", "variation", "float64", "all"),
            ("hinge", "ridge", "float64", "plain"),
            ("absolute", "lasso", "float64", "limits"),
            ("cox", "net", "float32", "columns"),
            ("multinomial", "nuclear", "float64", "rows"),
        ],
        fast=[("logistic", "group", "float64", "plain")],
    ),
)
def test_fit_constrained(loss, penalty, dtype, options):
    oracle = case(loss, penalty, TALL, dtype, OPTIONS[options])
    radii = oracle.size(oracle.solve(0)[0]) * np.array([0.5, 0, 0.05, 3, 0.2])
    fits = jsr.fit_constrained(*oracle.arguments, radius=radii, **oracle.options)
    assert fits.converged.all()
    for fit, radius in zip(entries(fits), radii, strict=True):
        assert oracle.size(fit.coef) <= radius * (1 + 1e-5) + 1e-12
        best = oracle.mean(*oracle.solve_in_ball(radius))
        assert_close(oracle.mean(fit.coef, fit.intercept), best, 3e-4)
        assert (fit.lam == 0) == (radius == radii.max())
        if radius:
            penalised = oracle.objective(*oracle.solve(fit.lam), float(fit.lam))
            assert_close(oracle.objective(fit.coef, fit.intercept, fit.lam), penalised, 3e-4)


@pytest.mark.parametrize(
    ("loss", "penalty", "dtype", "options"),
    sampled(
        [
            ("poisson", "fused", "float64", "plain"),
            ("squared", "slope", "float64", "all"),
            ("logistic", "sparse group", "float32", "rows"),
            ("quantile", "lasso", "float64", "plain"),
            ("cox", "group", "float64", "columns"),
            ("squared matrix", "nuclear", "float64", "plain"),
            ("multinomial", "mcp", "float64", "plain"),
        ],
        fast=[("poisson", "fused", "float64", "plain")],
    ),
)
def test_refit_drops_the_penalty_on_the_active_subspace(loss, penalty, dtype, options):
    oracle = case(loss, penalty, TALL, dtype, OPTIONS[options])
    fits = oracle.path(n_lams=5, lam_min_ratio=0.1, tol=1e-9 if dtype == "float64" else 1e-4)
    rows = {name: oracle.options.get(name) for name in OPTIONS["rows"]}
    refits, halves, same = (
        jsr.refit(*oracle.arguments[:2], fits, relax=relax, **rows) for relax in (0.0, 0.5, 1.0)
    )
    assert refits.converged.all() and refits.loss == oracle.loss
    assert_close(same.coef, fits.coef, 1e-3)
    assert_close(halves.coef, (refits.coef + same.coef) / 2, 1e-3)
    for fit, refit, half in zip(*map(entries, (same, refits, halves)), strict=True):
        basis, scaled = oracle.basis(fit.coef), oracle.scale.ravel() * refit.coef.T
        scaled = scaled.T.ravel()
        assert_close(basis @ np.linalg.lstsq(basis, scaled)[0], scaled, 1e-5)
        assert_close(refit.objective, oracle.mean(*oracle.solve_in_subspace(fit.coef)), 1e-4)
        for one in (refit, half):
            assert_close(one.objective, oracle.mean(one.coef, one.intercept), 1e-5)
