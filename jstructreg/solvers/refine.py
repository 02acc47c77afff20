"""Rounds of steps at one lam, until the certificate holds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend import device
from jstructreg.backend.arrays import rarely
from jstructreg.solvers.certificate import Certificate, Status, certify, pull_size
from jstructreg.solvers.model import LossModel, Point
from jstructreg.solvers.term import Term

ROUND_STEPS = 2000
CONTINUATION = 0.25
"""A round lowers lam by at most this factor, so a cold start walks down to a small lam."""
ROUGH = 1e-2
"""The accuracy of the fits on that walk."""
POLISH = 1e-10
"""A small gap alone can leave the support wrong; a residual this small leaves it exact."""
PATIENCE = 50
"""Rounding is blamed after four times this many rounds without gain, or four that met their aim."""


class Stopping(NamedTuple):
    tol: Array
    max_steps: Array
    polish: Array | None = None
    """The rounds go on until the support is exact, in fits of up to this many coefficients."""
    polish_to: Array | float = POLISH

    def unless(self, pointless: Array) -> "Stopping":
        return self._replace(max_steps=jnp.where(pointless, 0, self.max_steps))

    def on_the_way(self, passing: Array) -> "Stopping":
        """For a fit that only starts the next."""
        polish = None if self.polish is None else jnp.where(passing, -1, self.polish)
        tol = jnp.where(passing, jnp.maximum(self.tol, ROUGH), self.tol)
        return self._replace(tol=tol, polish=polish)

    def polishes(self, coef: Array) -> Array | bool:
        return self.polish is not None and jnp.sum(coef != 0) <= self.polish

    def accuracy(self, coef: Array) -> Array:
        """The optimality residual to aim for, relative to lam, near these coefficients."""
        return jnp.where(self.polishes(coef), jnp.minimum(self.tol, self.polish_to), self.tol)


class Start(NamedTuple):
    point: Point
    level: Array
    """The lam that this start is good for."""
    trusted: Array
    """Whether to try the certificate before any step."""
    control: Any
    """The model's, from the last lam if there was one."""
    n_steps: Array


class Solution(NamedTuple):
    coef: Array
    certificate: Certificate
    n_steps: Array
    intercept: Array | None = None
    """On the centred columns; None where centring has removed it."""
    residual: Array | None = None
    """None likewise. On a kink it is a multiplier, which the coefficients do not tell."""

    @classmethod
    def at(cls, point: Point, certificate: Certificate, n_steps: Array) -> "Solution":
        residual = None if point.rows is None else point.rows.residual
        return cls(point.coef, certificate, n_steps, point.intercept, residual)

    def status(self, stopping: Stopping) -> Array:
        spent = self.n_steps >= stopping.max_steps
        failure = jnp.where(spent, Status.MAX_STEPS, Status.PRECISION_LIMIT)
        status = jnp.where(self.certificate.excess <= 1, Status.CONVERGED, failure)
        if self.certificate.unbounded is not None:
            status = jnp.where(self.certificate.unbounded, Status.UNBOUNDED, status)
        return status.astype("int32")


class Round(NamedTuple):
    point: Point
    certificate: Certificate
    n_steps: Array
    level: Array
    accuracy: Array
    """The steps' target, relative to the pull. It tightens whenever it proves too loose."""
    control: Any
    best: Array
    """The least excess so far."""
    lowest: Array
    """The least objective."""
    stalls: Array
    trusted: Array
    pending: Array

    @property
    def solution(self) -> Solution:
        return Solution.at(self.point, self.certificate, self.n_steps)


