"""cross_validate against scikit-learn and against explicit loops over the folds."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    FRACTIONS,
    PENALTIES,
    TALL,
    VERY_WIDE,
    WIDE,
    Problem,
    assert_close,
    lars,
    least_squares,
    may_fall_short,
    option_values,
    regression,
    sampled,
)
from sklearn import metrics
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

import jstructreg as jsr

X, y = regression(noise=2)
N, P = TALL
LAMS = Problem(X, y).top * np.geomspace(0.9, 1e-3, 12)
LABELS = np.random.default_rng(0).permutation(N) % 4
slow = pytest.mark.slow


def predictions(X, y, new, lams=LAMS, relax=1):
    """The relaxed Lasso's, (lams, new rows)."""
    coef = lars(X, y, lams)
    if relax != 1:
        coef = relax * coef + (1 - relax) * np.array([least_squares(X, y, b != 0)[0] for b in coef])
    return y.mean() + coef @ (new - X.mean(0)).T


def half_mse(y, eta):
    return np.mean((y - eta) ** 2) / 2


def summary(scores, weights):
    """The mean over folds and its standard error, as in glmnet."""
    mean = np.average(scores, 0, weights)
    return mean, np.sqrt(np.average((scores - mean) ** 2, 0, weights) / (len(scores) - 1))


def looped(X, y, labels, metric=half_mse, **options):
    folds = [labels == label for label in np.unique(labels)]
    scores = [
        [metric(y[out], eta) for eta in predictions(X[~out], y[~out], X[out], **options)]
        for out in folds
    ]
    return summary(np.array(scores), np.sum(folds, axis=1))


def assert_selects(chosen, score, score_se, tolerance=1e-7):
    assert_close(chosen.score, score, tolerance)
    assert_close(chosen.score_se, score_se, tolerance)
    lams, index = np.asarray(chosen.path.lam), np.argmin(score)
    assert chosen.index == index
    assert chosen.at_boundary == (lams[index] in (lams.min(), lams.max()))
    cautious = np.argmax(np.where(score <= score[index] + score_se[index], lams, 0))
    for fit, at in ((chosen.best, index), (chosen.one_se, cautious)):
        assert fit.lam == lams[at]
        np.testing.assert_array_equal(fit.coef, chosen.path.coef[at])


@pytest.mark.parametrize(
    "shape", [TALL, pytest.param(WIDE, marks=slow), pytest.param(VERY_WIDE, marks=slow)]
)
def test_lasso_cv_on_the_same_folds(shape):
    (X, y), labels = regression(shape, noise=2), np.arange(shape[0]) % (4 if shape == TALL else 5)
    lams = LAMS if shape == TALL else Problem(X, y).top * np.geomspace(0.9, 0.03, 12)
    chosen = jsr.cross_validate(X, y, folds=labels, lams=lams)
    peer = LassoCV(alphas=lams, cv=PredefinedSplit(labels), tol=1e-12, max_iter=10**6).fit(X, y)
    assert_selects(chosen, *summary(peer.mse_path_.T / 2, None), 1e-6)
    assert chosen.best.lam == peer.alpha_
    assert_close(chosen.best.coef, peer.coef_, 1e-6)


def test_lams_in_any_order_and_the_boundary():
    order, edges = np.random.default_rng(1).permutation(12), []
    for lams in (LAMS[order], np.geomspace(0.8, 0.5, 12)[order] * LAMS[0]):
        chosen = jsr.cross_validate(X, y, folds=LABELS, lams=lams)
        assert_close(chosen.path.coef, lars(X, y, lams))
        assert_selects(chosen, *looped(X, y, LABELS, lams=lams))
        edges.append(bool(chosen.at_boundary))
    assert edges == [False, True] and "boundary" in repr(chosen)


def test_unequal_folds_with_any_labels_are_averaged_over_rows():
    labels = np.repeat(["b", "d", "a", "c"], [3, 20, 1, 16])
    assert_selects(jsr.cross_validate(X, y, folds=labels, lams=LAMS), *looped(X, y, labels))


def test_a_column_that_is_constant_within_a_training_set():
    rare = X.copy()
    rare[:, 5] = 3 + 5 * (LABELS == 2) * (y > 2)
    assert_selects(jsr.cross_validate(rare, y, folds=LABELS, lams=LAMS), *looped(rare, y, LABELS))


