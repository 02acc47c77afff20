"""The result of a fit, of a path, or of a batch of either."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import dot, is_traced
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import enforce, finite
from jstructreg.fitting.convert import Names, as_matrix, require_finite, split
from jstructreg.fitting.estimates import Estimates
from jstructreg.fitting.prediction import product
from jstructreg.fitting.table import Table
from jstructreg.fitting.task import Columns, Context, Settings, Task, shaped
from jstructreg.losses import Loss
from jstructreg.penalties import Penalty
from jstructreg.solvers.certificate import Status


def static(**options: Any) -> Any:
    return dataclasses.field(metadata={"static": True}, **options)


@register
@dataclasses.dataclass(frozen=True)
class Model:
    """What a fit remembers of its call. All the lams of a path share it."""

    loss: Loss
    columns: Columns
    X_origin: Array | None
    """Two floats a column, whose sum was subtracted before X was cast to float32."""
    y_origin: Array | None
    feature_names: Names | None = static()
    settings: Settings = static()
    used_weights: bool = static()
    used_offset: bool = static()
    polished: bool = static()
    """Whether the support is known to be exact."""

    @classmethod
    def of(cls, task: Task, context: Context, polished: bool = False) -> "Model":
        return cls(
            task.response.loss,
            task.columns,
            None if context.X_origin is None else split(context.X_origin, task.dtype),
            None if context.y_origin is None else jnp.asarray(context.y_origin, task.dtype),
            context.names,
            task.settings.remembered(),
            task.rows.sample_weight is not None,
            context.used_offset,
            polished or task.settings.method in ("homotopy", "spectral", "prox"),
        )


@register
@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """Coefficients with their certificate. A path or a batch adds leading axes to each field.

    Attributes:
        coef: (p,) or (p, q), on X's scale. Zeros are exact.
        intercept: () or (q,).
        lam: The penalty's level.
        objective: The mean loss plus ``lam`` times the penalty.
        gap: An upper bound on ``objective`` minus the optimum; NaN where there is no dual: at
            ``lam = 0``, and for Cox, MCP, SCAD and a loss or penalty that gives none.
        status: A ``Status``, as an integer.
        n_steps: The homotopy's knots since the last lam, plus FISTA's steps.
        df: The dimension of the active subspace: the coefficients that are held neither at 0 nor
            at a bound, or else the segments, the clusters, or ``r * (p + q - r)`` at rank r.
        sigma: The noise level that ``scaled_lasso`` estimated; otherwise ``None``.
    """

    coef: Array
    intercept: Array
    lam: Array
    objective: Array
    gap: Array
    status: Array
    n_steps: Array
    df: Array
    _level: Array | None
    """The prediction at the model's ``X_origin``, which is exact where ``intercept`` is not."""
    _model: Model
    _is_path: bool = static()
    sigma: Array | None = None

    @classmethod
    def of(cls, estimates: Estimates, model: Model, is_path: bool) -> "Fit":
        level = estimates.intercept
        level = level if model.y_origin is None else level + model.y_origin
        if model.X_origin is None:
            return cls(*estimates._replace(intercept=level)[:-1], None, model, is_path)
        coef = jnp.moveaxis(estimates.coef, estimates.lam.ndim, -1)
        intercept = model.loss.identified(level - dot(coef, model.X_origin[0]))
        return cls(*estimates._replace(intercept=intercept)[:-1], level, model, is_path)

    @property
    def converged(self) -> Array:
        """Whether the gap and the optimality check both met ``tol``."""
        return self.status == int(Status.CONVERGED)

    @property
    def loss(self) -> Loss:
        return self._model.loss

    @property
    def penalty(self) -> Penalty:
        return self._model.columns.penalty

    @property
    def feature_names(self) -> Names | None:
        return self._model.feature_names

    @property
    def _estimates(self) -> Estimates:
        return Estimates(*(getattr(self, name) for name in Estimates._fields[:-1]))

    def predict(self, X: Any, *, kind: str = "link", offset: Any = None) -> Array:
        """The linear predictor at new rows, of shape (...batch, lams, rows[, q]).

        ``kind="response"`` gives the mean instead. A data frame's columns are matched by name.
        After a fit with ``X=None``, ``predict(None)`` gives the fitted signal.
        """
        if kind not in ("link", "response"):
            raise ValueError(f"kind must be 'link' or 'response', not {kind!r}")
        if offset is None and self._model.used_offset:
            raise ValueError("this fit used an offset, so predict needs one: pass offset=")
        responses, dtype = self.coef.shape[self.lam.ndim + 1 :], self.coef.dtype
        coef = self.coef if responses else self.coef[..., None]
        eta = coef if X is None and self._model.settings.identity else self._times(X, coef)
        if offset is not None:
            n = eta.shape[-2]
            offset = shaped("offset", offset, dtype, (n,), (n, *responses), ())
            enforce([finite("offset", offset)])
            eta += offset[:, None] if offset.ndim == 1 else offset
        eta = eta if responses else eta[..., 0]
        return eta if kind == "link" else self.loss.response(eta)

    def _times(self, X: Any, coef: Array) -> Array:
        """``X @ coef + intercept``, for coefficients with an axis of responses."""
        X, origin = self._matched(X), self._model.X_origin
        level = self.intercept if self._level is None else self._level
        if origin is not None and self._is_path:
            origin = origin[..., None, :, :]
        eta = product(X, origin, coef)
        return eta + level.reshape(*self.lam.shape, 1, coef.shape[-1])

    def _matched(self, given: Any) -> Any:
        """New rows, with their columns in the order of the fit."""
        X, _ = as_matrix(given, self.feature_names)
        p = self.coef.shape[self.lam.ndim]
        if X.ndim != 2 or X.shape[1] != p:
            raise ValueError(f"X must be (rows, {p}) like the data of the fit, not {X.shape}")
        require_finite(X, self.feature_names)
        return X

    def __len__(self) -> int:
        if self.lam.ndim == 0:
            raise TypeError("a single fit has no length; a path or a batch has")
        return len(self.lam)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> "Fit":
        """Entries of a path or a batch, indexed like ``lam``."""
        index = _one_part_an_axis(index, self.lam.shape)
        model, batch, is_path = self._model, index, self._is_path
        if is_path:
            batch, lams = index[:-1], index[-1]
            is_path = isinstance(lams, slice) or (not batch and jnp.ndim(lams) == 1)
            if not is_path:  # each entry that is picked gets the model of its path
                model = jax.tree.map(lambda x: jnp.expand_dims(x, len(index) - 1), model)
                batch = (*batch, 0 * lams)
        estimates, level, sigma = jax.tree.map(
            lambda x: x[index], (self._estimates, self._level, self.sigma)
        )
        model = jax.tree.map(lambda x: x[batch], model)
        return Fit(*estimates[:-1], level, model, is_path, sigma)  # type: ignore[call-arg]

    def table(self) -> Table:
        """The non-zero coefficients by name, a row each."""
        coef = np.asarray(self.coef)
        place = np.nonzero(coef)
        entry, (column, *response) = place[: self.lam.ndim], place[self.lam.ndim :]
        table = Table()
        for axis, index in enumerate(entry[: self.lam.ndim - self._is_path]):
            table["batch" + (str(axis) if axis else "")] = index
        if entry:
            table["lam"] = np.asarray(self.lam)[entry]
        table["feature"] = [
            self.feature_names[j] if self.feature_names else f"x{j}" for j in column
        ]
        if response:
            table["response"] = response[0]
        table["coef"] = coef[place]
        return table

    def __repr__(self) -> str:
        head = f"Fit({type(self.penalty).__name__}, {type(self.loss).__name__}"
        if not isinstance(self.status, Array | np.ndarray) or is_traced(self) or not self.lam.size:
            return f"{head}, coef={getattr(self.coef, 'shape', self.coef)})"
        fields = {name: np.asarray(getattr(self, name)) for name in ("lam", "df", "gap")}
        spans = ", ".join(f"{name}={_span(values)}" for name, values in fields.items())
        return f"{head}, coef={self.coef.shape}, {spans}, {summarise(self.status)})"


