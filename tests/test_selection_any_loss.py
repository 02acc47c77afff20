"""The rules for choosing lam under other losses and penalties, against loops and formulas."""

import itertools

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
import statsmodels.api as sm
from helpers import assert_close, least_squares, may_fall_short, regression, sampled
from oracle import LOSSES, PENALTIES, TALL, WIDE, sample
from scipy import linalg, optimize, special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import jstructreg as jsr
from jstructreg.theory.linselect import linselect_curves

N, P = TALL
LABELS = np.random.default_rng(0).permutation(N) % 3
LAMS = np.geomspace(0.2, 0.01, 5)
OFFSET = np.random.default_rng(1).normal(size=N) / 3
KEY = jax.random.key(0)
slow = pytest.mark.slow


def mean_loss(loss, y, eta):
    eta = np.asarray(eta, float).reshape(len(y), -1)
    if isinstance(loss, jsr.Cox):
        return -sm.PHReg(y[:, 0], eta, y[:, 1], ties=loss.ties).loglike(np.ones(1)) / len(y)
    return oracle.mean_loss(loss, y, cp.Constant(eta), np.full(len(y), 1 / len(y))).value


def harrell(y, eta):
    time, event = (y[:, 0], y[:, 1]) if y.ndim == 2 else (-y, np.ones(len(y)))
    agree = [
        (1 + np.sign(eta[i] - eta[j])) / 2
        for i, j in itertools.permutations(range(len(y)), 2)
        if event[i] and (time[i] < time[j] or (time[i] == time[j] and not event[j]))
    ]
    return np.mean(agree)


def product(y, eta, weight):
    """A user's metric that feels both the coding of y and any shift of eta."""
    return weight @ (y.reshape(len(y), -1)[:, 0] * eta.reshape(len(y), -1)[:, 0])


def judge(metric, name, y, eta):
    match name:
        case "multinomial":
            mean, classes, target = special.softmax(eta, 1), eta.argmax(1), np.eye(3)[y.astype(int)]
        case "logistic" | "hinge":
            mean, classes, target = (
                special.expit(eta) if name == "logistic" else eta > 0,
                eta > 0,
                y,
            )
        case _:
            mean, target = np.exp(eta) if name == "poisson" else eta, y
    match metric:
        case None:
            return mean_loss(LOSSES[name], y, eta)
        case "mse" | "mae":
            return np.sum(np.abs(target - mean) ** (2 if metric == "mse" else 1)) / len(y)
        case "zero_one":
            return metrics.zero_one_loss(y, classes)
        case "auc":
            return 1 - metrics.roc_auc_score(y, mean if eta.ndim == 2 else eta, multi_class="ovr")
        case "cindex":
            return 1 - harrell(y, eta)
    return metric(y, eta, np.full(len(y), 1 / len(y)))


def fold_score(metric, name, y, eta, out):
    if metric is None and name in ("cox", "breslow"):
        totals = [rows.sum() * judge(None, name, y[rows], eta[rows]) for rows in (out | ~out, ~out)]
        return (totals[0] - totals[1]) / out.sum()
    return judge(metric, name, y[out], eta[out])


CROSS_VALIDATIONS = [
    ("cox", "lasso", None),
    ("cox", "ridge", "cindex"),
    ("breslow", "ridge", product),
    ("multinomial", "rows", "zero_one"),
    ("multinomial", "ridge", "auc"),
    ("multinomial", "nuclear", "mse"),
    ("hinge", "ridge", "zero_one"),
    ("poisson", "group", "mae"),
    ("huber", "slope", product),
    ("squared", "mcp", None),
]


@pytest.mark.parametrize(("name", "penalty", "metric"), sampled(CROSS_VALIDATIONS, fast=[]))
def test_cross_validation_is_a_loop_of_paths(name, penalty, metric):
    (X, y), penalty = sample(name), PENALTIES[penalty](P)
    options = {"loss": LOSSES[name], "lams": LAMS, "offset": OFFSET, "tol": 1e-9}
    chosen = jsr.cross_validate(X, y, penalty, folds=LABELS, metric=metric, **options)
    scores = []
    for out in (label == LABELS for label in range(3)):
        fits = jsr.path(X[~out], y[~out], penalty, **options | {"offset": OFFSET[~out]})
        etas = np.asarray(fits.predict(X, offset=OFFSET))
        scores.append([fold_score(metric, name, y, eta, out) for eta in etas])
    assert_close(chosen.score, np.mean(scores, 0), 1e-4)
    assert_close(chosen.score_se, stats.sem(scores), 1e-3)


