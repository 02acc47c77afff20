"""What y means: numbers or class labels."""

from typing import Any

import jax
import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from jstructreg.fitting.result import Fit
from jstructreg.losses import Logistic, Loss, Multinomial, Squared
from jstructreg.selection.folds import label_codes
from jstructreg.sklearn.base import Penalized


class Regression(RegressorMixin, Penalized):
    def _pose(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[Loss, np.ndarray]:
        loss = Squared() if self.loss is None else self.loss
        if isinstance(loss, Loss) and loss.has_classes:
            raise ValueError(
                f"loss={loss!r} is for classes; use PenalizedClassifier or its CV twin"
            )
        plain = isinstance(y, np.ndarray) and y.dtype.kind in "biuf"
        return loss, y if plain else check_array(y, ensure_2d=False, dtype=float, input_name="y")

    def predict(self, X: Any) -> np.ndarray:
        """The fitted mean or quantile, (rows,) or (rows, q); under ``Cox``, the relative risk."""
        eta: Any = self._linear_predictor(X)
        with jax.enable_x64(True):
            return np.array(self.fit_.loss.response(eta))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _has_probabilities(estimator: "Classification") -> bool:
    return isinstance(estimator.loss, Logistic | Multinomial | None)


class Classification(ClassifierMixin, Penalized):
    def _pose(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[Loss, np.ndarray]:
        """A class without weight is left out, as if its rows were."""
        codes = label_codes("y", y, len(y))
        if isinstance(y[0], float | np.floating):  # refuse a continuous y
            check_classification_targets(y.astype(float))
        kept = np.unique(codes if weight is None else codes[weight > 0])
        self.classes_ = y[np.unique(codes, return_index=True)[1][kept]]
        count, loss = len(kept), Logistic() if self.loss is None else self.loss
        if count < 2:
            raise ValueError(f"y must hold two classes or more, but has one class, {self.classes_}")
        if isinstance(loss, Logistic) and count > 2:
            loss = Multinomial(count)
        if isinstance(loss, Multinomial):
            if loss.n_classes != count:
                raise ValueError(f"y has {count} classes, but loss={loss!r}; leave loss=None")
            return loss, np.searchsorted(kept, codes).astype("float32")
        is_own = codes == kept[1] if count == 2 else codes[:, None] == kept
        return loss, np.where(is_own, 1, -1).astype("float32")

    def _adopt(self, fit: Fit) -> None:
        super()._adopt(fit)
        coef, intercept = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        if len(coef) == 2:  # scikit-learn has one score for two classes
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        self.coef_, self.intercept_ = coef, intercept

    def decision_function(self, X: Any) -> np.ndarray:
        """The linear predictor: (rows,) in favour of the second of two classes, else (rows, k)."""
        eta = self._linear_predictor(X)
        return eta[:, 0] if eta.shape[1] == 1 else eta

    def predict(self, X: Any) -> np.ndarray:
        """The label of the class with the highest score."""
        eta = self.decision_function(X)
        return self.classes_[(eta > 0).astype(int) if eta.ndim == 1 else eta.argmax(axis=1)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, k), in the order of ``classes_``; for the logistic and multinomial losses only."""
        return softmax(self._logits(X), axis=1)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of ``predict_proba``, which stays finite."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: Any) -> np.ndarray:
        eta = self.decision_function(X)
        return np.column_stack([np.zeros_like(eta), eta]) if eta.ndim == 1 else eta
