"""Hard inputs for the losses other than the squared one, and for the structured penalties.

A few pairs stand for all. Most tests share one program for each pair, and vary only its values.
"""

import jax
import numpy as np
import pytest
from helpers import assert_close, compilations, may_fall_short, sampled
from oracle import LOSSES, PENALTIES, TALL, WIDE, Oracle, entries, labels, sample
from scipy import special

import jstructreg as jsr

N, P = TALL
LAMS = np.array([0.03, 0.3, 0.003, 0.03])
LOGISTIC = ("logistic", "lasso", "float32")
PAIRS = [
    LOGISTIC,
    ("poisson", "net", "float64"),
    ("quantile", "lasso", "float64"),
    ("hinge", "group", "float32"),
    ("cox", "slope", "float64"),
    ("huber", "fused", "float32"),
    ("squared", "sparse group", "float32"),
    ("multinomial", "rows", "float64"),
    ("squared matrix", "nuclear", "float32"),
]


class Pair:
    def __init__(self, loss, penalty, dtype):
        self.name, self.dtype = loss, dtype
        self.loss, self.penalty = LOSSES[loss], PENALTIES[penalty](P)

    def data(self, seed=0):
        return sample(self.name, seed=seed)

    def oracle(self, X, y, weight=None, loss=None):
        """One weight is 0 by default, since the first such weight compiles a program."""
        weight = 1.0 * (np.arange(N) != 7) if weight is None else weight
        X, y, loss = X.astype(self.dtype), y.astype(self.dtype), loss or self.loss
        return Oracle(X, y, self.penalty, loss=loss, sample_weight=weight)

    def path(self, X, y, lams=LAMS, loss=None):
        X, y, weight = X.astype(self.dtype), y.astype(self.dtype), 1.0 * (np.arange(N) != 7)
        return jsr.path(X, y, self.penalty, loss=loss or self.loss, sample_weight=weight, lams=lams)

    def check(self, *data, lams=LAMS):
        oracle = self.oracle(*data)
        oracle.check(fits := oracle.path(lams=lams))
        return fits


@pytest.fixture(params=sampled([(pair,) for pair in PAIRS], fast=[(LOGISTIC,)]), ids="-".join)
def pair(request):
    return Pair(*request.param)


def only(*losses):
    chosen = [(pair,) for pair in PAIRS if pair[0] in losses]
    fast = [one for one in chosen if one == (LOGISTIC,)]
    return pytest.mark.parametrize("pair", sampled(chosen, fast=fast), indirect=True, ids="-".join)


def test_lams_in_any_order_and_new_values_never_recompile(pair):
    pair.check(*pair.data())
    with compilations() as seen:
        pair.path(*pair.data(seed=1), 2 * LAMS)
    assert not seen


@only(*(loss for loss, penalty, _ in PAIRS if penalty != "net"))
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_X_does_not_matter(pair, unit):
    X, y = pair.data()
    fits, expected = pair.path(unit * X, y, unit * LAMS), pair.path(X, y)
    assert_close(fits.objective, expected.objective, 2e-4)
    assert_close(unit * fits.coef, expected.coef, 0.05)


@only("quantile", "huber", "squared", "squared matrix")
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_y_does_not_matter(pair, unit):
    (X, y), loss = pair.data(), jsr.Huber(0.5 * unit) if pair.name == "huber" else None
    lam_unit = 1 if pair.name == "quantile" else unit
    fits, expected = pair.path(X, unit * y, lam_unit * LAMS, loss), pair.path(X, y)
    assert_close(fits.objective, unit * lam_unit * np.asarray(expected.objective, float), 2e-4)


def test_columns_of_very_different_scales(pair):
    X, y = pair.data()
    oracle = pair.oracle(X * np.random.default_rng(0).permutation(np.logspace(-4, 4, P)), y)
    with may_fall_short():
        oracle.check(oracle.path(lams=LAMS), converged=pair.penalty.separable)