LOGISTIC = {"penalty": jsr.Ridge(), "loss": jsr.Logistic(), "lams": LAMS, "tol": 1e-12}


def logistic_ridge(X, y, lam):
    return LogisticRegression(C=1 / (len(y) * lam), solver="newton-cholesky", tol=1e-12).fit(X, y)


@pytest.mark.parametrize("metric", sampled([None, "mse", "auc"], fast=[(None,)]))
def test_logistic_ridge_against_scikit_learn_in_every_coding(metric):
    X, y = sample("logistic")
    scores = [
        judge(
            metric,
            "logistic",
            y[out],
            logistic_ridge(X[~out], y[~out], lam).decision_function(X[out]),
        )
        for out, lam in itertools.product(np.arange(3)[:, None] == LABELS, LAMS)
    ]
    shuffled = []
    for coded in (y, 2 * y - 1, y > 0):
        chosen = jsr.cross_validate(X, coded, folds=LABELS, metric=metric, **LOGISTIC)
        assert_close(chosen.score, np.reshape(scores, (3, -1)).mean(0), 1e-5)
        shuffled.append(jsr.cross_validate(X, coded, folds=3, metric=metric, **LOGISTIC).score)
    np.testing.assert_array_equal(shuffled[1:], shuffled[:2])


def test_folds_share_out_a_rare_class():
    X, y = sample("logistic")[0], np.isin(np.arange(N), [3, 40]) * 1.0
    for seed in range(12):
        assert jsr.cross_validate(
            X, y, folds=3, key=jax.random.key(seed), **LOGISTIC
        ).best.converged
    with pytest.raises(ValueError, match="fold 1 holds all the rows of a class"):
        jsr.cross_validate(X, y, folds=np.where(y, 1, LABELS), **LOGISTIC)
    with pytest.raises(ValueError, match="all the rows of a class"):
        jsr.cross_validate(X, np.arange(N) == 3, **LOGISTIC)


def test_a_cox_fold_whose_training_rows_have_no_event_is_flagged():
    X, y = sample("cox")
    options = {"loss": jsr.Cox(), "lams": LAMS, "offset": OFFSET, "tol": 1e-9}
    y[LABELS == 0, 1] = 0
    assert np.isfinite(jsr.cross_validate(X, y, folds=LABELS, **options).score).all()
    y[LABELS == 1, 1] = 0
    with pytest.warns(jsr.ConvergenceWarning, match="no event"):
        chosen = jsr.cross_validate(X, y, folds=LABELS, **options)
    assert not chosen.path.converged.any() and not chosen.best.converged
    y[:, 1] = np.isin(np.arange(N), [5, 6])
    for seed in range(8):
        assert jsr.cross_validate(X, y, folds=3, key=jax.random.key(seed), **options).best.converged


@pytest.mark.parametrize(
    ("name", "metric"),
    sampled(
        [("cox", None), ("cox", "cindex"), ("multinomial", None), ("multinomial", "auc")],
        fast=[("cox", None), ("cox", "cindex")],
    ),
)
def test_a_held_out_set(name, metric):
    (X, y), new = sample(name), sample(name, seed=1)
    options = {"loss": LOSSES[name], "lams": LAMS, "offset": OFFSET, "metric": metric}
    chosen = jsr.cross_validate(X, y, validation=(*new, -OFFSET), **options)
    etas = np.asarray(chosen.path.predict(new[0], offset=-OFFSET))
    assert_close(chosen.score, [judge(metric, name, new[1], eta) for eta in etas])
    with pytest.raises(ValueError, match="validation's y must hold"):
        jsr.cross_validate(X, y, validation=(new[0], new[1] + 0.5, OFFSET), **options)