@pytest.mark.parametrize(
    ("name", "names"),
    sampled(
        PENALTIES,
        ["standardize sample_weight offset", "intercept unpenalized bounds weights"],
        fast=[("lasso", "standardize sample_weight offset")],
    ),
)
def test_a_loop_of_paths_on_the_training_rows(name, names):
    problem = Problem(X, y, PENALTIES[name], **{k: option_values()[k] for k in names.split()})
    penalty, options = problem.arguments[2], problem.options | {"lams": LAMS, "tol": 1e-13}
    weight, offset = options.get("sample_weight", np.ones(N)), options.get("offset", np.zeros(N))
    scores, weights = [], []
    for out in (label == LABELS for label in range(4)):
        rows = {k: options[k][~out] for k in ("sample_weight", "offset") if k in options}
        eta = jsr.path(X[~out], y[~out], penalty, **options | rows).predict(
            X[out], offset=offset[out]
        )
        scores.append(np.average((y[out] - eta) ** 2 / 2, 1, weight[out]))
        weights.append(weight[out].sum())
    missing = np.where(weight > 0, y, np.nan)
    chosen = jsr.cross_validate(X, missing, penalty, folds=LABELS, **options)
    assert_selects(chosen, *summary(np.array(scores), weights), 1e-5)


def left_out(X, y, lams, weight, weights, intercept=True, standardize=False):
    for row in np.flatnonzero(weight):
        share = weight * (np.arange(len(y)) != row)
        share = share / share.sum()
        A, b = X - intercept * share @ X, y - intercept * share @ y
        ridge = np.diag(weights * (share @ A**2 if standardize else 1))
        coef = [np.linalg.solve(A.T * share @ A + lam * ridge, A.T * share @ b) for lam in lams]
        yield (b[row] - np.array(coef) @ A[row]) ** 2 / 2


@pytest.mark.parametrize(
    ("shape", "variant"),
    sampled(
        [(TALL,), (WIDE,)],
        ["plain", "sample_weight", "weights", "intercept", "standardize"],
        fast=[(WIDE, "sample_weight")],
    ),
)
def test_ridge_leaves_one_out_exactly(shape, variant):
    (X, y), (n, p), lams = regression(shape), shape, np.geomspace(100, 1e-4, 12)
    values = option_values(shape)
    weights = np.nan_to_num(values["weights"], posinf=3) if variant == "weights" else np.ones(p)
    options = {} if variant in ("plain", "weights") else {variant: values[variant]}
    chosen = jsr.cross_validate(X, y, jsr.Ridge(weights), folds=n, lams=lams, **options)
    weight = options.pop("sample_weight", np.ones(n))
    scores = np.array(list(left_out(X, y, lams, weight, weights, **options)))
    assert_selects(chosen, *summary(scores, weight[weight > 0]))


def pairs_in_order(y, eta):
    pairs = [(i, j) for i, j in itertools.permutations(range(len(y)), 2) if y[i] > y[j]]
    return np.mean([(1 + np.sign(eta[i] - eta[j])) / 2 for i, j in pairs])


def worst_error(y, eta, weight):
    return jnp.max(jnp.abs(y - eta) * (weight > 0))


METRICS = {
    "mse": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "zero_one": lambda y, eta: metrics.zero_one_loss(y, eta > 0.5),
    "auc": lambda y, eta: 1 - metrics.roc_auc_score(y, eta),
    "cindex": lambda y, eta: 1 - pairs_in_order(y, eta),
    worst_error: metrics.max_error,
}


@pytest.mark.parametrize("metric", sampled(METRICS, fast=[("auc",), ("mae",)]))
def test_metrics(metric):
    """The folds differ in size, so some are padded; the largest lam ties every prediction."""
    target = (y > np.median(y)) * 1.0 if metric in ("auc", "zero_one") else np.round(y)
    labels, lams = np.arange(N) % 3, Problem(X, target).top * np.geomspace(3, 0.01, 12)
    chosen = jsr.cross_validate(X, target, folds=labels, lams=lams, metric=metric)
    score, score_se = looped(X, target, labels, METRICS[metric], lams=lams)
    assert_close(chosen.score, score)
    assert_close(chosen.score_se, score_se)
    assert chosen.index == np.argmax(chosen.score == chosen.score.min())


def drawn_folds(y=y, **options):
    """The rows of each fold, as a metric sees them. y's values tell the rows apart."""
    SEEN.clear()
    jax.block_until_ready(jsr.cross_validate(X, y, lams=LAMS, metric=spy, folds=4, **options))
    jax.effects_barrier()
    return sorted(sorted(int(np.argmin(np.abs(y - value))) for value in fold) for fold in SEEN)


