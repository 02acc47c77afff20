"""Scores of held-out predictions. Each maps (y, eta, weights that sum to 1) to one number."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import is_traced
from jstructreg.losses import Loss


def _mean(rows: Array, weight: Array) -> Array:
    """The weighted mean over rows, summed over responses."""
    return jnp.sum(jnp.where(weight > 0, weight * rows.T, 0))


def _classes(y: Array, weight: Array) -> tuple[Array, Array]:
    counted = weight > 0
    return jnp.min(y, where=counted, initial=jnp.inf), jnp.max(y, where=counted, initial=-jnp.inf)


def _auc(y: Array, eta: Array, weight: Array) -> Array:
    """The chance that a case is ranked above a control, with half for a tie; NaN for one class."""
    is_case = y > _classes(y, weight)[0]
    order = jnp.argsort(eta)
    controls = jnp.cumulative_sum((weight * ~is_case)[order], include_initial=True)
    below, level = (controls[jnp.searchsorted(eta[order], eta, side)] for side in ("left", "right"))
    cases = weight * is_case
    return jnp.sum(cases * (below + level)) / (2 * jnp.sum(cases) * controls[-1])


def _concordance(y: Array, eta: Array, weight: Array) -> Array:
    """The same for any two rows with different y."""

    def row(own: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        pairs = own[2] * weight * (own[0] > y)
        return jnp.sum(pairs * (1 + jnp.sign(own[1] - eta))) / 2, jnp.sum(pairs)

    agreeing, pairs = lax.map(row, (y, eta, weight), batch_size=16)
    return jnp.sum(agreeing) / jnp.sum(pairs)


NAMES = ("mse", "mae", "zero_one", "auc", "cindex")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Metric:
    """The loss (``None``), one of ``NAMES``, or the user's function of ``(y, eta, weight)``."""

    rule: str | Callable[[Array, Array, Array], Array] | None

    def __post_init__(self) -> None:
        if not (self.rule is None or callable(self.rule) or self.rule in NAMES):
            raise ValueError(
                f"metric must be in {NAMES}, or a function of (y, eta, weight), not {self.rule!r}"
            )

    @property
    def is_binary(self) -> bool:
        return self.rule in ("zero_one", "auc")

    @property
    def takes_differences(self) -> bool:
        """Whether a shift of both y and eta leaves it as it is."""
        return self.rule in (None, "mse", "mae")

    @property
    def compares_rows(self) -> bool:
        return self.rule in ("auc", "cindex")

    def check(self, y: Any, weight: Any) -> None:
        if (self.is_binary or self.compares_rows) and y.ndim != 1:
            raise ValueError(f"metric={self.rule!r} needs y of shape (n,), not {y.shape}")
        if self.is_binary and not is_traced((y, weight)):
            counted = np.asarray(y)[slice(None) if weight is None else np.asarray(weight) > 0]
            if (values := len(np.unique(counted))) != 2:
                raise ValueError(f"metric={self.rule!r} needs y with two values, not {values}")

    def __call__(self, loss: Loss, threshold: Array, y: Array, eta: Array, weight: Array) -> Array:
        """``threshold`` lies between the two classes, if there are two."""
        match self.rule:
            case None:
                return _mean(loss.value(y, eta), weight)
            case "mse":
                return _mean((y - loss.response(eta)) ** 2, weight)
            case "mae":
                return _mean(jnp.abs(y - loss.response(eta)), weight)
            case "zero_one":
                return _mean((y > threshold) != (loss.response(eta) > threshold), weight)
            case "auc":
                return 1 - _auc(y, eta, weight)
            case "cindex":
                return 1 - _concordance(y, eta, weight)
        assert callable(self.rule)
        score = jnp.asarray(self.rule(y, eta, weight), eta.dtype)
        if score.shape:
            raise ValueError(f"metric must return one number, not an array of shape {score.shape}")
        return score


def class_threshold(y: Array, weight: Array) -> Array:
    return sum(_classes(y.T, weight), jnp.zeros((), y.dtype)) / 2