@slow
def test_a_refit_that_separates_is_never_chosen():
    (X, y), options = sample("logistic", WIDE), {"loss": jsr.Logistic(), "folds": 3}
    options["lams"] = np.geomspace(0.5, 0.005, 8)
    with pytest.warns(jsr.ConvergenceWarning, match="UNBOUNDED"):
        chosen = jsr.cross_validate(X, y, relax=[0, 0.5], **options)
    assert chosen.best.converged and chosen.path.status[-1] == jsr.Status.UNBOUNDED
    with may_fall_short():
        chosen = jsr.cross_validate(X, y, relax=[0, 1], **options)
    plain = jsr.cross_validate(X, y, **options)
    assert_close(chosen.score_grid[1], plain.score, 1e-2)
    assert chosen.best.converged and chosen.score[chosen.index] <= plain.score.min() * 1.01


@slow
def test_leaving_one_out_under_the_logistic_loss():
    X, y = sample("logistic")
    chosen, rest = jsr.cross_validate(X, y, folds=N, **LOGISTIC), ~np.eye(N, dtype=bool)
    chances = [logistic_ridge(X[r], y[r], LAMS[2]).predict_proba(X[~r])[0] for r in rest]
    assert_close(chosen.score[2], metrics.log_loss(y, chances), 1e-5)


@slow
def test_cross_validation_under_jit_and_vmap():
    X, y = sample("logistic")
    Y = np.stack([y, np.arange(N) == 3, y[::-1]])
    batch = jax.jit(jax.vmap(lambda y: jsr.cross_validate(X, y, folds=3, **LOGISTIC)))(Y)
    np.testing.assert_array_equal(batch.best.status, [0, jsr.Status.BAD_INPUT, 0])
    assert_close(batch.score[2], jsr.cross_validate(X, Y[2], folds=3, **LOGISTIC).score, 1e-6)