SEEN = set()


def spy(y, eta, weight):
    def note(y, weight):
        SEEN.add(tuple(np.asarray(y)[np.asarray(weight) > 0].tolist()))

    jax.debug.callback(note, y, weight)
    return weight @ (y - eta) ** 2


def test_a_count_of_folds_is_shuffled_by_the_key():
    rising = np.sort(y)
    folds = drawn_folds(rising)
    assert sorted(sum(folds, [])) == list(range(N)) and {len(fold) for fold in folds} == {10}
    assert all(np.ptp(fold) > 15 and len(set(np.diff(fold))) > 1 for fold in folds)
    assert drawn_folds(rising) == folds
    keys = jax.random.key(1), jax.random.PRNGKey(1)
    assert drawn_folds(rising, key=keys[0]) == drawn_folds(rising, key=keys[1]) != folds


def test_clusters_stay_together():
    for sizes in ([2] * 20, [7, 1, 5, 3, 3, 9, 2, 2, 4, 4]):
        clusters = np.random.default_rng(0).permutation(
            np.repeat(list("abcdefghijklmnopqrst")[: len(sizes)], sizes)
        )
        folds = drawn_folds(clusters=clusters)
        assert len(folds) == 4 and sorted(sum(folds, [])) == list(range(N))
        assert sum(len(set(clusters[fold])) for fold in folds) == len(sizes)


def test_a_binary_metric_stratifies():
    """With one case in each fold, and a column that ranks them, each AUC is a half or else 1."""
    cases = np.isin(np.arange(N), [3, 4, 20]) * 1.0
    marked, lams = X.copy(), np.geomspace(0.5, 0.1, 12)
    marked[:, 0] = 20 * cases
    lams[0] = 100
    for seed in range(5):
        key = jax.random.key(seed)
        chosen = jsr.cross_validate(marked, cases, folds=3, key=key, lams=lams, metric="auc")
        assert_close(chosen.score, 0.5 * (lams == 100))
        assert np.isfinite(chosen.score_se).all()


def test_a_held_out_set():
    X, y = regression((2 * N, P), noise=2)
    chosen = jsr.cross_validate(X[:N], y[:N], validation=(X[N:], y[N:]), lams=LAMS)
    losses = (y[N:] - predictions(X[:N], y[:N], X[N:])) ** 2 / 2
    assert_selects(chosen, *summary(losses.T, None))


@slow
@pytest.mark.parametrize("metric", ["mse", "cindex", worst_error])
def test_a_held_out_set_with_an_offset_a_metric_and_relax(metric):
    X, y = regression((2 * N, P), noise=2)
    offset, relax = np.random.default_rng(0).normal(size=2 * N), [0, 0.5, 1]
    chosen = jsr.cross_validate(
        X[:N], y[:N], offset=offset[:N], validation=(X[N:], y[N:], offset[N:]), lams=LAMS,
        metric=metric, relax=relax,
    )  # fmt: skip
    etas = [offset[N:] + predictions(X[:N], (y - offset)[:N], X[N:], relax=r) for r in relax]
    assert_close(chosen.score_grid, [[METRICS[metric](y[N:], eta) for eta in row] for row in etas])


@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_nan_in_a_held_out_set_flags_its_replicate(spoilt):
    held_out = [np.stack([part, part]) for part in regression(seed=1)]
    held_out[spoilt][1, 3] = np.nan
    chosen = jax.vmap(lambda *new: jsr.cross_validate(X, y, validation=new, lams=LAMS))(*held_out)
    np.testing.assert_array_equal(chosen.best.status, [0, jsr.Status.BAD_INPUT])
    assert np.isnan(chosen.best.coef[1]).all()


def test_a_held_out_set_far_from_zero(x64_off):
    X, y = regression((2 * N, P), noise=2)
    far = X + 1.7e9, y + 1e7
    chosen = jsr.cross_validate(*(a[:N] for a in far), validation=[a[N:] for a in far], lams=LAMS)
    losses = (y[N:] - predictions(X[:N], y[:N], X[N:])) ** 2 / 2
    assert_close(chosen.score, losses.mean(1), 1e-4)


