"""The truth from which a study draws its data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import dot
from jstructreg.backend.pytrees import as_pytree
from jstructreg.fitting.convert import as_array, cast, working_dtype
from jstructreg.fitting.task import shaped
from jstructreg.simulate.checks import concrete, matrix, number, positive
from jstructreg.simulate.designs import Design, Fixed, Signal
from jstructreg.simulate.draws import Stream, checked_index, stream_key, words_of
from jstructreg.simulate.responses import Gaussian, Noise, Response

_BLUR = 0.02
"""The most that rounding may be of what it blurs."""


class Scenario:
    """``y = X @ coef + intercept + sigma * noise``, or a GLM with that linear predictor.

    It is a pytree whose numbers are data, so scenarios of one shape share a compiled study.

    Args:
        X: (n, p), an array, a frame or a sparse matrix (made dense), for a fixed design; a
            ``Design`` such as ``Autoregressive(n, p, rho)`` for a random one; or ``None`` for the
            identity.
        coef: (p,), or (p, q) for several responses or classes.
        sigma: What multiplies the noise; by default 1.
        snr: Instead of ``sigma``, the variance of ``x @ coef`` over that of the noise.
        intercept: () or (q,).
        response: A noise, by default ``Gaussian()``, or a GLM's law such as ``Bernoulli()``.

    >>> scenario = Scenario(X=[[1.0], [-1.0]], coef=[6.0], snr=4)
    >>> round(float(scenario.sigma), 6), scenario.draw(jax.random.key(0))[1].shape
    (3.0, (2,))
    """

    design: Design
    coef: Any
    sigma: Any
    intercept: Any
    response: Response

    def __init__(
        self,
        X: Any,
        coef: Any,
        sigma: Any = None,
        *,
        snr: Any = None,
        intercept: Any = 0.0,
        response: Response | None = None,
    ) -> None:
        coef = as_array("coef", coef)
        if coef.ndim not in (1, 2) or coef.size == 0:
            raise ValueError(f"coef must be (p,) or (p, responses), not {coef.shape}")
        if X is None or isinstance(X, Design):
            design, dtype = X or Signal(len(coef), len(coef)), working_dtype(coef)
        else:
            X = matrix("X", X)
            design, dtype = Fixed(X), working_dtype(X, coef)
        if len(coef) != design.shape[1]:
            raise ValueError(f"coef has {len(coef)} rows, but X has {design.shape[1]} columns")
        response = Gaussian() if response is None else response
        if not isinstance(response, Response):
            raise TypeError(
                "response must be an instance such as simulate.StudentT(3) or "
                f"simulate.Bernoulli(), not {response!r}"
            )
        response.check(coef.shape)
        intercept = concrete("intercept", shaped("intercept", intercept, None, (), coef.shape[1:]))

        parts = design, concrete("coef", coef), intercept + np.zeros(coef.shape[1:]), response
        self.design, self.coef, self.intercept, self.response = _in_type(parts, dtype)
        with jax.ensure_compile_time_eval():
            mean, variance = map(np.asarray, _signal(self.design, self.coef))
        self.sigma = _in_type(_noise_level(response, sigma, snr, np.mean(variance)), dtype)
        self._require_precision(design, mean + intercept, variance)
        as_pytree(self, (Design, Response))

    @property
    def X(self) -> Any:
        """A fixed design's array, or else what was given."""
        if type(self.design) is Fixed:
            return self.design.X
        return None if isinstance(self.design, Signal) else self.design

    @property
    def signal_variance(self) -> Array:
        """Of ``x @ coef``, summed over the responses."""
        return jnp.sum(self.design.variance(self.response.identified(jnp.asarray(self.coef)).T))

    def draw(self, key: Any, replicate: Any = 0) -> tuple[Any, Array]:
        """The ``(X, y)`` that ``risk_study(key, ...)`` gives its estimators in that replicate."""
        return self.sample(stream_key(words_of(key), checked_index(replicate), Stream.TRAINING))

    def sample(self, key: Array) -> tuple[Any, Array]:
        """``(X, y)`` straight from a key. Under ``vmap`` a fixed X is shared."""
        return _sample(self, key)

    def prediction_error(self, coef: Any, intercept: Any = 0.0) -> Array:
        """The mean squared error of one fit's linear predictor, summed over the responses.

        The mean is over the rows of a fixed design, and over the population of a random one.
        """
        error = self.coef_error(coef).T
        if not self.response.has_intercept:
            return jnp.sum(self.design.variance(error))
        shift = self.response.identified(jnp.asarray(intercept - self.intercept))
        return jnp.sum(self.design.mean_square(error, shift))

    def coef_error(self, coef: Any) -> Array:
        """One fit's coefficients minus the true ones; for classes, centred across them."""
        coef = shaped("coef", coef, None, self.coef.shape)
        return self.response.identified(jnp.asarray(coef - self.coef))

    def __repr__(self) -> str:
        sigma = "" if self.sigma is None else f", sigma={self.sigma}"
        return f"Scenario({self.design!r}, coef={np.shape(self.coef)}{sigma}, {self.response!r})"

    def _require_precision(self, design: Design, level: np.ndarray, variance: np.ndarray) -> None:
        """Estimators get X and y in the scenario's float type, too late to centre them."""
        dtype = self.coef.dtype
        eps = np.finfo(dtype).eps
        remedy = "; centre X and the intercept, or use float64 with x64 on"
        if (moments := getattr(design, "moments", None)) is not None:
            spread, size = np.linalg.norm(moments.root, axis=0), np.abs(moments.centre)
            varies = spread > 1e-13 * size
            if (blurred := varies & (eps * size > _BLUR * spread)).any():
                j = blurred.argmax()
                raise ValueError(
                    f"column {j} of X is {moments.centre[j]:.3g} ± {spread[j]:.3g}, whose "
                    f"variation {dtype} loses{remedy}"
                )
        size = np.max(np.abs(level) + np.sqrt(variance))
        if not np.isfinite(size):
            raise ValueError(f"the squares of X @ coef leave the range of {dtype}; rescale them")
        if self.sigma and eps * size > _BLUR * self.sigma:
            raise ValueError(
                f"y is of size {size:.3g}, so {dtype} loses a noise of {self.sigma:.3g}{remedy}"
            )


