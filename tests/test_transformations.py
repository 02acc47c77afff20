"""jit, vmap and lax.map give what a loop gives, and keep a bad fit to itself."""

import re

import jax
import numpy as np
import pytest
from helpers import (
    FRACTIONS,
    METHODS,
    PENALTIES,
    TALL,
    VERY_WIDE,
    WIDE,
    Problem,
    assert_close,
    compilations,
    option_values,
    regression,
    sampled,
    stack,
)

import jstructreg as jsr
from jstructreg.backend import device

ARGUMENTS = ["X", "y", "lams", "sample_weight", "weights"]


def arguments(seed, shape=TALL):
    (X, y), values = regression(shape, seed=seed), option_values(shape, seed)
    weights = {name: values[name] for name in ("sample_weight", "weights")}
    return {"X": X, "y": y, "lams": FRACTIONS * (1 + seed / 3), **weights}


def solving(penalty=jsr.Lasso, **options):
    def path(given):
        X, y, lams, sample_weight, weights = (given[name] for name in ARGUMENTS)
        return jsr.path(
            X, y, penalty(weights=weights), lams=lams, sample_weight=sample_weight, tol=1e-12,
            **options,
        )  # fmt: skip

    return path


def varying(names, size, shape=TALL):
    """The arguments that all replicates share, and each one's own."""
    own = [{name: arguments(seed, shape)[name] for name in names} for seed in range(size)]
    return arguments(0, shape), own


def assert_same_fits(actual, expected):
    assert actual.converged.all()
    for field in ("coef", "intercept", "lam", "objective", "df"):
        assert_close(getattr(actual, field), getattr(expected, field), 1e-5)


@pytest.fixture
def lockstep(monkeypatch):
    """Take the route of an accelerator, on which the fits of a batch advance together."""
    jax.clear_caches()
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    yield
    jax.clear_caches()


def test_jit():
    path = solving()
    assert_same_fits(jax.jit(path)(arguments(0)), path(arguments(0)))


@pytest.mark.slow
def test_lax_map():
    path, (shared, own) = solving(), varying(["y", "lams"], 3)
    fits = jax.lax.map(lambda part: path(shared | part), stack(own))
    assert_same_fits(fits, stack([path(shared | part) for part in own]))


@pytest.mark.parametrize(
    ("name", "penalty", "solver"),
    sampled(
        ARGUMENTS,
        [("lasso", "auto"), ("ridge", "auto"), ("net", "auto")],
        fast=[(name, "lasso", "auto") for name in ARGUMENTS],
    ),
)
def test_vmap_equals_a_loop_and_flags_bad_values_alone(name, penalty, solver):
    path, (shared, own) = solving(type(PENALTIES[penalty]), solver=solver), varying([name], 8)
    batched = jax.jit(jax.vmap(lambda part: path(shared | part)))
    clean = batched(stack(own))
    assert_same_fits(clean, stack([path(shared | part) for part in own]))

    never = {"X": np.inf, "y": -np.inf}.get(name, -1.0)
    for value in (np.nan, never):
        spoilt = stack(own)
        spoilt[name][5, 1] = value
        fits = batched(spoilt)
        bad = np.zeros((8, 4), bool)
        bad[5, 1 if name == "lams" else slice(None)] = True
        np.testing.assert_array_equal(fits.status, bad * jsr.Status.BAD_INPUT)
        for field in (fits.coef, fits.intercept, fits.objective, fits.gap):
            assert np.isnan(field[bad]).all()
        assert_close(fits.coef[~bad], clean.coef[~bad], 1e-5)
        others = np.arange(8) != 5
        np.testing.assert_array_equal(fits.n_steps[others], clean.n_steps[others])
        assert fits.n_steps[5].sum() <= 2 * clean.n_steps[5].sum()


@pytest.mark.parametrize(
    ("outer", "inner"),
    sampled(
        ["X", "y", "weights"], ["y", "sample_weight"], fast=[("X", "y"), ("y", "sample_weight")]
    ),
)
def test_nested_vmap(outer, inner):
    path, (shared, rows), (_, columns) = solving(), varying([outer], 2), varying([inner], 3)

    def both(row, column):
        return path(shared | row | column)

    fits = jax.vmap(jax.vmap(both, (None, 0)), (0, None))(stack(rows), stack(columns))
    assert_same_fits(fits, stack([stack([both(r, c) for c in columns]) for r in rows]))


def test_vmap_over_the_lam_of_a_fit():
    problem = Problem(*regression())
    fits = jax.vmap(problem.fit)(problem.top * FRACTIONS)
    problem.check(fits)


@pytest.mark.parametrize(
    ("n", "p", "solver"),
    sampled([WIDE, VERY_WIDE], ["auto", "fista"], fast=[(*VERY_WIDE, "auto")]),
)
def test_each_replicate_gets_its_own_default_grid(n, p, solver):
    X, Y = regression((n, p), responses=(3,))
    fits = jax.vmap(lambda y: jsr.path(X, y, n_lams=20, solver=solver), 1)(Y)
    for i, y in enumerate(Y.T):
        problem = Problem(X, y)
        assert_close(fits.lam[i], problem.top * np.geomspace(1, 1e-2, 20))
        problem.check(fits[i], oracle=False)