def test_constant_columns(pair):
    X, y = pair.data()
    X[:, 0], X[:, 5], X[:, 9] = 0, 0.3, np.arange(N) == 7
    fits = pair.check(X, y)
    if not isinstance(pair.penalty, jsr.FusedLasso):  # which ties them to their neighbours
        assert not np.asarray(fits.coef)[:, [0, 5, 9]].any()


def test_all_columns_constant(pair):
    X, y = pair.data()
    assert not pair.check(np.ones_like(X), y).coef.any()


def test_dependent_columns(pair):
    X, y = pair.data()
    X[:, 1], X[:, 6], X[:, 7] = X[:, 0], -X[:, 2], X[:, 3] + X[:, 4]
    pair.check(X, y)


def test_ties_in_a_binary_design(pair):
    X, y = pair.data()
    pair.check(X > 0, np.round(y))


def test_rows_of_no_weight_may_hold_anything(pair):
    X, y = pair.data()
    X[7], y[7] = 1e6, np.nan
    pair.check(X, y)


def test_two_or_three_rows(pair):
    X, y = pair.data()
    kinds = y[:, 1] if pair.name == "cox" else np.reshape(y, (N, -1))[:, 0]
    rows = np.unique(kinds, return_index=True)[1][-getattr(pair.loss, "n_classes", 2) :]
    pair.check(X, y, np.isin(np.arange(N), rows) * 1.0)


def test_integer_weights_repeat_rows(pair):
    """Cox's objective differs by a constant, and Efron's rule counts ties, so it is left out."""
    X, y = pair.data()
    counts = np.resize([2, 0, 1, 0, 2, 0], N)
    fits = pair.check(X, y, 1.0 * counts)
    rows = np.resize(np.repeat(np.arange(N), counts), N)
    repeated = pair.check(X[rows], y[rows], 1.0 * (np.arange(N) < counts.sum()))
    if pair.name != "cox":
        assert_close(repeated.objective, fits.objective, 2e-4)


@only("quantile", "huber", "squared", "poisson", "squared matrix")
def test_a_constant_response(pair):
    X, y = pair.data()
    fits = pair.path(X, np.full_like(y, 3))
    assert fits.converged.all() and not fits.coef.any()
    assert_close(fits[0].predict(X, kind="response"), np.full_like(y, 3), 1e-6)


def test_one_huge_value_gives_an_answer_or_a_flag(pair):
    X, y = pair.data()
    X[3, 2] = 1e12
    with may_fall_short():
        fits = pair.path(X, y)
    # With that column's coefficient at 0, the value has no effect.
    without = pair.path(X * (np.arange(P) != 2), y)
    if not isinstance(pair.penalty, jsr.FusedLasso):
        assert np.all(~fits.converged | (fits.objective <= 1.001 * without.objective))
    assert np.all(~fits.converged | np.isfinite(fits.objective))


@only("poisson")
@pytest.mark.parametrize("count", [1e6, 1e15])
def test_one_huge_count_gives_an_answer_or_a_flag(pair, count):
    X, y = pair.data()
    y[3] = count
    with may_fall_short():
        fits = pair.path(X, y, count * LAMS / 10)
    for fit in (fit for fit in entries(fits) if fit.converged):
        rows = special.kl_div(y, np.exp(X @ fit.coef + fit.intercept))
        expected = np.delete(rows, 7).mean() + pair.penalty.value(fit.coef, fit.lam)
        assert_close(fit.objective, expected)
        assert fit.gap <= 1e-4 * fit.objective


@only("logistic", "hinge")
def test_any_two_labels_give_the_same_fit(pair):
    X, y = pair.data()
    np.testing.assert_array_equal(pair.path(X, 2 * y - 1).coef, pair.path(X, y).coef)


@only("logistic")
def test_a_huge_lam_leaves_the_log_odds(pair):
    y = np.resize([0, 1, 1, 0, 1, 1, 0, 1, 1, 1], N)
    fits = pair.oracle(pair.data()[0], y, 1.0 * (np.arange(N) >= 10)).path(lams=1e6 * LAMS)
    assert not fits.coef.any()
    assert_close(fits.intercept, np.full(4, np.log(7 / 3)), 1e-5)


