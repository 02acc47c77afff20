"""What a fit remembers of its call, in the user's terms. The solvers' choices are made afresh."""

from typing import Any

import jax
import numpy as np

from jstructreg.fitting.convert import Names
from jstructreg.fitting.result import Model
from jstructreg.fitting.task import Columns, Settings
from jstructreg.storage import parts


def describe(model: Model) -> dict[str, Any]:
    penalty, unpenalized, bounds = model.columns
    return {
        "penalty": parts.describe(penalty),
        "loss": parts.describe(model.loss),
        "feature_names": describe_names(model.feature_names),
        "intercept": bool(model.settings.intercept),
        "standardize": bool(model.settings.standardize),
        "identity_design": bool(model.settings.identity),
        "unpenalized": unpenalized,
        "bounds": None if bounds is None else list(bounds),
        "used_sample_weight": bool(model.used_weights),
        "used_offset": bool(model.used_offset),
        "exact_support": bool(model.polished),
        "X_origin": model.X_origin,
        "y_origin": model.y_origin,
    }


def rebuild(content: dict[str, Any], own: parts.Own, batch: tuple[int, ...]) -> Model:
    """Each array of the model has the axes of the ``batch`` first."""
    loss = parts.rebuild("loss", content["loss"], own.loss)
    columns = Columns(
        parts.rebuild("penalty", content["penalty"], own.penalty),
        content["unpenalized"],
        None if content["bounds"] is None else tuple(content["bounds"]),
    )
    return Model(
        loss=loss,
        columns=columns,
        X_origin=content["X_origin"],
        y_origin=content["y_origin"],
        feature_names=rebuild_names(content["feature_names"]),
        settings=_settings(content, columns, batch),
        used_weights=content["used_sample_weight"],
        used_offset=content["used_offset"],
        polished=content["exact_support"],
    )


def describe_names(names: Names | None) -> list[str] | None:
    return None if names is None else list(names)


def rebuild_names(names: list[str] | None) -> Names | None:
    return None if names is None else tuple(names)


def _settings(content: dict, columns: Columns, batch: tuple[int, ...]) -> Settings:
    penalty = columns.penalty
    entries = np.ndindex(batch) if jax.tree.leaves(penalty) else [()]
    each = [jax.tree.map(lambda x, at=at: np.asarray(x)[at], penalty) for at in entries]
    has_flat = any(own.may_be_flat() for own in each)
    has_zero = not all(np.all(np.asarray(own.column_weights())) for own in each)
    return Settings(
        intercept=content["intercept"],
        standardize=content["standardize"],
        method="fista",
        has_free=columns.unpenalized is not None or has_zero or has_flat,
        has_flat=has_flat,
        identity=content["identity_design"],
    )
