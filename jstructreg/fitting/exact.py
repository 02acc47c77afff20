"""The Lasso's path as a piecewise-linear function."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import enforce, non_negative
from jstructreg.fitting.convert import Names, as_array, cast
from jstructreg.fitting.curve import Curve, curve_program, estimates_at
from jstructreg.fitting.grid import require_count
from jstructreg.fitting.report import report, warn
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import make_task
from jstructreg.losses import Squared
from jstructreg.penalties import Lasso, Penalty


@register
@dataclasses.dataclass(frozen=True, eq=False)
class ExactPath:
    """The knots of the Lasso's path, between which it is linear.

    Under a transformation the arrays have ``max_knots`` rows, and repeat the last knot.

    Attributes:
        knots: (knots,), falling from ``lambda_max`` to 0.
        coef: (knots, p).
        n_knots: How many there are, counting both ends.
    """

    knots: Array
    coef: Array
    n_knots: Array
    _curve: Curve = dataclasses.field(repr=False)
    _model: Model = dataclasses.field(repr=False)

    @property
    def feature_names(self) -> Names | None:
        return self._model.feature_names

    def at(self, lams: Any) -> Fit:
        """The certified fit at one lam, or the path at several in any order."""
        lams = cast(as_array("lams", lams), self.knots.dtype)
        if lams.ndim > 1:
            raise ValueError(f"lams must be one number or a list, not of shape {lams.shape}")
        enforce([non_negative("lams", lams)])

        def one(curve: Curve, model: Model) -> Fit:
            return Fit.of(estimates_at(curve, lams), model, is_path=lams.ndim == 1)

        batched = one
        for _ in self.n_knots.shape:
            batched = jax.vmap(batched)
        fits = batched(self._curve, self._model)
        if not is_traced(fits):
            warn(np.asarray(fits.status), self.knots.dtype, "The path ends early: raise max_knots.")
        return fits


def exact_path(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    max_knots: int | None = None,
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    unpenalized: Any = None,
    bounds: Any = None,
) -> ExactPath:
    """Every knot of the Lasso's path, by homotopy (LARS with drops), for one response.

    ``max_knots`` stops the path early. By default there is room for ``4 * min(n, p) + 16``,
    and a plain call that needs more takes more. The other arguments are those of ``fit``.

    >>> X = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]]
    >>> [round(knot, 4) for knot in exact_path(X, [4.0, -2.0, 2.0, 0.0]).knots.tolist()]
    [1.5, 0.5, 0.0]
    """
    task, context = make_task(
        X, y, penalty, loss=Squared(), intercept=intercept, sample_weight=sample_weight,
        offset=offset, standardize=standardize, unpenalized=unpenalized, bounds=bounds,
    )  # fmt: skip
    if not (penalty.separable and penalty.degree == 1):
        raise ValueError(f"only the Lasso's path is piecewise linear; use jsr.path for {penalty!r}")
    if task.settings.identity:
        raise ValueError("with X=None the knots are abs(y) / n; jsr.path gives the exact fits")
    if task.response.y.ndim != 1:
        raise ValueError("exact_path takes y of shape (n,); use jax.vmap for several responses")
    task = task._replace(settings=dataclasses.replace(task.settings, method="homotopy"))
    room = 4 * min(task.rows.X.shape) + 16 if max_knots is None else max_knots
    require_count("max_knots", room)

    curve, estimates = curve_program(task, room)
    rows = slice(None)
    if not is_traced(curve):
        while max_knots is None and curve.knots.found == room and curve.knots.lams[-1] > 0:
            curve, estimates = curve_program(task, room := 2 * room)
        rows = slice(int(curve.knots.found))
    report(estimates._replace(status=estimates.status[rows]), task, context)
    knots = jnp.where(curve.valid, curve.knots.lams, jnp.nan)[rows]
    return ExactPath(knots, estimates.coef[rows], curve.knots.found, curve, Model.of(task, context))
