"""The Lasso's path as a piecewise-linear function."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import dot, is_traced
from jstructreg.backend.implicit import differentiable, moving_like
from jstructreg.backend.rules import enforce, non_negative
from jstructreg.fitting.convert import Names, as_array, cast
from jstructreg.fitting.derivatives import Balance
from jstructreg.fitting.estimates import Estimates, Prepared, Solved, Units, flagged
from jstructreg.fitting.grid import require_count
from jstructreg.fitting.paths import TOL
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.report import report, warn
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Task, make_task
from jstructreg.losses import Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.solvers.certificate import Status, certify
from jstructreg.solvers.knots import Knots, find_knots
from jstructreg.solvers.least_squares import squared_gauge
from jstructreg.solvers.model import Point
from jstructreg.solvers.refine import Solution
from jstructreg.solvers.term import Term


class _Curve(NamedTuple):
    """All that it takes to give and certify a fit at any lam, which does not include X."""

    knots: Knots
    origin: Point
    term: Term
    units: Units
    valid: Array

    def at(self, lams: Array) -> Estimates:
        points = jax.vmap(self.knots.at)(lams)
        tol, gauge = jnp.asarray(TOL, lams.dtype), partial(squared_gauge, self.origin)
        certificate = jax.vmap(partial(certify, gauge, self.term, tol=tol))(points, lams)
        failure = jnp.where(lams < self.knots.lams[-1], Status.MAX_STEPS, Status.PRECISION_LIMIT)
        status = jnp.where(certificate.excess <= 1, Status.CONVERGED, failure).astype("int32")
        n_steps = jnp.sum(self.knots.lams > lams[:, None], axis=1, dtype="int32")
        solution = Solution(points.coef, certificate, jnp.minimum(n_steps, self.knots.found))
        valid = self.valid & (lams >= 0) & (lams < jnp.inf)
        return self.units.estimates(self.term, Solved(lams, solution, flagged(status, valid)))

    def follow_at(self, lams: Array) -> Estimates:
        """The same, with the derivatives that the knots have."""
        found = _Curve.at(*lax.stop_gradient((self, lams)))
        points = jax.vmap(self.knots.at)(lams)
        coef = points.coef / self.units.scale
        model = found._replace(
            coef=coef,
            intercept=self.units.y_mean - dot(coef, self.units.X_mean),
            lam=lams,
            objective=points.loss + jax.vmap(self.term.value)(points.coef, lams),
        )
        return moving_like(found, model, found.status != Status.CONVERGED, (self, lams))


@jax.tree_util.register_dataclass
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
    _curve: _Curve = dataclasses.field(repr=False)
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

        def one(curve: _Curve, model: Model) -> Fit:
            return Fit.of(_estimates_at(curve, lams), model, is_path=lams.ndim == 1)

        batched = one
        for _ in self.n_knots.shape:
            batched = jax.vmap(batched)
        fits = batched(self._curve, self._model)
        if not is_traced(fits):
            warn(np.asarray(fits.status), self.knots.dtype, "The path ends early: raise max_knots.")
        return fits


@jax.jit
def _estimates_at(curve: _Curve, lams: Array) -> Estimates:
    estimates = differentiable(_Curve.at, _Curve.follow_at)(curve, jnp.atleast_1d(lams))
    return estimates if lams.ndim else jax.tree.map(lambda x: x[0], estimates)


def _find(max_knots: int, task: Task) -> tuple[_Curve, Estimates]:
    def trace(prepared: Prepared, _: None) -> tuple[_Curve, Estimates]:
        problem, units, valid = prepared
        curve = _Curve(
            find_knots(problem, max_knots), problem.model.origin, problem.term, units, valid
        )
        return curve, curve.at(curve.knots.lams)

    return run(task, plan_for(task, max_knots), trace, None)


def _follow(max_knots: int, task: Task) -> tuple[_Curve, Estimates]:
    """A knot moves so that the coefficient which turns there stays on its threshold."""
    curve, found = _find(max_knots, lax.stop_gradient(task))
    balance, (_, term, units, _) = Balance(task), curve[1:]
    held = ~term.active(curve.knots.points.coef)

    def slack(balance: Balance, fits: Estimates) -> Array:
        weights = term._replace(penalty=balance.penalty).weights()
        weights = jnp.where(jnp.isinf(weights), 0, weights)
        slacks = jnp.abs(jax.vmap(balance.pull)(fits)) - fits.lam[:, None] * weights
        eligible = held & jnp.isfinite(term.weights()) & (balance.elastic.design.norm > 0)
        turning = jnp.argmin(jnp.where(eligible, jnp.abs(slacks), jnp.inf), axis=1)
        return slacks[jnp.arange(max_knots), turning]

    fits = balance.follow(found, balance.level(found, slack))
    factor = units.scale / balance.unit
    pull, loss = jax.vmap(balance.pull)(fits) / factor, jax.vmap(balance.mean_loss)(fits)
    model = curve._replace(
        knots=Knots(fits.lam, Point(fits.coef * units.scale, pull, loss), curve.knots.found),
        term=term._replace(penalty=balance.penalty, factor=factor),
        units=units._replace(
            X_mean=balance.X.correlate(balance.share) * balance.intercept,
            y_mean=balance.best_intercept(jnp.zeros_like(factor)),
        ),
    )
    return moving_like(curve, model, ~curve.valid, task), balance.finish(found, fits, task)


@partial(jax.jit, static_argnames="max_knots")
def _program(task: Task, max_knots: int) -> tuple[_Curve, Estimates]:
    return differentiable(partial(_find, max_knots), partial(_follow, max_knots))(task)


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

    curve, estimates = _program(task, room)
    rows = slice(None)
    if not is_traced(curve):
        while max_knots is None and curve.knots.found == room and curve.knots.lams[-1] > 0:
            curve, estimates = _program(task, room := 2 * room)
        rows = slice(int(curve.knots.found))
    report(estimates._replace(status=estimates.status[rows]), task, context)
    knots = jnp.where(curve.valid, curve.knots.lams, jnp.nan)[rows]
    return ExactPath(knots, estimates.coef[rows], curve.knots.found, curve, Model.of(task, context))
