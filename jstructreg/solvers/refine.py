"""Rounds of FISTA at one lam, until the certificate holds."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, rarely, reduce_together
from jstructreg.solvers.certificate import Certificate, Status, certify
from jstructreg.solvers.fista import fista
from jstructreg.solvers.least_squares import LeastSquares, Point, Quadratic, rounding
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import settle

ROUND_STEPS = 2000
CONTINUATION = 0.25
"""A round lowers lam by at most this factor, so a cold start walks down to a small lam."""
POLISH = 1e-10
"""A small gap alone can leave the support wrong; a residual this small leaves it exact."""
PATIENCE = 4
"""Rounds that FISTA may finish without improving the certificate before rounding is blamed."""


class Stopping(NamedTuple):
    tol: Array
    max_steps: Array
    polish: Array | None = None
    """FISTA goes on until the support is exact, in fits of up to this many coefficients."""

    def unless(self, pointless: Array) -> "Stopping":
        return self._replace(max_steps=jnp.where(pointless, 0, self.max_steps))

    def accuracy(self, coef: Array) -> Array:
        """The optimality residual to aim for, relative to lam, near these coefficients."""
        if self.polish is None:
            return self.tol
        return jnp.where(jnp.sum(coef != 0) <= self.polish, jnp.minimum(self.tol, POLISH), self.tol)


class Start(NamedTuple):
    point: Point
    level: Array
    """The lam that this start is good for."""
    trusted: Array
    """Whether to try the certificate before any step."""
    step_size: Array
    n_steps: Array


class Solution(NamedTuple):
    coef: Array
    certificate: Certificate
    n_steps: Array

    def status(self, stopping: Stopping) -> Array:
        spent = self.n_steps >= stopping.max_steps
        failure = jnp.where(spent, Status.MAX_STEPS, Status.PRECISION_LIMIT)
        return jnp.where(self.certificate.excess <= 1, Status.CONVERGED, failure).astype("int32")


class Round(NamedTuple):
    point: Point
    certificate: Certificate
    n_steps: Array
    level: Array
    accuracy: Array
    """FISTA's target, relative to the pull. It tightens whenever it proves too loose."""
    step_size: Array
    best: Array
    stalls: Array
    trusted: Array
    pending: Array

    @property
    def solution(self) -> Solution:
        return Solution(self.point.coef, self.certificate, self.n_steps)


def refine(model: Quadratic, term: Term, stopping: Stopping, lam: Array, start: Start) -> Round:
    """Take a start to a certified fit, or as near as the steps and the precision allow."""
    tol, max_steps, _ = stopping
    aim = stopping.accuracy(start.point.coef)

    def one_round(now: Round) -> Round:
        level = jnp.where(lam > 0, jnp.maximum(lam, CONTINUATION * now.level), 0)
        accuracy = jnp.where(level > lam, jnp.maximum(now.accuracy, 1e-2), now.accuracy)
        wanted = accuracy * _pull_size(model, term, now.point, level)
        noise = rounding(model.origin, now.point.coef)
        budget = jnp.where(now.trusted, 0, jnp.minimum(max_steps - now.n_steps, ROUND_STEPS))
        end = fista(model, term, level, now.point, now.step_size, wanted + noise, budget)

        point = settle(model, term, model.evaluate(term.clip(end.coef)))
        certificate = certify(model.origin, term, point, lam, tol)
        excess, n_steps = certificate.excess, now.n_steps + end.n_steps
        fell_short = end.solved & (level == lam)
        at_rounding = ~now.trusted & (level == lam) & jnp.all(noise > wanted)
        stalls = jnp.where(excess < 0.9 * now.best, 0, now.stalls + (fell_short | at_rounding))
        unpolished = (aim < tol) & ((end.n_steps > 1) | (level > lam))
        return Round(
            point,
            certificate,
            n_steps,
            jnp.where(now.trusted, now.level, level),
            now.accuracy
            * jnp.where(fell_short & (excess > 1), jnp.clip(0.5 / excess, 0.1, 0.5), 1),
            end.step_size,
            jnp.minimum(now.best, excess),
            stalls,
            jnp.array(False),
            ((excess > 1) | unpolished) & (n_steps < max_steps) & (stalls < PATIENCE),
        )

    unknown = jnp.full_like(lam, jnp.inf)
    first = Round(
        start.point,
        Certificate(unknown, unknown, unknown),
        start.n_steps,
        jnp.where(jnp.isinf(start.level), lam, start.level),
        aim,
        start.step_size,
        unknown,
        jnp.int32(0),
        start.trusted,
        jnp.array(True),
    )
    return lax.while_loop(lambda now: now.pending, one_round, first)


def _pull_size(model: Quadratic, term: Term, point: Point, lam: Array) -> Array:
    """What an error in each coordinate's pull is measured against: for the Lasso, lam.

    Near ``lambda_max`` that is large, and steps are cheap, so it is capped.
    """
    cap = jnp.minimum(1, divide(lam, term.entry_levels(point.pull)))
    (size,) = reduce_together([], [point.pull * term.factor * jnp.where(cap > 0, cap, 1)])
    return jnp.minimum(size / term.factor, 0.05 * jnp.sqrt(model.origin.loss))


def confirm(
    model: LeastSquares,
    term: Term,
    stopping: Stopping,
    lams: Array,
    points: Point,
    n_steps: Array,
    *,
    guessed: Array | bool = False,
    excused: Array | bool = False,
    lockstep: bool = False,
    more_steps: Array | None = None,
) -> tuple[Point, Solution]:
    """Certify another method's points, and refine those that fail, in turn or in ``lockstep``.

    ``guessed`` points get a step in any case, and ``excused`` ones none. None gets more than
    ``more_steps``.
    """
    certificates = jax.vmap(partial(certify, model.origin, term, tol=stopping.tol))(points, lams)
    pending = (guessed | ~(certificates.excess <= 1)) & jnp.logical_not(excused)

    def mend(
        quadratic: Quadratic, lam: Array, point: Point, n_steps: Array, pending: Array
    ) -> tuple[Point, Certificate, Array]:
        start = Start(point, lam, ~pending, jnp.float32(1), n_steps)
        own = stopping.unless(~pending)
        if more_steps is not None:
            own = own._replace(max_steps=jnp.minimum(own.max_steps, n_steps + more_steps))
        return refine(quadratic, term, own, lam, start)[:3]

    def mend_all(found: tuple[Point, Certificate, Array]) -> tuple[Point, Certificate, Array]:
        lanes = lams, found[0], found[2], pending
        one = partial(mend, model.quadratic(precise=True))
        if lockstep:
            return jax.vmap(one)(*lanes)
        return lax.map(
            lambda own: rarely(own[0][-1], lambda _: one(*own[0]), own[1]), (lanes, found)
        )

    points, certificates, n_steps = rarely(
        jnp.any(pending), mend_all, (points, certificates, n_steps)
    )
    return points, Solution(points.coef, certificates, n_steps)
