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


def _is_wrong(loss: Loss, threshold: Array, y: Array, eta: Array) -> Array:
    if not loss.has_classes:
        return (y > threshold) != (loss.response(eta) > threshold)
    return jnp.any(jnp.reshape(loss.observed(y) != loss.classify(eta), (len(y), -1)), axis=1)


def _auc(y: Array, eta: Array, weight: Array) -> Array:
    """The chance that a case is ranked above a control, with half for a tie; NaN for one class."""
    is_case = y > _classes(y, weight)[0]
    order = jnp.argsort(eta)
    controls = jnp.cumulative_sum((weight * ~is_case)[order], include_initial=True)
    below, level = (controls[jnp.searchsorted(eta[order], eta, side)] for side in ("left", "right"))
    cases = weight * is_case
    return jnp.sum(cases * (below + level)) / (2 * jnp.sum(cases) * controls[-1])


def _mean_auc(loss: Loss, y: Array, eta: Array, weight: Array) -> Array:
    """Over several labels, or over each class against the rest, as ranked by its probability."""
    if eta.ndim == 1:
        return _auc(loss.observed(y), eta, weight)
    ranked = eta if y.shape == eta.shape else loss.response(eta)
    return jnp.nanmean(jax.vmap(_auc, (1, 1, None))(loss.observed(y), ranked, weight))


def _concordance(loss: Loss, y: Array, eta: Array, weight: Array) -> Array:
    """The same chance for any two rows whose order is known."""

    def row(own: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        pairs = own[2] * weight * loss.outranks(own[0], y)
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
        if not (self.rule is None or self.is_users or self.rule in NAMES):
            raise ValueError(
                f"metric must be in {NAMES}, or a function of (y, eta, weight), not {self.rule!r}"
            )

    @property
    def is_users(self) -> bool:
        return callable(self.rule)

    @property
    def needs_classes(self) -> bool:
        return self.rule in ("zero_one", "auc")

    @property
    def takes_differences(self) -> bool:
        """Whether a shift of both y and eta leaves it as it is, under a loss that does too."""
        return self.rule in (None, "mse", "mae")

    @property
    def compares_rows(self) -> bool:
        return self.rule in ("auc", "cindex")

    def is_joint(self, loss: Loss) -> bool:
        """Whether it is a loss in which each row's part depends on the other rows."""
        return self.rule is None and not loss.additive

    def check(self, loss: Loss, y: Any, weight: Any) -> None:
        """Raise if it has no meaning for this loss and y."""
        name, predicted = f"metric={self.rule!r}", (len(y), *loss.responses(y.shape))
        if self.rule == "cindex" and len(predicted) > 1:
            raise ValueError(f"{name} ranks the rows by one prediction each, not {predicted[1]}")
        if self.rule not in ("mse", "mae", "zero_one", "auc") or loss.has_classes:
            return
        if jax.eval_shape(loss.observed, y).shape != predicted:
            raise ValueError(
                f"{name} compares y with a prediction of it, and {loss!r} gives none; "
                "use the default metric, or 'cindex'"
            )
        if self.needs_classes and y.ndim != 1:
            raise ValueError(f"{name} needs y of shape (n,), not {y.shape}")
        if self.needs_classes and not is_traced((y, weight)):
            counted = np.asarray(y)[slice(None) if weight is None else np.asarray(weight) > 0]
            if (values := len(np.unique(counted))) != 2:
                raise ValueError(f"{name} needs y with two values, not {values}")

    def __call__(self, loss: Loss, threshold: Array, y: Array, eta: Array, weight: Array) -> Array:
        """``threshold`` lies between y's two values, for a loss that knows no classes."""
        match self.rule:
            case None:
                return loss.risk(y, weight).mean(eta)
            case "mse":
                return _mean((loss.observed(y) - loss.response(eta)) ** 2, weight)
            case "mae":
                return _mean(jnp.abs(loss.observed(y) - loss.response(eta)), weight)
            case "zero_one":
                return _mean(_is_wrong(loss, threshold, y, eta), weight)
            case "auc":
                return 1 - _mean_auc(loss, y, eta, weight)
            case "cindex":
                return 1 - _concordance(loss, y, eta, weight)
        assert callable(self.rule)
        score = jnp.asarray(self.rule(y, eta, weight), eta.dtype)
        if score.shape:
            raise ValueError(f"metric must return one number, not an array of shape {score.shape}")
        return score


def class_threshold(y: Array, weight: Array) -> Array:
    return sum(_classes(y.T, weight), jnp.zeros((), y.dtype)) / 2
