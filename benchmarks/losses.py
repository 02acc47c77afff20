"""The losses in NumPy, written apart from jstructreg's so that they can judge it.

``value`` takes a path of predictors, with lams first, and is 0 for a perfect fit. ``constant`` is
the best intercept alone, and ``score`` is minus the derivative of the summed loss at that fit.
"""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Loss:
    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def constant(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(())

    def score(self, y: np.ndarray) -> np.ndarray:
        return y - y.mean(axis=0)


class Squared(Loss):
    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return ((y - eta) ** 2).reshape(len(eta), -1).sum(axis=1) / (2 * len(y))

    def constant(self, y: np.ndarray) -> np.ndarray:
        return y.mean(axis=0)


@dataclasses.dataclass(frozen=True)
class Huber(Loss):
    delta: float

    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        inside = np.clip(y - eta, -self.delta, self.delta)
        return np.mean(inside * (y - eta - inside / 2), axis=1)

    def constant(self, y: np.ndarray) -> np.ndarray:
        centre = np.median(y)
        for _ in range(200):
            centre += np.clip(y - centre, -self.delta, self.delta).mean()
        return centre

    def score(self, y: np.ndarray) -> np.ndarray:
        return np.clip(y - self.constant(y), -self.delta, self.delta)


@dataclasses.dataclass(frozen=True)
class Quantile(Loss):
    q: float

    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.mean((y - eta) * (self.q - (y < eta)), axis=1)

    def constant(self, y: np.ndarray) -> np.ndarray:
        return np.quantile(y, self.q, method="inverted_cdf")

    def score(self, y: np.ndarray) -> np.ndarray:
        """The rows on the kink take the slopes that make the sum 0."""
        residual = y - self.constant(y)
        slopes, on_kink = self.q - (residual < 0), residual == 0
        return slopes - on_kink * slopes.sum() / on_kink.sum()


class Logistic(Loss):
    """Labels are 0 and 1."""

    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.mean(np.logaddexp(0, eta) - y * eta, axis=1)

    def constant(self, y: np.ndarray) -> np.ndarray:
        return np.log(y.mean() / (1 - y.mean()))


class Hinge(Loss):
    """Labels are 0 and 1, and there is no intercept."""

    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.mean(np.maximum(0, 1 - (2 * y - 1) * eta), axis=1)

    def score(self, y: np.ndarray) -> np.ndarray:
        return 2 * y - 1


class Poisson(Loss):
    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.mean(np.exp(eta) - y + y * (np.log(np.maximum(y, 1)) - eta), axis=1)

    def constant(self, y: np.ndarray) -> np.ndarray:
        return np.log(y.mean())


@dataclasses.dataclass(frozen=True)
class Multinomial(Loss):
    n_classes: int

    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        own = np.sum(self._indicators(y) * eta, axis=2)
        return np.mean(np.logaddexp.reduce(eta, axis=2) - own, axis=1)

    def constant(self, y: np.ndarray) -> np.ndarray:
        return np.log(self._indicators(y).mean(axis=0))

    def score(self, y: np.ndarray) -> np.ndarray:
        return super().score(self._indicators(y))

    def _indicators(self, y: np.ndarray) -> np.ndarray:
        return np.eye(self.n_classes)[y.astype(int)]


class Cox(Loss):
    """``y`` holds times and events. Without ties, Efron's rule and Breslow's agree."""

    def value(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        latest_first = np.argsort(-y[:, 0])
        event, eta = y[latest_first, 1], eta[:, latest_first]
        return np.mean(event * (np.logaddexp.accumulate(eta, axis=1) - eta), axis=1)

    def score(self, y: np.ndarray) -> np.ndarray:
        time, event = y.T
        at_risk = time[:, None] >= time
        return event - at_risk @ (event / at_risk.sum(axis=0))