def steps(seed=0):
    signal = np.repeat([0.0, 4, 1], N // 3)
    return signal, signal + 0.5 * np.random.default_rng(seed).normal(size=N)


@slow
def test_cross_validation_of_a_signal():
    """A row that is left out may lie anywhere between its neighbours' fits."""
    (signal, y), labels, lams = steps(), np.arange(N) % 3, np.geomspace(0.5, 1e-3, 8)
    chosen = jsr.cross_validate(None, y, jsr.FusedLasso(), folds=labels, lams=lams, tol=1e-9)
    least, most = np.zeros((2, len(lams)))
    for out in (label == labels for label in range(3)):
        coef = np.asarray(jsr.path(None, y[~out], jsr.FusedLasso(), lams=lams).coef)
        after = np.cumsum(~out)[out]
        ends = np.sort([coef[:, np.clip(after - k, 0, 39)] for k in (0, 1)], axis=0)
        least += np.sum((y[out] - np.clip(y[out], *ends)) ** 2, axis=1) / (2 * N)
        most += np.sum(np.max((y[out] - ends) ** 2, axis=0), axis=1) / (2 * N)
    assert np.all((least - 1e-4 <= chosen.score) & (chosen.score <= most + 1e-4))
    assert np.mean((chosen.best.coef - signal) ** 2) < np.mean((y - signal) ** 2) / 2


def log_choose(p, k):
    return special.gammaln(p + 1) - special.gammaln(k + 1) - special.gammaln(p - k + 1)


def deviance(name, y, eta):
    mean, n = mean_loss(LOSSES[name], y, eta), len(y)
    if name in ("squared", "squared matrix", "huber"):
        return y.size * np.log(2 * mean * n / y.size)
    return 2 * n * (np.log(mean) if name in ("absolute", "quantile") else mean)


CRITERIA = [
    ("logistic", "lasso"),
    ("cox", "group"),
    ("multinomial", "rows"),
    ("quantile", "lasso"),
    ("huber", "fused"),
    ("squared", "slope"),
    ("squared matrix", "nuclear"),
]


@pytest.mark.parametrize(("name", "penalty"), sampled(CRITERIA, fast=[("logistic", "lasso")]))
def test_ebic_by_its_formula(name, penalty):
    case, (X, y) = oracle.case(name, penalty), sample(name)
    chosen = jsr.information_criterion(*case.arguments, loss=case.loss, lams=LAMS)
    coef, n = np.asarray(chosen.path.coef), y.size if "matrix" in name else N
    df = np.array([case.df(b) for b in coef])
    score = [deviance(name, y, eta) for eta in np.asarray(chosen.path.predict(X))]
    score += df * np.log(n) + 2 * log_choose(coef[0].size, df)
    np.testing.assert_allclose(chosen.score, np.where(df <= n / 2, score, np.inf), rtol=1e-8)


def test_a_criterion_takes_a_fit_that_separates_only_if_chance_could_not():
    rng, options = np.random.default_rng(0), {"loss": jsr.Logistic(), "kind": "aic"}
    X, options["lams"] = rng.normal(size=(40, 400)), np.geomspace(0.4, 1e-4, 20)
    y = rng.permutation(40) % 2
    chosen = jsr.information_criterion(X, y, **options)
    separates = np.all((chosen.path.predict(X) > 0) == y, axis=1)
    assert separates[-1] and not separates[chosen.index]
    X[:, 0] += 20 * y
    assert jsr.information_criterion(X, y, **options).best.table()["feature"] == ["x0"]


@pytest.mark.parametrize(
    ("name", "shape", "unpenalized"),
    sampled(
        [("poisson", TALL, None), ("cox", WIDE, None), ("multinomial", TALL, (1, 8))],
        fast=[("poisson", TALL, None)],
    ),
)
def test_ridge_is_charged_the_trace_of_its_hat_matrix(name, shape, unpenalized):
    (X, y), lams = sample(name, shape), 200 * LAMS
    chosen = jsr.information_criterion(
        X, y, jsr.Ridge(), loss=LOSSES[name], kind="aic", lams=lams, unpenalized=unpenalized
    )
    A, charged = np.c_[X, np.ones(len(X))], ~np.isin(np.arange(shape[1]), unpenalized or [])
    for lam, eta, score in zip(lams, np.asarray(chosen.path.predict(X)), chosen.score, strict=True):
        if name == "cox":
            model = sm.PHReg(y[:, 0], X, y[:, 1], ties="efron", offset=eta)
            gram, charge, intercepts = -model.hessian(np.zeros(shape[1])), charged, 0
        elif name == "poisson":
            gram, charge, intercepts = A.T * np.exp(eta) @ A, np.r_[charged, 0], 1
        else:
            rows = zip(A, special.softmax(eta, 1), strict=True)
            gram = sum(np.kron(np.outer(a, a), np.diag(m) - np.outer(m, m)) for a, m in rows)
            charge, intercepts = np.repeat(np.r_[charged, 0], 3), 2
        df = np.trace(linalg.pinvh(gram + len(y) * lam * np.diag(charge), rtol=1e-12) @ gram)
        assert_close(score, deviance(name, y, eta) + 2 * (df - intercepts), 1e-6)


@slow
@pytest.mark.parametrize("name", ["hinge", "quantile"])
def test_ridge_under_a_kinked_loss_is_charged_the_rows_at_the_kink(name):
    case, (X, y) = oracle.case(name, "ridge"), sample(name)
    chosen = jsr.information_criterion(*case.arguments, loss=case.loss, kind="aic", lams=LAMS)
    for lam, score in zip(LAMS, chosen.score, strict=True):
        coef, intercept = case.solve(lam)
        eta = (X @ coef + intercept)[:, 0]
        at_kink = np.sum(np.abs(eta - (2 * y - 1 if name == "hinge" else y)) < 1e-6)
        assert abs((score - deviance(name, y, eta)) / 2 - (at_kink - 1)) < 0.05


def test_a_criterion_for_a_signal_estimates_its_noise():
    for y in steps():
        chosen = jsr.information_criterion(None, y, jsr.FusedLasso(), kind="bic", n_lams=30)
        assert set(np.flatnonzero(np.diff(chosen.best.coef))) >= {19, 39} and chosen.best.df < 10
    coef, sigma = np.asarray(chosen.path.coef), np.median(np.abs(np.diff(y))) / 0.9538725524
    df = 1 + np.count_nonzero(np.diff(coef), axis=1)
    score = np.sum((y - coef) ** 2, axis=1) / sigma**2 + df * np.log(N)
    np.testing.assert_allclose(chosen.score, np.where(df <= N / 2, score, np.inf), rtol=1e-8)


@slow
def test_a_criterion_for_ridge_on_a_signal():
    y = steps()[1]
    chosen = jsr.information_criterion(None, y, jsr.Ridge(), kind="aic", sigma=2.0, lams=LAMS)
    df = N / (1 + N * LAMS)
    score = np.sum(y**2) * (1 - df / N) ** 2 / 4 + 2 * df
    np.testing.assert_allclose(chosen.score, np.where(df <= N / 2, score, np.inf))


def test_half_samples_hold_half_of_each_class():
    """The first column marks one of the two cases, which every other half-sample must hold."""
    X, y = np.zeros((N, 2)), np.arange(N) < 2
    X[0, 0] = X[1, 1] = 1
    found = jsr.stability_selection(X, y, loss=jsr.Logistic(), key=KEY, lams=[0.01])
    assert_close(found.frequency.sum(), 1)
    assert 0.3 < found.frequency[0, 0] < 0.7


@slow
@pytest.mark.parametrize(
    ("name", "penalty"), [("squared", "group"), ("cox", "sparse group"), ("multinomial", "rows")]
)
def test_stability_selection_lets_whole_groups_enter(name, penalty):
    rng, groups = np.random.default_rng(0), np.arange(60) // 10
    X = rng.normal(size=(200, 60))
    eta = 3 * (X[:, 20] + X[:, 21] - X[:, 43]) + rng.normal(size=200)
    y = {"cox": np.c_[-eta, rng.random(200) < 0.8], "multinomial": np.digitize(eta, [-2, 2])}
    penalty = {"group": jsr.GroupLasso(groups), "sparse group": jsr.SparseGroupLasso(groups)}.get(
        penalty, PENALTIES[penalty](60)
    )
    found = jsr.stability_selection(
        X, y.get(name, eta), penalty, loss=LOSSES[name], key=KEY, n_resamples=20, n_lams=15,
        lam_min_ratio=0.2,
    )  # fmt: skip
    assert {20, 21, 43} <= set(np.flatnonzero(found.selected))
    assert set(groups[np.asarray(found.selected)]) == {2, 4}
    assert found.selected.sum() == 20 or (name, type(penalty)) != ("squared", jsr.GroupLasso)


@slow
def test_a_half_sample_without_a_count_is_flagged():
    X, y = sample("poisson")[0], 3.0 * (np.arange(N) < 2)
    with pytest.warns(jsr.ConvergenceWarning, match="no count above 0"):
        found = jsr.stability_selection(X, y, loss=jsr.Poisson(), key=KEY, lams=LAMS)
    assert np.all(found.status == jsr.Status.UNBOUNDED) and np.isfinite(found.frequency).all()


NORMS = ["group", "sparse group", "slope", "fused", "variation", "nuclear", "rows"]


@pytest.mark.parametrize("penalty", sampled(NORMS, fast=[("group",)]))
def test_the_scaled_lasso_for_any_norm(penalty):
    X, y = sample("squared matrix" if penalty in ("nuclear", "rows") else "squared", WIDE)
    kept = np.ones(WIDE[1], bool)
    lams = {"slope": (0.25, 0.15), "variation": (3, 0.6), "nuclear": (1.5, 1.0)}.get(
        penalty, (0.4, 0.25)
    )
    Y, penalty = y.reshape(len(y), -1), PENALTIES[penalty](WIDE[1])
    coef, level = cp.Variable((WIDE[1], Y.shape[1])), cp.Parameter(nonneg=True)
    sigma = cp.norm(Y - Y.mean(0) - (X - X.mean(0)) @ coef, "fro") / np.sqrt(len(y))
    cost = sigma + level * oracle.size(penalty, cp.multiply(X.std(0)[:, None], coef), kept)
    for level.value in lams:
        best = cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, canon_backend="SCIPY")
        with may_fall_short():
            early = jsr.scaled_lasso(X, y, penalty, lam=level.value, max_steps=2)
        for fit in (early, jsr.scaled_lasso(X, y, penalty, lam=level.value)):
            coef.value = np.asarray(fit.coef).reshape(coef.shape)
            assert_close(fit.objective, cost.value)
            assert cost.value - best <= fit.gap + 1e-7
        assert fit.coef.any() and fit.gap <= 1e-4 * best
        assert_close(fit.sigma, sigma.value)


