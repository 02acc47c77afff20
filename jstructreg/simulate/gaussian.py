"""Designs with Gaussian rows. Only a given covariance needs a p×p matrix."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import dot
from jstructreg.fitting.grid import require_count
from jstructreg.fitting.task import shaped
from jstructreg.simulate.checks import concrete, matrix, number
from jstructreg.simulate.designs import Design, Moments, Summarised
from jstructreg.simulate.draws import normal

_STRETCH = 32
"""How many terms of a recurrence one product takes."""


class Independent(Design):
    """Independent N(0, 1) entries."""

    def draw(self, key: Array, dtype: Any = float) -> Array:
        return normal(key, self.shape, dtype)

    def mean_square(self, coef: Array, intercept: Array) -> Array:
        return jnp.sum(coef**2, axis=-1) + intercept**2


class Autoregressive(Design):
    """N(0, 1) columns, of which i and j have the correlation ``rho**abs(i - j)``.

    >>> print(Autoregressive(100, 3, rho=0.5).variance(jnp.array([1.0, 0.0, 1.0])))
    2.5
    """

    def __init__(self, n: int, p: int, rho: float) -> None:
        super().__init__(n, p)
        self.rho = number("rho", rho, lambda x: abs(x) <= 1, "be in [-1, 1]")

    def draw(self, key: Array, dtype: Any = float) -> Array:
        noise = normal(key, self.shape, dtype)
        return _decayed(noise * jnp.sqrt(self._novelty(0, dtype)), jnp.asarray(self.rho, dtype))

    def mean_square(self, coef: Array, intercept: Array) -> Array:
        """The process is the same backwards, so the last column can be the one that starts it."""
        loadings = _decayed(coef, jnp.asarray(self.rho, coef.dtype))
        novelty = self._novelty(self.shape[1] - 1, coef.dtype)
        return jnp.sum(novelty * loadings**2, axis=-1) + intercept**2

    def _novelty(self, first: int, dtype: Any) -> Array:
        """The share of each column's variance that its predecessor does not explain."""
        return jnp.where(jnp.arange(self.shape[1]) == first, 1, 1 - self.rho**2).astype(dtype)


def _decayed(values: Array, rho: Array) -> Array:
    """``out[j] = values[j] + rho * out[j - 1]`` on the last axis, by products instead of a loop."""
    *batch, length = values.shape
    width = length if length <= 4 * _STRETCH else _STRETCH
    steps = np.arange(width)
    powers = rho ** jnp.arange(width + 1)
    triangle = jnp.triu(powers[abs(steps - steps[:, None])])
    if width == length:
        return dot(values, triangle)
    unchanged = [(0, 0)] * len(batch)
    padded = jnp.pad(values, [*unchanged, (0, -length % width)])
    within = dot(padded.reshape(*batch, -1, width), triangle)
    before = jnp.pad(_decayed(within[..., :-1, -1], powers[-1]), [*unchanged, (1, 0)])
    return (within + before[..., None] * powers[1:]).reshape(*batch, -1)[..., :length]


class Block(Design):
    """N(0, 1) columns in independent blocks of ``size`` neighbours, correlated ``rho`` within.

    For blocks that differ, put designs ``SideBySide``.
    """

    def __init__(self, n: int, p: int, rho: float, size: int) -> None:
        super().__init__(n, p)
        require_count("size", size)
        if p % size:
            raise ValueError(f"size={size} must divide p={p}; SideBySide joins unequal blocks")
        least = -1 / max(size - 1, 1)
        demand = f"be in [{least:.4g}, 1] to hold between every two of {size} columns"
        self.rho = number("rho", rho, lambda x: (x >= least) & (x <= 1), demand)
        self.size = int(size)

    def draw(self, key: Array, dtype: Any = float) -> Array:
        return self._times_root(normal(key, self.shape, dtype))

    def mean_square(self, coef: Array, intercept: Array) -> Array:
        return jnp.sum(self._times_root(coef) ** 2, axis=-1) + intercept**2

    def _times_root(self, values: Array) -> Array:
        """A block's covariance has one eigenvalue for its mean, and another for all the rest."""
        blocks, rho = values.reshape(*values.shape[:-1], -1, self.size), self.rho
        mean = jnp.mean(blocks, axis=-1, keepdims=True)
        common = jnp.sqrt(jnp.maximum(1 + (self.size - 1) * rho, 0))
        return (jnp.sqrt(1 - rho) * (blocks - mean) + common * mean).reshape(values.shape)

    def __repr__(self) -> str:
        blocks = f" in blocks of {self.size}" if self.size < self.shape[1] else ""
        return super().__repr__() + blocks


class Equicorrelated(Block):
    """N(0, 1) columns, every two of which have the correlation ``rho``."""

    def __init__(self, n: int, p: int, rho: float) -> None:
        super().__init__(n, p, rho, size=p)


class Covariance(Summarised):
    """Gaussian rows with a given (p, p) covariance, which may be singular, and a given mean."""

    def __init__(self, n: int, covariance: Any, mean: Any = 0.0) -> None:
        covariance = concrete("covariance", matrix("covariance", covariance))
        super().__init__(n, p := len(covariance))
        centre = concrete("mean", shaped("mean", mean, None, (), (p,))) + np.zeros(p)
        self.moments = Moments(centre, _root(covariance))

    def draw(self, key: Array, dtype: Any = float) -> Array:
        centre, root = (jnp.asarray(part, dtype) for part in self.moments)
        return dot(normal(key, self.shape, dtype), root) + centre


def _root(covariance: np.ndarray) -> np.ndarray:
    """From the correlations' symmetric root, which is unique and blind to the columns' scales."""
    if covariance.shape[0] != covariance.shape[1]:
        raise ValueError(f"covariance must be square, not {covariance.shape}")
    spread = np.sqrt(np.abs(np.diagonal(covariance)))
    unit = np.where(spread > 0, spread, 1)
    correlation = covariance / unit / unit[:, None]
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-5):
        raise ValueError("covariance must be symmetric; if it is a root R, pass R.T @ R")
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -1e-6 * abs(values[-1]):
        raise ValueError(
            "covariance must be positive semi-definite, but its correlations have the "
            f"eigenvalue {values[0]:.3g}; weaken them"
        )
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T * spread