def refine(model: LossModel, term: Term, stopping: Stopping, lam: Array, start: Start) -> Round:
    """Take a start to a certified fit, or as near as the steps and the precision allow."""
    tol, max_steps = stopping[:2]
    aim = stopping.accuracy(start.point.coef)

    def one_round(now: Round) -> Round:
        level = jnp.where(lam > 0, jnp.maximum(lam, CONTINUATION * now.level), 0)
        accuracy = jnp.where(level > lam, jnp.maximum(now.accuracy, ROUGH), now.accuracy)
        gauge = model.gauge(now.point)
        wanted = accuracy * pull_size(gauge, term, now.point, level)
        budget = jnp.where(now.trusted, 0, jnp.minimum(max_steps - now.n_steps, ROUND_STEPS))
        end = model.improve(term, level, now.point, now.control, wanted + gauge.noise, budget)

        certificate = certify(model.gauge, term, end.point, lam, tol)
        excess, n_steps = certificate.excess, now.n_steps + end.n_steps
        falling = certificate.objective < now.lowest - gauge.loss_noise
        fell_short = end.solved & (level == lam)
        at_rounding = ~now.trusted & (end.n_steps == budget) & jnp.all(gauge.noise > wanted)
        stuck = (fell_short & ~falling) | (at_rounding & (level == lam))
        gained = (excess < 0.9 * now.best) | (falling & ~stuck)
        stalls = jnp.where(gained, 0, now.stalls + 1 + PATIENCE * stuck)
        off_kink = model.gauge(end.point).off_kink(certificate.objective, aim) > 1
        unpolished = stopping.polishes(start.point.coef) & (
            (end.n_steps > 1) | (level > lam) | off_kink
        )
        unfinished = (excess > 1) | unpolished | jnp.logical_not(end.final)
        return Round(
            end.point,
            certificate,
            n_steps,
            jnp.where(now.trusted, now.level, level),
            now.accuracy
            * jnp.where(fell_short & (excess > 1), jnp.clip(0.5 / excess, 0.1, 0.5), 1),
            end.control,
            jnp.minimum(now.best, excess),
            jnp.minimum(now.lowest, certificate.objective),
            stalls,
            jnp.array(False),
            unfinished & (n_steps < max_steps) & (stalls < 4 * PATIENCE) & ~_escaped(certificate),
        )

    unknown = jnp.full_like(lam, jnp.inf)
    first = Round(
        start.point,
        Certificate(unknown, unknown, unknown, model.gauge(start.point).unbounded),
        start.n_steps,
        jnp.where(jnp.isinf(start.level), lam, start.level),
        aim,
        model.begin(start.point, start.control),
        unknown,
        unknown,
        jnp.int32(0),
        start.trusted,
        jnp.array(True),
    )
    return lax.while_loop(lambda now: now.pending, one_round, first)


def _escaped(certificate: Certificate) -> Array:
    return jnp.array(False) if certificate.unbounded is None else certificate.unbounded


def each_lam(term: Term, function: Callable[..., Any]) -> Callable[..., Any]:
    """``jax.vmap``, or a loop on a CPU where the penalty's own loops would not vectorise."""
    if term.penalty.separable or not device.on_cpu():
        return jax.vmap(function)
    return lambda *arrays: lax.map(lambda own: function(*own), arrays)


def confirm(
    model: Any,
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
    certificates = each_lam(term, partial(certify, model.gauge, term, tol=stopping.tol))(
        points, lams
    )
    pending = (guessed | ~(certificates.excess <= 1)) & jnp.logical_not(excused)

    def mend(
        precise: LossModel, lam: Array, point: Point, n_steps: Array, pending: Array
    ) -> tuple[Point, Certificate, Array]:
        start = Start(point, lam, ~pending, None, n_steps)
        own = stopping.unless(~pending)
        if more_steps is not None:
            own = own._replace(max_steps=jnp.minimum(own.max_steps, n_steps + more_steps))
        end = refine(precise, term, own, lam, start)
        return end.point, end.certificate, end.n_steps

    def mend_all(found: tuple[Point, Certificate, Array]) -> tuple[Point, Certificate, Array]:
        lanes = lams, found[0], found[2], pending
        one = partial(mend, model.precise())
        if lockstep:
            return jax.vmap(one)(*lanes)
        return lax.map(
            lambda own: rarely(own[0][-1], lambda _: one(*own[0]), own[1]), (lanes, found)
        )

    points, certificates, n_steps = rarely(
        jnp.any(pending), mend_all, (points, certificates, n_steps)
    )
    return points, Solution.at(points, certificates, n_steps)
