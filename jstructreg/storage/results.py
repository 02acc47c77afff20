"""The fields that a file holds of each kind of result.

They are spelled out, and not read from the classes, so that changing a class changes no file.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jstructreg.fitting.curve import Curve
from jstructreg.fitting.estimates import Units
from jstructreg.fitting.exact import ExactPath
from jstructreg.fitting.posing import pose_term
from jstructreg.fitting.result import Fit
from jstructreg.selection.result import Selection
from jstructreg.selection.stability import Stability
from jstructreg.simulate.result import Study
from jstructreg.solvers.knots import Knots
from jstructreg.solvers.model import Point
from jstructreg.storage import model
from jstructreg.storage.parts import Own

Content = dict[str, Any]

_FIT = "coef", "intercept", "lam", "objective", "gap", "status", "n_steps", "df", "sigma"
_SELECTION = "score", "index", "at_boundary", "score_se", "relax", "score_grid"
_SELECTED = "path", "best", "one_se"
_STABILITY = "lams", "frequency", "selected", "expected_false", "status"
_STUDY = "replicates", "key", "fingerprint"


def _attributes(result: Any, names: tuple[str, ...]) -> Content:
    return {name: getattr(result, name) for name in names}


def _entries(content: Content, names: tuple[str, ...]) -> Content:
    return {name: content[name] for name in names}


def _describe_fit(fit: Fit) -> Content:
    return _attributes(fit, _FIT) | {
        "is_path": bool(fit._is_path),
        "prediction_at_origin": fit._level,
        "model": model.describe(fit._model),
    }


def _rebuild_fit(content: Content, own: Own) -> Fit:
    lam, is_path = content["lam"], content["is_path"]
    return Fit(
        **_entries(content, _FIT),
        _level=content["prediction_at_origin"],
        _model=model.rebuild(content["model"], own, lam.shape[: lam.ndim - is_path]),
        _is_path=is_path,
    )


def _describe_selection(selection: Selection) -> Content:
    fits = _attributes(selection, _SELECTED).items()
    return _attributes(selection, _SELECTION) | {
        name: None if fit is None else _describe_fit(fit) for name, fit in fits
    }


def _rebuild_selection(content: Content, own: Own) -> Selection:
    fits = _entries(content, _SELECTED).items()
    rebuilt: Content = {name: None if fit is None else _rebuild_fit(fit, own) for name, fit in fits}
    return Selection(**_entries(content, _SELECTION), **rebuilt)


def _describe_stability(stability: Stability) -> Content:
    names = model.describe_names(stability.feature_names)
    return _attributes(stability, _STABILITY) | {"feature_names": names}


def _rebuild_stability(content: Content, own: Own) -> Stability:
    names = model.rebuild_names(content["feature_names"])
    return Stability(**_entries(content, _STABILITY), feature_names=names)


def _describe_exact_path(path: ExactPath) -> Content:
    knots, origin, _, units, _ = path._curve
    rows = (*[slice(None)] * path.n_knots.ndim, slice(path.knots.shape[-1]))
    return {
        "knots": path.knots,
        "coef": path.coef,
        "n_knots": path.n_knots,
        "max_knots": knots.lams.shape[-1],
        "X_mean": units.X_mean,
        "X_scale": units.scale,
        "y_mean": units.y_mean,
        "scaled_coef": np.asarray(knots.points.coef)[rows],
        "correlation": np.asarray(knots.points.pull)[rows],
        "mean_loss": np.asarray(knots.points.loss)[rows],
        "correlation_at_zero": origin.pull,
        "mean_loss_at_zero": origin.loss,
        "model": model.describe(path._model),
    }


def _rebuild_exact_path(content: Content, own: Own) -> ExactPath:
    knots, count, scale = content["knots"], content["n_knots"], content["X_scale"]
    remembered = model.rebuild(content["model"], own, count.shape)
    columns, settings = remembered.columns, remembered.settings
    rows = np.minimum(np.arange(content["max_knots"]), knots.shape[-1] - 1)
    lams, coef, pull, loss = (
        np.take(content[name], rows, axis=count.ndim)
        for name in ("knots", "scaled_coef", "correlation", "mean_loss")
    )
    units = Units(scale, content["X_mean"], content["y_mean"], columns.bounds, remembered.loss)

    def pose(units: Units, columns: Any) -> Any:
        return pose_term(units, columns, settings, units.scale.shape)  # it reads only the scale

    posed = pose
    for _ in count.shape:
        posed = jax.vmap(posed)
    curve = Curve(
        knots=Knots(lams, Point(coef, pull, loss), count),
        origin=Point(
            np.zeros_like(scale), content["correlation_at_zero"], content["mean_loss_at_zero"]
        ),
        term=posed(units, columns)._replace(top=lams[..., 0]),
        units=units,
        valid=~np.isnan(lams[..., 0]),
    )
    return ExactPath(knots, content["coef"], count, curve, remembered)


def _describe_study(study: Study) -> Content:
    """The user's names are values, so that any text can be one."""
    estimators = [
        {
            "name": name,
            "status": study.status[name],
            "metrics": [{"name": metric, "values": values} for metric, values in measured.items()],
        }
        for name, measured in study.metrics.items()
    ]
    return _attributes(study, _STUDY) | {"estimators": estimators}


def _rebuild_study(content: Content, own: Own) -> Study:
    estimators = {each["name"]: each for each in content["estimators"]}
    metrics = {
        name: {metric["name"]: metric["values"] for metric in each["metrics"]}
        for name, each in estimators.items()
    }
    status = {name: each["status"] for name, each in estimators.items()}
    return Study(metrics=metrics, status=status, **_entries(content, _STUDY))


class Kind(NamedTuple):
    record: type
    describe: Callable[[Any], Content]
    rebuild: Callable[[Content, Own], Any]


KINDS = {
    "fit": Kind(Fit, _describe_fit, _rebuild_fit),
    "exact_path": Kind(ExactPath, _describe_exact_path, _rebuild_exact_path),
    "selection": Kind(Selection, _describe_selection, _rebuild_selection),
    "stability": Kind(Stability, _describe_stability, _rebuild_stability),
    "study": Kind(Study, _describe_study, _rebuild_study),
}
