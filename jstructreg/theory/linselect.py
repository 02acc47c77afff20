"""LinSelect's penalty. It depends on shapes alone, so it is computed on the host, in float64."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root
from scipy.special import betaln, gammaln, logsumexp

_LOG_LARGEST = 700.0
_BATCH = 256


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


def _solve(n: int, p: int, dims: np.ndarray) -> np.ndarray:
    chosen = np.minimum(dims, p / 2)
    weight = gammaln(p + 1) - gammaln(chosen + 1) - gammaln(p - chosen + 1) + np.log1p(dims)

    def mismatch(log_c: np.ndarray, dims: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return _log_expectation(log_c, dims + 1, n - dims - 1) + weight

    # The expectation is at least (D + 1) - c * (n - D - 1), which gives the lower end.
    lowest = np.log(0.1 / n)
    root = find_root(
        mismatch, (lowest, _LOG_LARGEST), args=(dims, weight), tolerances={"xatol": 1e-13}
    )
    return np.where(dims == 0, 0, np.where(root.success, (n - dims) * np.exp(root.x), np.inf))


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