def separated(name, X):
    """A response that the first column predicts perfectly."""
    rank = np.argsort(np.argsort(X[:, 0]))
    if name == "cox":
        return np.column_stack([N - rank, np.ones(N)])
    return rank * getattr(LOSSES[name], "n_classes", 2) // N


@only("logistic", "hinge", "multinomial", "cox")
def test_separation_is_finite_for_a_positive_lam(pair):
    X = pair.data()[0]
    pair.check(X, separated(pair.name, X), lams=LAMS / 10)


def test_lam_zero_is_the_unpenalised_fit(pair):
    pair.check(*pair.data(), lams=LAMS * [1, 0, 1, 1])


@only("logistic", "multinomial", "cox", "poisson")
def test_separation_at_lam_zero_has_no_finite_solution(pair):
    X, y = pair.data()
    if pair.name == "poisson":
        X[:, 0] = (y == 0) & (np.arange(N) % 2 == 0)
    else:
        y = separated(pair.name, X)
    with pytest.warns(jsr.ConvergenceWarning, match="(?i)unbounded"):
        fits = pair.path(X, y, LAMS * [1, 0, 1, 1])
    assert fits.status.tolist() == [jsr.Status.UNBOUNDED * (k == 1) for k in range(4)]


@pytest.mark.slow
def test_an_unpenalised_column_that_separates_is_flagged():
    X = sample("logistic")[0]
    with pytest.warns(jsr.ConvergenceWarning):
        fit = jsr.fit(X, separated("logistic", X), loss=jsr.Logistic(), lam=0.1, unpenalized=[0])
    assert fit.status == jsr.Status.UNBOUNDED


@pytest.mark.slow
def test_a_refit_that_separates_is_flagged():
    X = sample("logistic")[0]
    fit = jsr.fit(X, y := separated("logistic", X), loss=jsr.Logistic(), lam=0.05)
    with pytest.warns(jsr.ConvergenceWarning):
        assert jsr.refit(X, y, fit).status == jsr.Status.UNBOUNDED


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "penalty"), [("squared", "slope"), ("huber", "group")])
def test_lam_zero_on_wide_data_interpolates_with_the_least_norm(loss, penalty):
    X, y = sample(loss, WIDE)
    fit = jsr.fit(X, y, PENALTIES[penalty](WIDE[1]), loss=LOSSES[loss], lam=0)
    assert_close(fit.coef, np.linalg.lstsq(X - X.mean(0), y - y.mean())[0], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "penalty", "n", "p"),
    [
        ("logistic", jsr.FusedLasso(0.5), 2, 1),
        ("absolute", jsr.Slope(), 1, 3),
        ("cox", jsr.GroupLasso(["a"]), 2, 1),
    ],
    ids=["logistic", "absolute", "cox"],
)
def test_the_smallest_shapes(loss, penalty, n, p):
    y = np.array([[2.0, 1], [1, 1]]) if loss == "cox" else np.array([1.0, 0])
    X = np.array([[1.0, -2, 3], [-0.5, 1, 2]])[:n, :p]
    fits = jsr.path(X, y[:n], penalty, loss=LOSSES[loss], lams=LAMS)
    if n == 1:
        assert not fits.coef.any() and np.all(fits.intercept == 1)
    else:
        twin = jsr.Lasso(getattr(penalty, "l1_ratio", 1.0))
        Oracle(X, y, twin, loss=LOSSES[loss]).check(fits)


@pytest.mark.slow
def test_a_far_column_and_close_times_survive_the_cast_to_float32(x64_off):
    X, y = sample("cox")
    far, late = X + 1.7e9 * (np.arange(P) == 0), y + [1.7e9, 0]
    fits = jsr.path(far, late, loss=jsr.Cox(), lams=LAMS)
    Oracle(X, y, jsr.Lasso(), loss=jsr.Cox()).check(fits)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["quantile", "logistic"])
