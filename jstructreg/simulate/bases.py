"""Designs whose columns are functions of one variable z."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import module_of
from jstructreg.fitting.convert import as_array
from jstructreg.fitting.grid import require_count
from jstructreg.simulate.designs import Design, Moments, Summarised


class Basis(Design):
    """Each row is at a point z that is uniform on ``interval``. There is no constant column."""

    interval: tuple[int, int]

    @abc.abstractmethod
    def _columns(self, z: Any) -> Any:
        """Of a column of points, NumPy's or traced."""

    def at(self, z: Any) -> Any:
        """The rows at given points, (points, p): a fixed design, or a grid to draw a fit on."""
        z = as_array("z", z)
        if z.ndim != 1:
            raise ValueError(f"z must be a list of points, not of shape {z.shape}")
        return self._columns(module_of(z).asarray(z)[:, None] * 1.0)

    def draw(self, key: Array, dtype: Any = float) -> Array:
        z = jax.random.uniform(key, (self.shape[0], 1), jnp.float32, *self.interval)
        return jnp.asarray(self._columns(z.astype(dtype)))


class Cosine(Basis):
    """``cos(pi * j * z)`` for j = 1..p and z in [0, 1]: uncorrelated columns of variance 1/2.

    >>> Cosine(50, 3).at([0.0, 1.0]).tolist()
    [[1.0, 1.0, 1.0], [-1.0, 1.0, -1.0]]
    """

    interval = 0, 1

    def _columns(self, z: Any) -> Any:
        return module_of(z).cos(np.pi * z * np.arange(1, self.shape[1] + 1, dtype=z.dtype))

    def mean_square(self, coef: Array, intercept: Array) -> Array:
        return jnp.sum(coef**2, axis=-1) / 2 + intercept**2


class Polynomial(Basis, Summarised):
    """``z**j`` for j = 1..degree and z in [-1, 1].

    ``orthonormal=True`` gives Legendre's polynomials instead, scaled to unit variance. They span
    the same nested spaces, and stay well conditioned at any degree.

    >>> Polynomial(50, degree=3).at([2]).tolist()
    [[2.0, 4.0, 8.0]]
    """

    interval = -1, 1

    def __init__(self, n: int, degree: int, *, orthonormal: bool = False) -> None:
        require_count("degree", degree)
        super().__init__(n, degree)
        self.orthonormal = bool(orthonormal)
        nodes, weights = np.polynomial.legendre.leggauss(degree + 1)  # exact for their products
        self.moments = Moments.of_rows(self.at(nodes), weights / 2)

    def _columns(self, z: Any) -> Any:
        module, degree = module_of(z), self.shape[1]
        if not self.orthonormal:
            return module.cumprod(module.tile(z, degree), axis=1)
        terms = [module.ones_like(z), z]
        for j in range(1, degree):
            terms.append(((2 * j + 1) * z * terms[j] - j * terms[j - 1]) / (j + 1))
        return module.hstack(terms[1:]) * np.sqrt(2 * np.arange(1, degree + 1, dtype=z.dtype) + 1)
