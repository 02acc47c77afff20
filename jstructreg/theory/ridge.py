"""The exact risk of ridge regression on a fixed design."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import is_traced, module_of
from jstructreg.backend.device import require_memory
from jstructreg.backend.rules import all_hold, enforce, finite, non_negative
from jstructreg.fitting.convert import Numbers, cast, one_or_several, working_dtype
from jstructreg.fitting.task import shaped
from jstructreg.simulate.checks import matrix


class RidgeRisk(NamedTuple):
    """Ridge's errors, on average over the noise. Each field has an entry for each lam.

    Attributes:
        lams: As they were given.
        bias: (lams, p), the mean of the estimate less the true coefficients.
        squared_bias: Its squared norm.
        variance: The trace of the estimate's covariance.
        risk: Their sum, the mean of ``sum((estimate - coef)**2)``.
        prediction_squared_bias: The same three for the fitted values, as means over X's rows.
        prediction_variance: It includes the intercept's ``sigma**2 / n``.
        prediction_risk: The mean of a study's ``prediction_error``.
        df: The trace of the hat matrix, without the intercept's 1.
    """

    lams: Array
    bias: Array
    squared_bias: Array
    variance: Array
    risk: Array
    prediction_squared_bias: Array
    prediction_variance: Array
    prediction_risk: Array
    df: Array


def ridge_bias_variance(
    X: Any, coef: Any, sigma: Any, lams: Any, *, intercept: bool = True
) -> RidgeRisk:
    """The risk of ``path(X, y, Ridge(), lams=lams)`` when ``y = X @ coef + sigma * noise``.

    The noise is uncorrelated, with mean 0 and variance 1. With ``A = inv(X.T @ X + n * lam * I)``,
    on centred columns if there is an intercept, the bias is ``-n * lam * A @ coef`` and the
    covariance is ``sigma**2 * A @ X.T @ X @ A``. The part of ``coef`` in X's null space is all
    bias, even at ``lam = 0``, which is least squares of the least norm. It takes one thin SVD.

    >>> X = [[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]]
    >>> ridge_bias_variance(X, [2.0, 0.0], 2.0, [0.0, 1.0]).risk.tolist()
    [2.0, 1.5]
    """
    X, lams = matrix("X", X), one_or_several("lams", lams)
    (n, p), dtype = X.shape, working_dtype(X)
    coef, sigma = shaped("coef", coef, None, (p,)), shaped("sigma", sigma, None, ())
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}")
    rules = [finite("coef", coef), non_negative("sigma", sigma), non_negative("lams", lams)]
    enforce(rules)
    require_memory(8 * p * (4 * n + 3 * lams.size), "use fewer lams, or a part of X")

    # What is concrete is worked out in float64 on the host, whatever JAX's precision.
    X, coef, sigma, lams = (
        cast(x, dtype) if is_traced(x) else np.asarray(x, float) for x in (X, coef, sigma, lams)
    )
    with jax.default_matmul_precision("highest"):
        risk = _risk(*_spectrum(X, intercept), coef, sigma, lams, n, intercept)
    if is_traced(risk):
        valid = all_hold([finite("X", X), *rules])
        risk = jax.tree.map(lambda x: jnp.where(valid, x, jnp.nan), risk)
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), risk)


def _spectrum(X: Numbers, intercept: bool) -> tuple[Any, Any, Any]:
    """The singular values, the right vectors as rows, and which of them span X's rows."""
    module = module_of(X)
    if intercept:
        X = X - X[0]  # a constant column becomes exactly 0
        X = X - X.mean(axis=0)
    _, values, vectors = module.linalg.svd(X, full_matrices=False)
    kept = values > values[0] * module.finfo(X.dtype).eps * (4 + max(X.shape) ** 0.5)
    kept &= np.arange(len(values)) < len(X) - intercept
    return module.where(kept, values, 1), vectors, kept


def _risk(
    values: Any, vectors: Any, kept: Any, coef: Any, sigma: Any, lams: Any, n: int, intercept: bool
) -> RidgeRisk:
    damping = n * lams[..., None] / values
    gain = kept / (values + damping)
    inside = kept * (vectors @ coef)
    unseen = (coef - inside @ vectors) * (kept.sum() < len(coef))
    lost = damping * gain * inside
    bias = 0 - unseen - lost @ vectors
    squared_bias, variance = (bias**2).sum(-1), ((sigma * gain) ** 2).sum(-1)
    fitted_bias = ((values * lost) ** 2).sum(-1) / n
    fitted_variance = sigma**2 * (((values * gain) ** 2).sum(-1) + intercept) / n
    return RidgeRisk(
        lams, bias, squared_bias, variance, squared_bias + variance,
        fitted_bias, fitted_variance, fitted_bias + fitted_variance, (values * gain).sum(-1),
    )  # fmt: skip