@slow
def test_the_scaled_levels_of_slope_and_of_a_signal():
    assert_close(jsr.scaled_lasso(*sample("squared", WIDE), jsr.Slope()).lam, WIDE[0] ** -0.5)
    y = np.random.default_rng(0).normal(size=400) + 20 * (np.arange(400) < 2)
    fit = jsr.scaled_lasso(None, y, lam="universal")
    threshold = fit.sigma * np.sqrt(2 * np.log(400))
    assert_close(fit.coef, y - np.clip(y, -threshold, threshold))
    assert_close(fit.sigma, np.sqrt(np.mean((y - fit.coef) ** 2)))
    threshold = np.log(400) / np.abs(y)
    adaptive = jsr.adaptive_lasso(None, y, pilot=jsr.fit(None, y, lam=0), sigma=1)
    assert_close(adaptive.coef, y - np.clip(y, -threshold, threshold))
    assert jsr.adaptive_lasso(None, y).coef[:2].all()


@slow
@pytest.mark.parametrize("name", ["logistic", "cox", "multinomial"])
def test_the_adaptive_lasso_under_other_losses(name):
    (X, y), loss = sample(name), LOSSES[name]
    pilot = jsr.fit(X, y, loss=loss, lam=0.02)
    fit = jsr.adaptive_lasso(X, y, loss=loss, pilot=pilot, lam=0.01, tol=1e-8)
    size = np.abs(np.asarray(pilot.coef)).reshape(P, -1)
    ratio, intercept = cp.Variable(size.shape), cp.Variable((1, size.shape[1]))
    eta = X @ cp.multiply(size, ratio) + np.ones((N, 1)) @ intercept * (name != "cox")
    cost = oracle.mean_loss(loss, y, eta, np.full(N, 1 / N)) + 0.01 * cp.sum(cp.abs(ratio))
    assert_close(fit.objective, cp.Problem(cp.Minimize(cost)).solve(canon_backend="SCIPY"), 1e-4)
    assert 0 < fit.df < pilot.df < size.size and not fit.coef[pilot.coef == 0].any()


