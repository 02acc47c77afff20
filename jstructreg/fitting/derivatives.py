"""Implicit derivatives: a fit follows its data so that the forces on it stay in balance.

Each function here takes constants that a solver found, and a task and lams that may be
differentiated. Its result is right to first order. The unknowns are on the penalised scale.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, dot, epsilon
from jstructreg.backend.batching import run_stages
from jstructreg.backend.implicit import change, moving_like, symmetric_map
from jstructreg.backend.kernel import fused
from jstructreg.design import shares
from jstructreg.design.raw import Raw
from jstructreg.fitting.estimates import Estimates
from jstructreg.fitting.posing import pose_design, pose_term
from jstructreg.fitting.program import plan_for
from jstructreg.fitting.task import Task
from jstructreg.losses.risk import by_row
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.sensitivity import Elastic, Push, Rest

_WIDTH = 0.05
"""Of a kinked loss's smoothing, relative to the spread of eta over that of the residual."""


class Balance:
    """A task's objective and forces, as JAX can differentiate them."""

    def __init__(self, task: Task) -> None:
        settings, (loss, y, offset) = task.settings, task.response
        still = lax.stop_gradient(task)
        design = pose_design(still.rows, settings, gram=False, store=False)
        term = pose_term(design, still.columns, settings, task.coef_shape)

        self.task, self.loss, self.plan = task, loss, plan_for(task, 1)
        self.intercept = settings.intercept and loss.has_intercept
        self.X = Raw(None if settings.identity else task.rows.X)
        observed = jnp.all(jnp.isfinite(y).reshape(len(y), -1), axis=1)
        self.y, self.offset = choose(observed, y, 0), 0 if offset is None else offset.T
        self.elastic = Elastic(design, term, still.response.loss, lax.stop_gradient(self.y))
        weight = task.rows.sample_weight
        self.share = shares(None if weight is None else weight * observed, task.rows.X)
        self.penalty = task.columns.penalty.on(task.shape[1], task.columns.unpenalized, task.dtype)
        self.unit = design.scale / term.factor
        if settings.standardize:
            squares = self.X.mean_squares(self.share, design.mean, design.scale)
            self.unit *= 1 + change(squares) / 2

    def eta(self, coef: Array, intercept: Array) -> Array:
        return ((self.X.times(coef) + intercept).T + self.offset).T

    def mean_loss(self, fit: Estimates) -> Array:
        return self._mean(self.loss, self.eta(fit.coef, fit.intercept))

    def best_intercept(self, coef: Array) -> Array:
        """Under the squared loss."""
        return dot(self.share, self.y - self.eta(coef, jnp.zeros((), coef.dtype))) * self.intercept

    def pull(self, fit: Estimates) -> Array:
        if fit.multiplier is not None:
            return self._pull(fit.multiplier)
        return self._pull(self._residual(self.loss, self.eta(fit.coef, fit.intercept)))

    def charge(self, fit: Estimates, lam: Any) -> Array:
        return self._charge(self._snapped(fit.coef) + change((fit.coef.T * self.unit).T), lam)

    def follow(self, found: Estimates, lams: Array, refitted: bool = False) -> Estimates:
        """The fits at these lams, or the unpenalised ones on their active subspaces."""
        one = partial(self._follow, refitted)
        safe = jnp.where(found.status == Status.CONVERGED, lams, 1)
        return jax.vmap(one)(usable(found), safe)._replace(lam=lams, gap=jnp.zeros_like(lams))

    def level(self, found: Estimates, condition: Callable[["Balance", Estimates], Array]) -> Array:
        """The lams of these fits, as they must move to keep a condition on the fits at 0."""
        still = Balance(lax.stop_gradient(self.task))

        def held(lams: Array) -> Array:
            return condition(still, still.follow(found, lams))

        slope = lax.stop_gradient(jax.jvp(held, (found.lam,), (jnp.ones_like(found.lam),))[1])
        drift = change(condition(self, self.follow(found, found.lam)))
        binds = (found.lam > 0) & (slope != 0) & (found.status == Status.CONVERGED)
        return found.lam - jnp.where(binds, drift, 0) / jnp.where(binds, slope, 1)

    def top_ratio(self, null: Estimates) -> Array:
        """1, with the relative derivatives of ``lambda_max``, from the one fit there.

        That is the pull's work along the first direction to enter, over its cost.
        """
        top, null = null.lam, usable(null)
        pull, term = self.pull(self._follow(True, null, top)), self.elastic.term
        still, eps = lax.stop_gradient(pull).T, epsilon(pull)
        still = term.penalised(term.net_pull(jnp.zeros_like(still), still, 0.0)).T
        penalty = term.penalty.majorant(jnp.zeros_like(still), top)
        first = penalty.prox(still, 1.0, top * (1 - 4 * eps**0.5))
        first = first if term.flat is None else first - term.flat.project(first)
        first = divide(first, jnp.max(jnp.abs(first)))
        # On so short a way, a penalty that is not a norm shows only its kink.
        ratio = jnp.sum(pull * first), self._charge(eps * first, 1.0)
        work, cost = (change(x) / lax.stop_gradient(jnp.where(x > 0, x, 1)) for x in ratio)
        return 1 + work - cost

    def finish(
        self, found: Estimates, model: Estimates, inputs: Any, refitted: bool = False
    ) -> Estimates:
        """The fits, with the model's derivatives; NaN for one that failed or is not unique."""
        rows = self.plan.n * self.plan.responses
        unknown = (found.status != Status.CONVERGED) | (
            (refitted | (found.lam == 0)) & (found.df > rows)
        )
        return moving_like(found, model, unknown, inputs)

    def _follow(self, refitted: bool, found: Estimates, lam: Array) -> Estimates:
        charged = self._snapped(found.coef)
        coef = (charged.T / self.unit).T
        if (bounds := self.task.columns.bounds) is not None:
            for wall in bounds:
                at_wall = (wall == found.coef.T) & (found.coef.T != 0)
                coef = jnp.where(at_wall, wall, coef.T).T
        eta = self.eta(coef, found.intercept)
        loss, width, kink = self.loss, None, None
        if found.multiplier is not None:
            loss, width, kink = self._smoothed(found.multiplier, eta)
        residual, objective = self._residual(loss, eta), self._mean(loss, eta)
        pull = self._pull(residual)
        if not refitted:
            pull -= jax.grad(self._charge)(charged, lam)
            objective += self._charge(charged + change((coef.T * self.unit).T), lam)

        term = self.elastic.term
        rest = Rest(charged.T * term.factor, lam, eta, residual, width)
        push = Push(pull, jnp.sum(residual, axis=0) * self.intercept, kink)
        move = symmetric_map(partial(self._give, refitted, lax.stop_gradient(rest)), change(push))
        coef += (move.coef.T / lax.stop_gradient(self.unit)).T
        intercept, multiplier = self.loss.identified(found.intercept + move.intercept), None
        if move.residual is not None:
            multiplier = self._residual(loss, self.eta(coef, intercept)) + move.residual
        return found._replace(
            coef=coef, intercept=intercept, objective=objective, multiplier=multiplier
        )

    def _give(self, refitted: bool, rest: Rest, push: Push) -> Push:
        """``Elastic.give`` on the penalised scale, with an intercept at X's origin."""
        options = {"intercept": self.intercept, "refitted": refitted, "sizes": self.plan.rungs}

        @fused
        def give(elastic: Elastic, rest: Rest, push: Push) -> Push:
            design, factor = elastic.design, elastic.term.factor
            lever = design.mean / design.scale * self.intercept
            pull = push.coef.T / factor - push.intercept[..., None] * lever
            move = elastic.give(rest, push._replace(coef=pull), **options)  # type: ignore[arg-type]
            level = move.intercept - jnp.sum(move.coef * lever, axis=-1)
            return Push((move.coef / factor).T, level, move.residual)

        workspace = 16 * self.plan.size
        return run_stages([lambda _, own, __: give(*own)], ((self.elastic, rest, push),), workspace)

    def _smoothed(self, multiplier: Array, eta: Array) -> tuple[Any, Array, Array]:
        """The smooth loss with the same fit, its width, and each row's distance from the kink."""
        share, still = by_row(self.elastic.design.share, eta), lax.stop_gradient(eta)
        true = self.elastic.loss.residual(self.elastic.y, still)
        multiplier = jnp.where(share > 0, multiplier / share, true)
        spread = jnp.sum(share * jnp.abs(still - jnp.sum(share * still, axis=0)))
        spread += lax.stop_gradient(self._mean(self.loss, eta))
        width = _WIDTH * spread / jnp.sum(share * multiplier**2)
        width = jnp.where((width > 0) & (width < jnp.inf), width, 1)
        loss = self.loss.smoothed(multiplier, width)
        return loss, width, width * (multiplier - loss.residual(self.y, eta))

    def _snapped(self, coef: Array) -> Array:
        design, term = self.elastic[:2]
        return term.snapped(lax.stop_gradient(coef).T * design.scale)[0].T

    def _charge(self, charged: Array, lam: Any) -> Array:
        if (left_out := self.task.columns.unpenalized) is not None:
            charged = choose(~left_out, charged, 0)
        return self.penalty.value(charged, lam)

    def _pull(self, residual: Array) -> Array:
        if self.intercept:  # a large mean would magnify the rounding in the residual's sum
            residual -= lax.stop_gradient(by_row(self.share, residual) * jnp.sum(residual, axis=0))
        return (self.X.correlate(residual).T / self.unit).T

    def _mean(self, loss: Any, eta: Array) -> Array:
        if not loss.additive:
            return loss.risk(self.y, self.share).mean(eta)
        return jnp.sum(self.share * loss.value(self.y, self._in_range(loss, eta)))

    def _residual(self, loss: Any, eta: Array) -> Array:
        """Unlike a ``Risk``, it sees a row of weight 0, which would count if that rose."""
        if not loss.additive:
            return loss.risk(self.y, self.share).residual(eta)
        return by_row(self.share, eta) * loss.residual(self.y, self._in_range(loss, eta))

    def _in_range(self, loss: Any, eta: Array) -> Array:
        if self.task.rows.sample_weight is None:
            return eta
        return choose(jnp.isfinite(loss.value(self.y, eta)), eta, 0)


def usable(found: Estimates) -> Estimates:
    """With zeros for a fit that failed, whose NaN would spread to the others in reverse mode."""
    numbers = found.coef, found.intercept, found.multiplier
    coef, intercept, multiplier = choose(
        found.status == Status.CONVERGED, numbers, jax.tree.map(jnp.zeros_like, numbers)
    )
    return found._replace(coef=coef, intercept=intercept, multiplier=multiplier)