def _noise_level(response: Response, sigma: Any, snr: Any, signal: Any) -> float | None:
    if not isinstance(response, Noise):
        if sigma is not None or snr is not None:
            raise ValueError(f"{response!r} has no noise for sigma or snr to set; scale coef")
        return None
    if snr is None:
        return number("sigma", 1 if sigma is None else sigma, lambda x: x >= 0, "be at least 0")
    if sigma is not None:
        raise ValueError("sigma and snr each set the noise; give only one")
    snr = positive("snr", snr)
    if not (signal > 0 and response.variance < np.inf):
        cause = f"{response!r} has no variance" if signal > 0 else "X @ coef does not vary"
        raise ValueError(f"snr is a ratio of variances, and {cause}; give sigma instead")
    return float(np.sqrt(signal / snr / response.variance))


def _in_type(tree: Any, dtype: np.dtype) -> Any:
    """With its floats as NumPy arrays of this type."""
    for part in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Design | Response)):
        if isinstance(part, Design | Response):
            as_pytree(part, (Design, Response))
    arrays = jax.tree.map(np.asarray, tree)
    return jax.tree.map(lambda x: cast(x, dtype) if x.dtype.kind == "f" else x, arrays)


@jax.jit
def _signal(design: Design, coef: Array) -> tuple[Array, Array]:
    return design.mean(coef.T), design.variance(coef.T)


@jax.jit
def _sample(scenario: Scenario, key: Array) -> tuple[Any, Array]:
    design_key, response_key = jax.random.split(key)
    X = scenario.design.draw(design_key, scenario.coef.dtype)
    eta = (scenario.coef if X is None else dot(X, scenario.coef)) + scenario.intercept
    return X, scenario.response.draw(response_key, eta, scenario.sigma)