def ratio_at(n, rank, delta):
    """``pen / (n - D)``, from the expectation's closed form."""
    a, m = rank + 1, n - rank - 1

    def excess(log_c):
        c, t = np.exp(log_c), special.expit(-log_c)
        ends = special.betainc(m / 2, a / 2 + 1, t), special.betainc(m / 2 + 1, a / 2, t)
        return (a * ends[0] - c * m * ends[1]) * np.exp(delta) - 1

    return np.exp(optimize.brentq(excess, -10, 50, xtol=1e-13))


@pytest.mark.parametrize(("n", "p"), [(29, 48), (60, 1), (300, 400)])
def test_the_interpolated_penalty_against_a_root_finder(n, p):
    curves, rng = linselect_curves(n, p, min(p, 9 * n // 10 - 2)), np.random.default_rng(0)
    for rank, (low, high, series) in enumerate(zip(*curves, strict=True), 1):
        place = rng.uniform(-1, 1)
        expected = ratio_at(n, rank, np.exp(low + (high - low) * (place + 1) / 2))
        assert_close(
            np.expm1(np.exp(np.polynomial.chebyshev.chebval(place, series))), expected, 1e-5
        )


@pytest.mark.parametrize(
    ("penalty", "refit"),
    sampled(
        [("group", False), ("sparse group", True), ("slope", True), ("mcp", False), ("scad", True)],
        fast=[("group", False)],
    ),
)
def test_linselect_by_explicit_projectors(penalty, refit):
    (X, y), (n, p), lams = regression(WIDE), WIDE, np.geomspace(3, 0.03, 12)
    X[:, 2] = X[:, 0]
    labels = oracle.labels(p) if "group" in penalty else np.arange(p)
    chosen = jsr.linselect(X, y, PENALTIES[penalty](p), lams=lams, refit=refit)
    coef, X, y, n = np.asarray(chosen.path.coef), X - X.mean(0), y - y.mean(), n - 1
    fitted, table, count = coef @ X.T, np.full((12, 12), np.inf), len(set(labels))
    for m, support in enumerate(coef != 0):
        basis = linalg.orth(X[:, support], 1e-10) if support.any() else X[:, :0]
        projector, rank = basis @ basis.T, basis.shape[1]
        whole = np.array_equal(support, np.isin(labels, labels[support]))
        total, k = (count, min(len(set(labels[support])), rank)) if whole else (p, rank)
        if rank <= n - 5:
            ratio = rank and ratio_at(n, rank, log_choose(total, min(k, total / 2)) + np.log1p(k))
            inside, rss = fitted @ projector, np.sum((y - projector @ y) ** 2)
            table[m] = np.sum((y - inside) ** 2 + (fitted - inside) ** 2 / 2, 1) + 1.1 * ratio * rss
        if refit:
            assert_close(fitted[m] + y, X @ least_squares(X, y, support)[0] + y, 1e-6)
    assert len(set(chosen.path.df.tolist())) > 3
    np.testing.assert_allclose(chosen.score, np.diag(table) if refit else table.min(0), rtol=1e-5)


@slow
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("cox", lambda X, y: jsr.cross_validate(X, y, loss=jsr.Cox(), folds=3, lams=LAMS).score),
        (
            "poisson",
            lambda X, y: (
                jsr.information_criterion(X, y, jsr.Ridge(), loss=jsr.Poisson(), lams=LAMS).score
            ),
        ),
        ("squared", lambda X, y: jsr.linselect(X, y, PENALTIES["group"](P), lams=5 * LAMS).score),
        ("squared", lambda X, y: jsr.scaled_lasso(X, y, jsr.Slope()).coef),
    ],
)
def test_in_float32_under_jit_and_vmap(name, rule):
    X, y = sample(name)
    batch = jax.jit(jax.vmap(rule, (None, 0)))(jnp.float32(X), jnp.float32(np.stack([y[::-1], y])))
    assert batch.dtype == "float32"
    assert_close(batch[1], rule(X, y), 1e-2)