def test_relax_is_tuned_with_lam():
    winners, relax = set(), np.array([1, 0, 0.5])
    for seed in range(6):
        X, y = regression(seed=seed, noise=2)
        chosen = jsr.cross_validate(X, y, folds=LABELS, lams=LAMS, relax=relax)
        grid, grid_se = np.stack([looped(X, y, LABELS, relax=r) for r in relax], axis=1)
        row = np.argmin(grid.min(1))
        assert_close(chosen.score_grid, grid)
        assert chosen.relax == relax[row]
        assert_close(chosen.score, grid[row])
        assert_close(chosen.score_se, grid_se[row])
        assert_close(grid[row, chosen.index], grid.min())
        assert_close(chosen.path.predict(X), predictions(X, y, X, relax=relax[row]))
        winners.add(row)
    assert len(winners) > 1


@slow
def test_several_responses_add_their_losses():
    X, Y = regression(responses=(2,))
    chosen = jsr.cross_validate(X, Y, folds=LABELS, lams=LAMS)
    assert chosen.best.coef.shape == (P, 2)
    assert_close(chosen.score, sum(looped(X, y, LABELS)[0] for y in Y.T))


@pytest.mark.slow
def test_noise_scores_no_better_than_chance():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(20):
        X, y = rng.normal(size=VERY_WIDE), rng.normal(size=VERY_WIDE[0])
        chosen = jsr.cross_validate(X, y, n_lams=12, lam_min_ratio=0.05, folds=5)
        assert_close(chosen.path.lam, Problem(X, y).top * np.geomspace(1, 0.05, 12))
        ratios.append(chosen.score / (y.var() / 2))
    assert np.mean(ratios, axis=0).min() > 1


def test_a_failed_fit_never_wins_unflagged():
    lams = Problem(X, y).top * np.r_[3, 2, 1.9, 0.9, FRACTIONS[2] / np.arange(1, 9)]
    with pytest.warns(jsr.ConvergenceWarning, match="MAX_STEPS"):
        chosen = jsr.cross_validate(X, y, folds=LABELS, lams=lams, max_steps=1)
    assert not chosen.path.converged[np.argmin(chosen.score)]
    assert chosen.best.converged and chosen.one_se.converged
    with may_fall_short():
        chosen = jsr.cross_validate(X, y, folds=LABELS, lams=LAMS / 1e3, max_steps=1, tol=0)
    assert not chosen.path.converged.any() and not chosen.best.converged


BAD_ARGUMENTS = [
    ({"folds": N + 1}, "more than the 40 rows"),
    ({"folds": 1}, "folds must be at least 2"),
    ({"folds": 2.5}, "folds must be a whole number"),
    ({"folds": None}, "folds must be a whole number"),
    ({"folds": np.zeros(N)}, "two different labels"),
    ({"folds": LABELS[1:]}, "one label a row"),
    ({"folds": np.where(LABELS, LABELS, np.nan)}, "missing"),
    ({"folds": LABELS, "clusters": LABELS}, "clusters"),
    ({"clusters": LABELS}, "more than the 4 clusters"),
    ({"key": 0}, "jax.random.key"),
    ({"folds": LABELS, "sample_weight": LABELS == 1}, "one fold"),
    ({"metric": "r2"}, "metric must be.*mse"),
    ({"metric": "auc"}, "two values"),
    ({"metric": "cindex", "folds": N}, "more than one"),
    ({"metric": lambda y, eta, weight: y - eta}, "one number"),
    ({"relax": [0, 1.5]}, r"relax\[1\] is 1.5"),
    ({"relax": []}, "relax"),
    ({"validation": X}, r"validation must be \(X, y\)"),
    ({"validation": (X[:, 1:], y)}, "validation.*12"),
    ({"validation": (X, y[1:])}, "validation's y"),
    ({"validation": (X, y * np.nan)}, r"validation's y\[0\] is nan"),
    ({"validation": (X * np.nan, y)}, r"validation.*X\[0, 0\] is nan"),
    ({"validation": (X, y), "folds": LABELS}, "replaces the folds"),
    ({"validation": (X, y), "offset": y / 2}, "offset"),
    ({"lams": [1, -1]}, r"lams\[1\] is -1"),
    ({"X": X * np.nan}, r"X\[0, 0\] is nan"),
]


@pytest.mark.parametrize(("given", "message"), BAD_ARGUMENTS, ids=[m for _, m in BAD_ARGUMENTS])
def test_bad_arguments(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jsr.cross_validate(**{"X": X, "y": y, "lams": LAMS} | given)


def test_fold_labels_must_be_concrete():
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(lambda labels: jsr.cross_validate(X, y, folds=labels))(LABELS)
