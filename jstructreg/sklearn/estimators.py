"""The four estimators: numbers or classes, at a given lam or a cross-validated one."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from jstructreg.fitting.api import fit
from jstructreg.fitting.paths import MAX_STEPS, TOL
from jstructreg.fitting.result import Fit
from jstructreg.losses import Loss
from jstructreg.penalties import Penalty
from jstructreg.selection.cross_validation import cross_validate
from jstructreg.selection.folds import label_codes
from jstructreg.selection.result import Selection
from jstructreg.sklearn.base import Penalized
from jstructreg.sklearn.padding import padded
from jstructreg.sklearn.polish import is_worth_polishing, polished_fit
from jstructreg.sklearn.splits import cross_validate_on
from jstructreg.sklearn.targets import Classification, Regression


class _AtOneLam(Penalized):
    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        lam: float = 0.01,
        loss: Loss | None = None,
        intercept: bool = True,
        standardize: bool = False,
        unpenalized: Any = None,
        bounds: Any = None,
        tol: float = TOL,
        max_steps: int = MAX_STEPS,
        solver: str = "auto",
    ) -> None:
        self.penalty, self.lam, self.loss = penalty, lam, loss
        self.intercept, self.standardize = intercept, standardize
        self.unpenalized, self.bounds = unpenalized, bounds
        self.tol, self.max_steps, self.solver = tol, max_steps, solver

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, a data frame or a SciPy sparse matrix. Weights count as shares."""

        def solve(X: Any, y: Any, penalty: Penalty, *, sample_weight: Any, **options: Any) -> Fit:
            X, y, weight = padded(X, y, sample_weight)
            function = polished_fit if is_worth_polishing(X, options["loss"]) else fit
            return function(X, y, penalty, lam=self.lam, sample_weight=weight, **options)

        self._adopt(self._solve(solve, X, y, sample_weight))
        return self


class _CrossValidated(Penalized):
    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        loss: Loss | None = None,
        cv: Any = None,
        metric: Any = None,
        one_se: bool = False,
        lams: Any = None,
        n_lams: int = 100,
        lam_min_ratio: float | None = None,
        intercept: bool = True,
        standardize: bool = False,
        unpenalized: Any = None,
        bounds: Any = None,
        tol: float = TOL,
        max_steps: int = MAX_STEPS,
        solver: str = "auto",
    ) -> None:
        self.penalty, self.loss = penalty, loss
        self.cv, self.metric, self.one_se = cv, metric, one_se
        self.lams, self.n_lams, self.lam_min_ratio = lams, n_lams, lam_min_ratio
        self.intercept, self.standardize = intercept, standardize
        self.unpenalized, self.bounds = unpenalized, bounds
        self.tol, self.max_steps, self.solver = tol, max_steps, solver

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose lam, and fit all the rows at it. Weights count in the fits and in the scores.

        ``groups`` has a label for each row. It goes to the splitter; under ``cv=None``, rows that
        share a label stay in one fold.
        """
        if not isinstance(self.one_se, bool | np.bool_):
            raise TypeError(f"one_se must be True or False, not {self.one_se!r}")

        def solve(X: Any, coded: Any, penalty: Penalty, **options: Any) -> tuple[Selection, Fit]:
            labels = coded
            if is_classifier(self):
                labels = label_codes("y", np.asarray(y).ravel(), len(coded))
            selection = self._select(X, labels, groups)(X, coded, penalty, **grid, **options)
            chosen: Any = selection.one_se if self.one_se else selection.best
            if is_worth_polishing(X, options["loss"]) and chosen.converged:
                chosen = polished_fit(X, coded, penalty, lam=chosen.lam, **options)
            return selection, chosen

        grid = {name: getattr(self, name) for name in ("lams", "n_lams", "lam_min_ratio", "metric")}
        self.selection_, chosen = self._solve(solve, X, y, sample_weight)
        self._adopt(chosen)
        self.lam_ = float(chosen.lam)
        return self

    def _select(self, X: Any, labels: np.ndarray, groups: Any) -> Callable[..., Selection]:
        """``jsr.cross_validate``, with its folds set."""
        if len(labels) < 2:
            raise ValueError("cross-validation needs two rows or more, but X has one sample")
        if self.cv is None:
            units = len(labels) if groups is None else len(set(np.ravel(groups).tolist()))
            return partial(cross_validate, folds=max(min(10, units), 2), clusters=groups)
        splitter = check_cv(self.cv, labels, classifier=is_classifier(self))
        return partial(cross_validate_on, splitter.split(X, labels, groups))


class PenalizedRegressor(Regression, _AtOneLam):
    """Minimise ``mean(loss(y, X @ coef + intercept)) + lam * penalty(coef)``.

    The arguments are those of ``jsr.fit``. ``penalty=None`` is ``Lasso()``, with which ``lam`` is
    scikit-learn's ``alpha``, and ``loss=None`` is ``Squared()``. Their own arguments are nested
    parameters, such as ``penalty__l1_ratio``.

    Attributes:
        coef_: (p,), or (q, p) for q responses.
        intercept_: One number, or (q,).
        fit_: The ``Fit``, with its certificate and its table, in NumPy arrays.

    >>> X = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]]
    >>> PenalizedRegressor(lam=0.5).fit(X, [4.0, -2.0, 1.0, 1.0]).coef_.round(6).tolist()
    [2.0, 0.0]
    """


class PenalizedClassifier(Classification, _AtOneLam):
    """``PenalizedRegressor`` for class labels of any type.

    ``loss=None`` and ``Logistic()`` are the logistic loss for two classes, and the multinomial for
    more. Any other loss, such as ``Hinge()``, gets the labels -1 and +1, fits each of several
    classes against the rest, and has no ``predict_proba``.

    Attributes:
        classes_: The sorted labels.
        coef_: (1, p) for two classes, in favour of the second; else (classes, p).
        intercept_: (1,) or (classes,).
        fit_: The ``Fit``, in NumPy arrays.
    """


class PenalizedRegressorCV(Regression, _CrossValidated):
    """``PenalizedRegressor`` at the lam that cross-validation chooses along a path.

    Args:
        cv: ``None`` for the ten shuffled folds of ``jsr.cross_validate``. Otherwise as in
            scikit-learn: a count of folds that are not shuffled, a splitter, or a list of splits.
        one_se: Take the largest lam whose score is within one standard error of the best.

    The other arguments are those of ``jsr.cross_validate``.

    Attributes:
        lam_: The chosen lam, to which ``coef_``, ``intercept_`` and ``fit_`` belong.
        selection_: The ``Selection``, with the path and its scores, in NumPy arrays.
    """


class PenalizedClassifierCV(Classification, _CrossValidated):
    """``PenalizedClassifier`` at a lam that is chosen as in ``PenalizedRegressorCV``."""