@pytest.mark.parametrize(
    ("name", "n", "p", "penalty", "solver"),
    sampled(
        ["y", "X"],
        [TALL, VERY_WIDE],
        METHODS[:3],
        fast=[("y", *TALL, "lasso", "auto"), ("X", *TALL, "lasso", "fista")],
    ),
)
def test_lockstep_batches(lockstep, name, n, p, penalty, solver):
    path = solving(type(PENALTIES[penalty]), solver=solver)
    shared, own = varying([name], 4, (n, p))
    own[3][name][1] = np.nan
    fits = jax.vmap(lambda part: path(shared | part))(stack(own))
    assert np.all(fits.status[3] == jsr.Status.BAD_INPUT) and np.isnan(fits.coef[3]).all()
    for i in range(3):
        given = shared | own[i]
        del given["lams"]
        Problem(penalty=PENALTIES[penalty], **given).check(fits[i], 1e-12, oracle=p < n)


def test_other_bad_values_are_flagged_under_a_transformation():
    X, y = regression()
    good = {"lower": -1.0, "l1_ratio": 0.5, "offset": 0.0, "weight": 1.0, "init": 0.0, "tol": 1e-4}
    bad = [
        {"lower": 0.5},
        {"lower": np.nan},
        {"l1_ratio": 1.5},
        {"offset": np.inf},
        {"weight": 0.0},
        {"init": np.nan},
        {"tol": np.nan},
    ]

    def fit(given):
        return jsr.fit(
            X, y, jsr.ElasticNet(given["l1_ratio"]), lam=0.1, bounds=(given["lower"], None),
            offset=given["offset"] + 0 * y, sample_weight=given["weight"] + 0 * y,
            init=given["init"] + 0 * X[0], tol=given["tol"],
        )  # fmt: skip

    fits = jax.vmap(fit)(stack([good | change for change in [{}, *bad]]))
    assert fits.status.tolist() == [jsr.Status.CONVERGED] + [jsr.Status.BAD_INPUT] * len(bad)
    assert np.isnan(fits.coef[1:]).all() and np.isfinite(fits.coef[0]).all()


def test_a_transformed_call_never_warns():
    X, y = regression()
    fit = jax.jit(lambda y: jsr.fit(X, y, lam=0.01, solver="fista", max_steps=1))(y)
    assert fit.status == jsr.Status.MAX_STEPS


def test_new_numbers_never_recompile():
    def call(seed, lam):
        options = option_values(seed=seed)
        penalty = jsr.ElasticNet(0.9 - seed / 200, options.pop("weights"))
        X, y = regression(seed=seed)
        return jsr.fit(
            X, y, penalty, lam=lam, tol=1e-4 + seed / 1e6, max_steps=999 + seed, **options
        )

    with compilations() as first:
        call(0, 0.5)
    live = len(jax.live_arrays())
    with compilations() as later:
        for seed, lam in enumerate([1, np.float32(0.3), *np.geomspace(1, 0.01, 98)]):
            call(seed, lam)
    assert first and not later
    assert len(jax.live_arrays()) <= live


def test_new_grids_never_recompile():
    path = solving()
    path(arguments(0))
    with compilations() as seen:
        for seed in range(1, 5):
            path(arguments(seed))
    assert not seen


def assert_full_precision(function, *given):
    products = re.findall(r"stablehlo\.dot_general.*", jax.jit(function).lower(*given).as_text())
    assert products
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize(
    ("n", "p", "penalty", "solver"),
    sampled([TALL, VERY_WIDE], METHODS[:3], fast=[(*VERY_WIDE, *method) for method in METHODS[:3]]),
)
def test_every_product_asks_for_full_precision(n, p, penalty, solver):
    """Accelerators otherwise multiply float32 matrices with ten bits of mantissa."""
    X, y = regression((n, p), dtype="float32")
    path = solving(type(PENALTIES[penalty]), solver=solver)

    def predictions(y):
        return path(arguments(0, (n, p)) | {"X": X, "y": y}).predict(X)

    assert_full_precision(jax.vmap(predictions), np.stack([y, y]))


def test_the_other_entry_points_ask_for_full_precision(lockstep):
    def others(X, y):
        return (
            jsr.lambda_max(X, y, unpenalized=[0]),
            jsr.exact_path(X, y).at(FRACTIONS),
            jsr.path(X, y, jsr.ElasticNet()),
        )

    assert_full_precision(others, *regression(dtype="float32"))


def test_a_batch_too_large_for_memory_is_refused():
    X, _ = regression(VERY_WIDE)
    Y = jax.ShapeDtypeStruct((10**8, len(X)), float)
    with pytest.raises(MemoryError, match=r"GB.*split the batch"):
        jax.eval_shape(jax.vmap(lambda y: jsr.path(X, y)), Y)


@pytest.mark.slow
def test_no_tracer_leaks():
    with jax.checking_leaks():
        path, (shared, own) = solving(), varying(["y"], 2)
        assert jax.vmap(lambda part: path(shared | part))(stack(own)).converged.all()
