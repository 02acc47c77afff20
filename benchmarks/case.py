"""A problem of the race, and its judge. NumPy and SciPy only: the peers have no JAX."""

import dataclasses
from typing import ClassVar

import numpy as np
from scipy import sparse

from benchmarks.losses import Loss, Squared
from benchmarks.penalties import Lasso, Penalty

N_LAMS = 100


@dataclasses.dataclass(frozen=True)
class Case:
    """One design (``None`` is the identity), its responses (replicates, n, ...), and their lams."""

    X: np.ndarray | sparse.csc_array | None
    Y: np.ndarray
    lams: np.ndarray
    penalty: Penalty = Lasso()
    loss: Loss = Squared()
    intercept: bool = True

    best_known: ClassVar[float] = np.inf  # the least score, before anybody has run

    @property
    def is_batch(self) -> bool:
        return len(self.Y) > 1

    @property
    def folds(self) -> np.ndarray:
        """The fold of each row, for 10-fold cross-validation."""
        return np.random.default_rng(0).permutation(self.Y.shape[1]) % 10

    def score(self, y: np.ndarray, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """What a path is judged by at each lam. Lower is better."""
        return self.objective(y, coef, intercept)

    def objective(self, y: np.ndarray, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """The objective at each lam, as a share of the null model's."""
        eta = self._predict(coef)
        if self.intercept:
            eta = eta + intercept[:, None]
        null = self.loss.value(y, np.zeros_like(eta[:1]) + self.loss.constant(y))
        return (self.loss.value(y, eta) + self.penalty.value(coef, self.lams)) / null

    def _predict(self, coef: np.ndarray) -> np.ndarray:
        if self.X is None:
            return coef
        used = np.unique(np.nonzero(coef)[1])
        if sparse.issparse(self.X):
            return (self.X[:, used] @ coef[:, used].T).T
        return np.einsum("np,lp...->ln...", self.X[:, used], coef[:, used], optimize=True)


class Nonconvex(Case):
    """Least squares with MCP. Local minima differ, so a path is judged against its own."""

    best_known = 0.0
    sweeps = 20

    def score(self, y: np.ndarray, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """The share of the null objective that exact coordinate descent still gains."""
        means = self.X.mean(axis=0)
        columns = (self.X - means).T
        curvature = np.mean(columns**2, axis=1)
        polished = coef.copy()
        residual = y - y.mean() - coef @ columns
        for _ in range(self.sweeps):
            violating = np.abs(residual @ columns.T) / len(y) > self.lams[:, None]
            for j in np.flatnonzero(np.any(violating | (polished != 0), axis=0)):
                linear = residual @ columns[j] / len(y) + curvature[j] * polished[:, j]
                new = self.penalty.minimiser(linear, curvature[j], self.lams)
                residual -= np.outer(new - polished[:, j], columns[j])
                polished[:, j] = new
        reached = self.objective(y, polished, y.mean() - polished @ means)
        return self.objective(y, coef, intercept) - reached
