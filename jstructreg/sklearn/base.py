"""What the four estimators share: nested parameters, input checks, and the way to NumPy."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Self

import jax
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jstructreg.backend.rules import enforce, finite, non_negative
from jstructreg.fitting.convert import Names, named_array
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import column_mask, shaped
from jstructreg.losses import Loss
from jstructreg.penalties import Lasso

_OPTIONS = ("intercept", "standardize", "bounds", "tol", "max_steps", "solver")
_FORMATS = {"accept_sparse": ("csr", "csc"), "dtype": (np.float64, np.float32)}


class Penalized(BaseEstimator):
    """A subclass says what y means, in ``_pose``, and how lam is found, in its ``fit``."""

    penalty: Any
    loss: Any
    unpenalized: Any
    fit_: Fit

    def _pose(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[Loss, np.ndarray]:
        """The loss, and y in the form that it takes."""
        raise NotImplementedError

    def _adopt(self, fit: Fit) -> None:
        """Set the fitted attributes. scikit-learn has the responses first."""
        self.fit_ = fit
        self.coef_, self.intercept_ = np.array(fit.coef.T), np.array(fit.intercept)[()]

    def _solve(self, function: Callable[..., Any], X: Any, y: Any, sample_weight: Any) -> Any:
        """Check the data, and return the result of a function like ``jsr.fit``, in NumPy.

        scikit-learn's users expect float64 data to be fitted in float64, so x64 is on for this
        thread until the arrays have left JAX.
        """
        given, (X, names) = X, _unframed(X)
        several = get_tags(self).target_tags.multi_output
        X, y = validate_data(self, X, y, ensure_all_finite=False, multi_output=several, **_FORMATS)
        if names and isinstance(given.columns[0], str):
            self.feature_names_in_ = np.array(names, object)
        weight = None if sample_weight is None else _checked_weights(sample_weight, X.shape[0])
        loss, y = self._pose(y, weight)
        try:
            with jax.enable_x64(True):
                result = function(
                    X,
                    y.astype(np.result_type(y, X.dtype), copy=False),
                    Lasso() if self.penalty is None else self.penalty,
                    loss=loss,
                    sample_weight=weight,
                    unpenalized=column_mask(self.unpenalized, X.shape[1], names),
                    **{name: getattr(self, name) for name in _OPTIONS},
                )
        except ValueError:  # a fit reads all of X anyway, so only a failure costs another pass
            _require_finite(X, names)
            raise
        call = {"feature_names": names, "used_weights": weight is not None}
        return _remembering(jax.tree.map(np.asarray, result), call)

    def _linear_predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        values, names = _unframed(X)
        values = check_array(values, ensure_all_finite=False, estimator=self, **_FORMATS)
        own = self.fit_.feature_names
        if names is None or names != own:
            validate_data(self, values if names is None else X, reset=False, skip_check_array=True)
            if names and own:  # scikit-learn ignores labels that are not text
                given, wanted = next((a, b) for a, b in zip(names, own, strict=True) if a != b)
                raise ValueError(f"X has the column {given!r} where the fit had {wanted!r}")
        _require_finite(values, names)
        return values @ self.coef_.T + self.intercept_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if ``deep``, with those of the penalty and the loss, as ``loss__q``."""
        params = super().get_params(deep)
        for part in ("penalty", "loss") if deep else ():
            params |= {f"{part}__{name}": x for name, x in _arguments(params[part]).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one makes a new penalty or loss, and leaves the old as it is."""
        for part in ("penalty", "loss"):
            nested = [name for name in params if name.startswith(f"{part}__")]
            if changes := {name.removeprefix(f"{part}__"): params.pop(name) for name in nested}:
                own = params.get(part, getattr(self, part))
                arguments = _arguments(own)
                if unknown := sorted(changes.keys() - arguments.keys()):
                    raise ValueError(
                        f"Invalid parameter '{part}__{unknown[0]}': {part}={own!r} takes "
                        f"{list(arguments) or 'none'}. Set {part} to one that has it"
                    )
                params[part] = type(own)(**arguments | changes)
        return super().set_params(**params)


def _arguments(part: Any) -> dict[str, Any]:
    """Those of its constructor that a penalty or a loss keeps under the same names."""
    if not hasattr(part, "value") or isinstance(part, type):
        return {}
    names = inspect.signature(type(part)).parameters
    return {name: getattr(part, name) for name in names if hasattr(part, name)}


def _unframed(X: Any) -> tuple[Any, Names | None]:
    """Our own conversion names a column of text, and is far quicker on a wide frame."""
    return named_array("X", X) if nw.dependencies.is_into_dataframe(X) else (X, None)


def _checked_weights(sample_weight: Any, n: int) -> np.ndarray:
    weight = np.asarray(shaped("sample_weight", sample_weight, None, (n,)), float)
    enforce([non_negative("sample_weight", weight)])
    if not weight.any():
        raise ValueError("sample_weight must not be zero for every row")
    return weight


def _require_finite(X: Any, names: Names | None) -> None:
    if scipy.sparse.issparse(X):
        check_array(X, input_name="X", **_FORMATS)
    else:
        enforce([finite("X", X)._replace(demand="hold no NaN or inf; drop or impute them")], names)


def _remembering(result: Any, given: dict[str, Any]) -> Any:
    """The result, whose fits remember the user's call and not the layer's."""

    def mend(node: Any) -> Any:
        return dataclasses.replace(node, **given) if isinstance(node, Model) else node

    return jax.tree.map(mend, result, is_leaf=lambda node: isinstance(node, Model))
