"""Cross-validation on the splits of a scikit-learn splitter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jstructreg.backend.arrays import divide
from jstructreg.fitting.api import path
from jstructreg.fitting.estimates import worse
from jstructreg.penalties import Penalty
from jstructreg.selection.cross_validation import cross_validate
from jstructreg.selection.held_out import Scores, Truth
from jstructreg.selection.metrics import Metric
from jstructreg.selection.result import Selection

Split = tuple[np.ndarray, np.ndarray]


def cross_validate_on(
    splits: Any, X: Any, y: np.ndarray, penalty: Penalty, *, metric: Any, **options: Any
) -> Selection:
    """``jsr.cross_validate`` on pairs of training and test rows, as indices or masks."""
    rows = np.arange(len(y))
    splits = [(rows[train], rows[test]) for train, test in splits]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise ValueError("cv must give at least one split, each with training and test rows")
    folds = _fold_labels(splits, len(y))
    if folds is None:
        return _one_by_one(splits, X, y, penalty, Metric(metric), options)
    return cross_validate(X, y, penalty, folds=folds, metric=metric, **options)


def _fold_labels(splits: list[Split], n: int) -> np.ndarray | None:
    """Each row's fold, if it is tested once and trains all the other folds."""

    def is_partition(parts: Any) -> bool:
        return bool(np.all(np.bincount(np.concatenate(parts), minlength=n) == 1))

    tests = [test for _, test in splits]
    if not (is_partition(tests) and all(map(is_partition, splits))):
        return None
    labels = np.empty(n, int)
    for fold, test in enumerate(tests):
        labels[test] = fold
    return labels


def _one_by_one(
    splits: list[Split], X: Any, y: np.ndarray, penalty: Penalty, metric: Metric, options: dict
) -> Selection:
    """Each split is a path with no weight on the other rows, so all share one program."""
    weight, lams = options.pop("sample_weight"), options.pop("lams")
    weight = np.ones(len(y)) if weight is None else weight
    metric.check(options["loss"], y, weight)
    whole = path(X, y, penalty, sample_weight=weight, lams=lams, **options)

    def scored(train: np.ndarray, test: np.ndarray) -> Scores:
        training = weight * np.bincount(train, minlength=len(y))
        fits = path(X, y, penalty, sample_weight=training, lams=whole.lam, **options)
        eta = fits.predict(X[test])
        share = jnp.asarray(weight[test] / weight.sum(), eta.dtype)
        total, known = share.sum(), jnp.zeros_like(eta[0])
        truth = Truth.of(metric, whole.loss, jnp.asarray(y[test]), divide(share, total), known)
        return Scores(truth.together(eta[None]).score[0], total, fits.status[None])

    scores = jax.tree.map(lambda *parts: np.stack(parts), *(scored(*split) for split in splits))
    score, score_se, status = (summary[0] for summary in scores.summary())
    if np.isnan(score).all():
        raise ValueError("no split could be scored: the metric is NaN on each")
    estimates = whole._estimates._replace(status=worse(whole.status, status))
    return Selection.of(estimates, whole._model, score, score_se)
