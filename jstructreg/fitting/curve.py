"""The Lasso's knots as one compiled program, and the fits between them."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import dot
from jstructreg.backend.implicit import differentiable, moving_like
from jstructreg.fitting.derivatives import Balance
from jstructreg.fitting.estimates import Estimates, Prepared, Solved, Units, flagged
from jstructreg.fitting.paths import TOL, first
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.task import Task
from jstructreg.solvers.certificate import Status, certify
from jstructreg.solvers.knots import Knots, find_knots
from jstructreg.solvers.least_squares import squared_gauge
from jstructreg.solvers.model import Point
from jstructreg.solvers.refine import Solution
from jstructreg.solvers.term import Term


class Curve(NamedTuple):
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
        found = Curve.at(*lax.stop_gradient((self, lams)))
        points = jax.vmap(self.knots.at)(lams)
        coef = points.coef / self.units.scale
        model = found._replace(
            coef=coef,
            intercept=self.units.y_mean - dot(coef, self.units.X_mean),
            lam=lams,
            objective=points.loss + jax.vmap(self.term.value)(points.coef, lams),
        )
        return moving_like(found, model, found.status != Status.CONVERGED, (self, lams))


@jax.jit
def estimates_at(curve: Curve, lams: Array) -> Estimates:
    estimates = differentiable(Curve.at, Curve.follow_at)(curve, jnp.atleast_1d(lams))
    return first(estimates, single=lams.ndim == 0)


def _find(max_knots: int, task: Task) -> tuple[Curve, Estimates]:
    def trace(prepared: Prepared, _: None) -> tuple[Curve, Estimates]:
        problem, units, valid = prepared
        curve = Curve(
            find_knots(problem, max_knots), problem.model.origin, problem.term, units, valid
        )
        return curve, curve.at(curve.knots.lams)

    return run(task, plan_for(task, max_knots), trace, None)


def _follow(max_knots: int, task: Task) -> tuple[Curve, Estimates]:
    """A knot moves so that the coefficient which turns there stays on its threshold."""
    curve, found = _find(max_knots, lax.stop_gradient(task))
    balance, term, units = Balance(task), curve.term, curve.units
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
def curve_program(task: Task, max_knots: int) -> tuple[Curve, Estimates]:
    return differentiable(partial(_find, max_knots), partial(_follow, max_knots))(task)