def test_far_data_survive_the_cast_to_float32(x64_off, loss):
    (X, y), shift = sample(loss), 1e6 * (loss == "quantile")
    far, oracle = X + 1.7e9 * (np.arange(P) == 0), Oracle(X, y, jsr.Lasso(), loss=LOSSES[loss])
    fit = jsr.fit(far, y + shift, loss=LOSSES[loss], lam=0.03)
    coef, intercept = oracle.solve(0.03)
    assert_close(fit.objective, oracle.objective(coef, intercept, 0.03), 2e-4)
    np.testing.assert_allclose(fit.predict(far), X @ coef[:, 0] + intercept + shift, 2e-7, 0.05)


@pytest.mark.slow
def test_one_large_group_among_singletons():
    X, y = sample("squared", (30, 700))
    groups = np.random.default_rng(0).permutation([f"g{max(j, 499)}" for j in range(700)])
    weights = np.where(np.unique(groups) == "g499", 8.0, 1.0)
    oracle = Oracle(X, y, jsr.GroupLasso(groups, weights))
    oracle.check(fits := oracle.path(n_lams=4))
    assert fits.df[-1] > 500


@pytest.mark.parametrize(
    ("loss", "penalty"),
    sampled(
        [("logistic", "group"), ("quantile", "fused"), ("cox", "mcp"), ("multinomial", "nuclear")],
        fast=[("logistic", "group")],
    ),
)
def test_a_jitted_vmap_flags_bad_replicates_alone(loss, penalty):
    X, penalty, options = sample(loss)[0], PENALTIES[penalty](P), {"loss": LOSSES[loss]}
    Y = np.stack([np.roll(sample(loss)[1], shift, axis=0) for shift in range(8)])
    Y[2, 5], Y[6] = np.nan, np.inf if loss == "quantile" else 0
    batch = jax.jit(jax.vmap(lambda y: jsr.path(X, y, penalty, lams=LAMS, **options)))
    fits, good = batch(Y), np.array([0, 1, 3, 4, 5, 7])
    assert np.all(fits.status[2::4] == jsr.Status.BAD_INPUT) and np.isnan(fits.coef[2::4]).all()
    assert not fits.n_steps[2::4].any()
    clean = batch(Y[[0, 1, 0, 3, 4, 5, 0, 7]])
    for field in ("coef", "n_steps"):
        np.testing.assert_array_equal(getattr(fits, field)[good], getattr(clean, field)[good])
    Oracle(X, Y[7], penalty, **options).check(fits[7])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "make_loss", "make_penalty"),
    [
        ("quantile", jsr.Quantile, lambda x: jsr.SparseGroupLasso(labels(P), x)),
        ("huber", jsr.Huber, lambda x: jsr.FusedLasso(x - 0.2)),
        ("cox", lambda _: jsr.Cox(), lambda x: jsr.Slope(q=x)),
    ],
    ids=["quantile", "huber", "cox"],
)
def test_vmap_over_everything_equals_plain_calls(loss, make_loss, make_penalty):
    def path(X, y, weight, x):
        options = {"loss": make_loss(x), "sample_weight": weight, "tol": 1e-9}
        return jsr.path(X, y, make_penalty(x), n_lams=4, lam_min_ratio=0.05, **options)

    X, Y = (np.stack(arrays) for arrays in zip(sample(loss), sample(loss, seed=1), strict=True))
    given = X, Y, np.random.default_rng(0).uniform(0.2, 3, (2, N)), np.array([0.2, 0.7])
    fits = jax.vmap(path)(*given)
    assert fits.converged.all()
    for k, own in enumerate(zip(*given, strict=True)):
        plain = path(*own)
        for field in ("lam", "objective", "coef", "df"):
            assert_close(getattr(fits, field)[k], getattr(plain, field), 1e-4)