REFUSALS = [
    (jsr.cross_validate, "cox", {"metric": "mse"}, "prediction of it"),
    (jsr.cross_validate, "cox", {"metric": "auc"}, "cindex"),
    (jsr.cross_validate, "poisson", {"metric": "zero_one"}, "two values"),
    (jsr.cross_validate, "multinomial", {"metric": "cindex"}, "one prediction each"),
    (jsr.cross_validate, "squared", {"X": None}, "puts each of them at 0"),
    (jsr.stability_selection, "squared", {"X": None, "key": KEY}, "puts each of them at 0"),
    (jsr.information_criterion, "logistic", {"sigma": 1.0}, "leave sigma out"),
    (jsr.information_criterion, "squared", {"X": None, "y": [1.0]}, "give sigma"),
    (jsr.linselect, "huber", {}, "Gaussian noise"),
    (jsr.linselect, "squared", {"penalty": jsr.FusedLasso(0.5)}, "compares supports"),
    (jsr.linselect, "squared matrix", {"penalty": jsr.NuclearNorm()}, "compares supports"),
    (jsr.linselect, "squared", {"X": None}, "information_criterion"),
    (jsr.scaled_lasso, "poisson", {}, "noise level of the squared loss"),
    (jsr.scaled_lasso, "squared", {"penalty": jsr.MCP(), "lam": 0.1}, "norm"),
    (jsr.scaled_lasso, "squared", {"penalty": jsr.FusedLasso()}, "as a number"),
    (jsr.scaled_lasso, "squared", {"penalty": jsr.Slope(), "lam": "universal"}, "as a number"),
    (jsr.adaptive_lasso, "logistic", {"lam": 0.1}, "both pilot and lam"),
]


@pytest.mark.parametrize(("rule", "name", "given", "message"), REFUSALS)
def test_refusals_say_why(rule, name, given, message):
    X, y = sample(name)
    with pytest.raises(ValueError, match=message):
        rule(**{"X": X, "y": y, "loss": LOSSES[name]} | given)