def _one_part_an_axis(index: Any, shape: tuple[int, ...]) -> tuple:
    """The same index as slices and integers only, so that it leaves trailing axes alone."""
    given = index if isinstance(index, tuple) else (index,)
    if not is_traced(given):  # JAX clamps an index that is out of range; NumPy refuses it
        np.broadcast_to(0, shape)[given]
    parts: list[Any] = []
    for part in given:
        if part is None:
            raise IndexError("a Fit cannot be given a new axis")
        if isinstance(part, slice | int) or part is Ellipsis or is_traced(part):
            parts.append(part)
        else:
            array = np.asarray(part)
            parts += array.nonzero() if array.dtype == bool else [array.astype(int)]
    at = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    before, after = parts[:at], parts[at + 1 :]
    return *before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after


def _span(values: np.ndarray) -> str:
    ends = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return "..".join(
        dict.fromkeys(f"{end:.3g}" if values.dtype.kind == "f" else str(end) for end in ends)
    )


def summarise(status: Any) -> str:
    """Such as '98 CONVERGED, 2 MAX_STEPS'."""
    if np.ndim(status) == 0:
        return Status(int(status)).name
    codes, counts = np.unique(np.asarray(status), return_counts=True)
    return ", ".join(
        f"{count} {Status(code).name}" for code, count in zip(codes, counts, strict=True)
    )
