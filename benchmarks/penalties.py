"""The penalties in NumPy, written apart from jstructreg's so that they can judge it.

``value`` is the whole term along a path, with lams first. ``threshold`` is the least lam that
holds the penalty at 0 against a negative gradient ``slope``: for a norm, its dual norm.
"""

import dataclasses
from statistics import NormalDist

import numpy as np


@dataclasses.dataclass(frozen=True)
class Penalty:
    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def threshold(self, slope: np.ndarray) -> float:
        raise NotImplementedError


class Lasso(Penalty):
    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        return lams * np.abs(coef).reshape(len(lams), -1).sum(axis=1)

    def threshold(self, slope: np.ndarray) -> float:
        return np.abs(slope).max()


class Ridge(Penalty):
    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        return lams * np.sum(coef**2, axis=1) / 2


@dataclasses.dataclass(frozen=True)
class Groups(Penalty):
    """The group Lasso on runs of ``size`` columns; with an ``l1_ratio``, the sparse-group Lasso."""

    size: int
    l1_ratio: float = 0.0

    @property
    def weight(self) -> float:
        return (1 - self.l1_ratio) * np.sqrt(self.size)

    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        norms = np.linalg.norm(coef.reshape(len(lams), -1, self.size), axis=2)
        return lams * (self.l1_ratio * np.abs(coef).sum(axis=1) + self.weight * norms.sum(axis=1))

    def threshold(self, slope: np.ndarray) -> float:
        sizes = np.abs(slope).reshape(-1, self.size)
        low, high = 0.0, sizes.max()
        for _ in range(60):
            lam = (low + high) / 2
            norms = np.linalg.norm(np.maximum(sizes - lam * self.l1_ratio, 0), axis=1)
            low, high = (lam, high) if norms.max() > lam * self.weight else (low, lam)
        return high


@dataclasses.dataclass(frozen=True)
class Slope(Penalty):
    q: float

    def weights(self, p: int) -> np.ndarray:
        return np.array([NormalDist().inv_cdf(1 - self.q * j / (2 * p)) for j in range(1, p + 1)])

    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        return lams * (np.sort(np.abs(coef), axis=1)[:, ::-1] @ self.weights(coef.shape[1]))

    def threshold(self, slope: np.ndarray) -> float:
        return np.max(np.sort(np.abs(slope))[::-1].cumsum() / self.weights(len(slope)).cumsum())


@dataclasses.dataclass(frozen=True)
class Fused(Penalty):
    """The fused Lasso; without an ``l1_ratio``, total variation."""

    l1_ratio: float = 0.0

    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        sizes, jumps = np.abs(coef).sum(axis=1), np.abs(np.diff(coef)).sum(axis=1)
        return lams * (self.l1_ratio * sizes + (1 - self.l1_ratio) * jumps)

    def threshold(self, slope: np.ndarray) -> float:
        """The largest sum over an interval, over the penalty at that interval's indicator."""
        sums = np.append(0, slope.cumsum())
        if not self.l1_ratio:  # the constant is free, so the slope sums to 0
            return np.abs(sums).max()
        start, stop = np.triu_indices(len(sums), 1)
        jumps = np.sign(start) + np.sign(len(slope) - stop)
        cost = self.l1_ratio * (stop - start) + (1 - self.l1_ratio) * jumps
        return np.max(np.abs(sums[stop] - sums[start]) / cost)


class Nuclear(Penalty):
    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        return lams * np.array(
            [np.linalg.norm(b, "nuc") if np.isfinite(b).all() else np.nan for b in coef]
        )

    def threshold(self, slope: np.ndarray) -> float:
        return np.linalg.norm(slope, 2)


@dataclasses.dataclass(frozen=True)
class MCP(Penalty):
    gamma: float

    def value(self, coef: np.ndarray, lams: np.ndarray) -> np.ndarray:
        capped = np.minimum(np.abs(coef), self.gamma * lams[:, None])
        return np.sum(lams[:, None] * capped - capped**2 / (2 * self.gamma), axis=1)

    def threshold(self, slope: np.ndarray) -> float:
        return np.abs(slope).max()

    def minimiser(self, linear: np.ndarray, curvature: float, lams: np.ndarray) -> np.ndarray:
        """Of ``curvature * b**2 / 2 - linear * b`` plus the penalty, for curvature > 1 / gamma."""
        shrunk = np.maximum(np.abs(linear) - lams, 0) / (curvature - 1 / self.gamma)
        return np.sign(linear) * np.minimum(shrunk, np.abs(linear) / curvature)
