"""LinSelect's penalty. It depends on shapes alone, so it is computed on the host, in float64."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root
from scipy.special import betaln, gammaln, logsumexp

_LOG_LARGEST = 700.0
_BATCH = 256
_DEGREE = 19


def linselect_penalty(n: int, p: int, dim: ArrayLike) -> np.ndarray:
    """``pen(D)`` for each D in ``dim``, without the factor K; ``inf`` where it overflows.

    ``pen(0) = 0``. Otherwise, for independent U ~ chi2(D + 1) and V ~ chi2(n - D - 1), it solves

        E[max(U - pen * V / (n - D), 0)] = 1 / (choose(p, min(D, p / 2)) * (D + 1)).

    With an intercept, pass ``n - 1`` for n.

    >>> print(f"{linselect_penalty(50, 100, 1):.4f}")
    13.8949
    """
    dims = np.asarray(dim)
    if not (np.all(dims == np.round(dims)) and np.all((dims >= 0) & (dims <= min(p, n - 2)))):
        raise ValueError(f"dim must hold whole numbers from 0 to min(p, n - 2) = {min(p, n - 2)}")
    batches = np.array_split(dims.ravel().astype(float), dims.size // _BATCH + 1)
    return np.concatenate([_solve(n, p, batch) for batch in batches]).reshape(dims.shape)[()]


class Curves(NamedTuple):
    """For each D from 1, ``pen(D) / (n - D)`` as c(Delta), where the expectation is exp(-Delta).

    ``log(log(1 + c))`` is nearly linear in ``log(Delta)``, so a short Chebyshev series gives it.
    """

    low: np.ndarray
    high: np.ndarray
    """The ends of ``log(Delta)``, which the series maps to -1 and 1."""
    series: np.ndarray


def linselect_curves(n: int, p: int, largest: int) -> Curves:
    """For D up to ``largest``, and Delta from log 2 to that of a choice among p columns."""
    batches = np.array_split(np.arange(1.0, largest + 1), largest // _BATCH + 1)
    return Curves(
        *map(np.concatenate, zip(*(_curves(n, p, dims) for dims in batches), strict=True))
    )


def _curves(n: int, p: int, dims: np.ndarray) -> Curves:
    """Delta follows from c without a search, so only the two ends need the root finder."""

    def log_weights(values: np.ndarray) -> np.ndarray:
        ratios = np.log(np.expm1(np.exp(values.T)))
        return np.log([-_log_expectation(log_c, dims + 1, n - dims - 1) for log_c in ratios]).T

    weights = np.full_like(dims, np.log(2)), _weight(p, dims)
    ends = [np.minimum(_log_ratio(n, dims, weight), _LOG_LARGEST) for weight in weights]
    first, last = np.log(np.logaddexp(0, ends))[..., None]
    rough = first + (last - first) * np.linspace(0, 1, 10) ** 2
    known = log_weights(rough)
    low, high = known[:, :1], known[:, -1:]

    # The rough curve tells which values of c lie near Chebyshev's nodes.
    nodes = low + (high - low) * (1 + chebyshev.chebpts2(_DEGREE + 3)) / 2
    values = np.array(list(map(np.interp, nodes, known, rough)))
    basis = chebyshev.chebvander(2 * (log_weights(values) - low) / (high - low) - 1, _DEGREE)
    return Curves(low[:, 0], high[:, 0], (np.linalg.pinv(basis) @ values[..., None])[..., 0])


def _weight(p: int, dims: np.ndarray) -> np.ndarray:
    chosen = np.minimum(dims, p / 2)
    return gammaln(p + 1) - gammaln(chosen + 1) - gammaln(p - chosen + 1) + np.log1p(dims)


def _solve(n: int, p: int, dims: np.ndarray) -> np.ndarray:
    return np.where(dims == 0, 0, (n - dims) * np.exp(_log_ratio(n, dims, _weight(p, dims))))


def _log_ratio(n: int, dims: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """``log(pen(D) / (n - D))``, where the expectation is ``exp(-weight)``."""

    def mismatch(log_c: np.ndarray, dims: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return _log_expectation(log_c, dims + 1, n - dims - 1) + weight

    # The expectation is at least (D + 1) - c * (n - D - 1), which gives the lower end.
    lowest = np.log(0.1 / n)
    root = find_root(
        mismatch, (lowest, _LOG_LARGEST), args=(dims, weight), tolerances={"xatol": 1e-13}
    )
    return np.where(root.success, root.x, np.inf)


def _log_expectation(log_c: np.ndarray, a: np.ndarray, N: np.ndarray) -> np.ndarray:
    """``log E[max(U - c V, 0)]`` for a and N degrees of freedom, free of cancellation.

    With t = 1 / (1 + c), it is ``(a + N) t**(N/2) / B(a/2, N/2)`` times the integral over (0, 1) of
    ``(1 - u) u**(N/2 - 1) (1 - t u)**(a/2 - 1)``. As a function of ``log(-log(u))`` that has one
    smooth peak, on which the trapezium rule converges exponentially.
    """
    log_t = -np.logaddexp(0, log_c)
    largest = np.max(a, initial=1)
    step = min(0.15, largest**-0.5)
    v = np.exp(np.arange(-22, np.log(2 * largest + 100), step)) * (2 / N)[..., None]
    falling = np.log(-np.expm1(log_t[..., None] - v)) * (a / 2 - 1)[..., None]
    integrand = np.log(-np.expm1(-v) * v * step) - v * (N / 2)[..., None] + falling
    return np.log(a + N) + N / 2 * log_t - betaln(a / 2, N / 2) + logsumexp(integrand, axis=-1)
