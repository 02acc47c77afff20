"""The duality gap and the optimality check, by which every fit is judged."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import divide, epsilon, rarely, reduce_together
from jstructreg.penalties.separable import soft_threshold
from jstructreg.solvers.model import Gauge, Point
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import FREE_ROUNDING


class Status(enum.IntEnum):
    """Why a fit ended."""

    CONVERGED = 0
    MAX_STEPS = 1
    PRECISION_LIMIT = 2
    """Rounding stopped the progress; float64 helps."""
    BAD_INPUT = 3
    UNBOUNDED = 4
    """No finite solution exists."""
    SIGMA_FLOOR = 5
    """The scaled Lasso's noise estimate reached its floor."""


class Certificate(NamedTuple):
    objective: Array
    gap: Array
    excess: Array
    """The worst ratio of an error to its allowance. The fit has converged when it is at most 1."""
    unbounded: Array | None = None
    """None if the loss always has a minimum."""


def certify(
    measure: Callable[[Point], Gauge], term: Term, point: Point, lam: Array, tol: Array
) -> Certificate:
    """Judge one point: by its gap where the loss and the penalty have duals, else by its pull."""
    gauge, penalty = measure(point), term.penalty
    charge, pull = term.value(point.coef, lam), term.net_pull(point.coef, point.pull, lam)
    objective = point.loss + charge
    gap, excess = jnp.full_like(objective, jnp.nan), gauge.off_kink(objective, tol)

    dual = _Dual.of(gauge, term, point.coef, pull, lam) if penalty.has_dual else None
    if dual is not None:
        excess = jnp.maximum(excess, _held_excess(gauge, term, point, dual, lam, tol))
    if dual is not None and penalty.convex and gauge.slack is not None:
        gap = _gap(gauge, term, point.coef, dual, lam, charge)
        wanted = tol * jnp.minimum(jnp.abs(objective), gauge.bulk)
        error = divide(gap, jnp.maximum(wanted, 100 * epsilon(gap) * gauge.null_loss))
    else:
        allowed = tol * pull_size(gauge, term, point, lam) + FREE_ROUNDING / 4 * gauge.noise
        error = jnp.max(divide(term.optimality(point.coef, point.pull, lam, gauge.step), allowed))

    largest = jnp.max(jnp.where(jnp.isinf(term.weights()), 0, jnp.abs(pull)))
    unpenalised = unpenalised_excess(gauge, point, largest, tol)
    excess = jnp.where(lam > 0, jnp.maximum(excess, error), unpenalised)
    return Certificate(objective, jnp.where(lam > 0, gap, jnp.nan), excess, gauge.unbounded)


class _Dual(NamedTuple):
    """The residual as a dual point, seen through its pull."""

    pull: Array
    clear: Array
    """The pull, less its rounding."""
    zero_level: Array
    """The largest entry level of a coefficient at 0."""
    work: Array
    """The pull's product with the penalised coefficients."""
    level: Array
    """The dual norm."""
    violation: Array
    """The most by which a coefficient at 0 is pulled too hard."""
    free: Array
    """The largest pull along an unpenalised direction."""

    @classmethod
    def of(cls, gauge: Gauge, term: Term, coef: Array, pull: Array, lam: Array) -> "_Dual":
        free = _unpenalised_pull(term, pull)
        if term.penalty.ties and term.top is not None:
            # Trimming each entry could raise such a norm, so the pull is trimmed as a whole.
            levels = term.entry_levels(pull)
            blur = term.top * jnp.maximum(16 * epsilon(lam), divide(gauge.noise, gauge.pull_scale))
            level = jnp.max(levels)
            trim = jnp.fmin(1, jnp.maximum(lam, level - jnp.minimum(blur, lam / 20)) / level)
            clear, levels = trim * pull, trim * levels
        else:
            clear = soft_threshold(pull, gauge.noise)
            levels = term.entry_levels(clear)
        overshoot = jnp.abs(clear) * term.factor * (1 - lam / levels)
        # A smooth loss mends a pull that is off by rounding at no cost; a kinked one does not.
        pull = pull if gauge.kink is None else clear
        totals = reduce_together(
            sums=[term.penalised(pull * coef)],
            maxima=[
                levels,
                jnp.where((coef == 0) & (levels > lam), overshoot, 0),
                free,
            ],
        )
        return cls(pull, clear, jnp.max(jnp.where(coef == 0, levels, 0)), *totals)


def _held_excess(
    gauge: Gauge, term: Term, point: Point, dual: _Dual, lam: Array, tol: Array
) -> Array:
    """Of what is held at 0 or tied."""
    if term.penalty.separable or term.penalty.degree != 1:
        return divide(dual.violation, tol * lam)
    worst = jnp.maximum(dual.level - lam, 0)

    def with_zeros(worst: Array) -> Array:
        error = term.optimality(point.coef, point.pull, lam, gauge.step) - gauge.noise
        return jnp.maximum(worst, jnp.max(jnp.where(point.coef == 0, error * term.factor, 0)))

    if not term.penalty.ties:  # a zero inside an active group hardly shows in the group's norm
        worst = rarely(dual.zero_level > lam * (1 - 3 * tol), with_zeros, worst)
    floor = 0 if term.top is None else 100 * epsilon(worst) * term.top
    return divide(worst, jnp.maximum(tol * lam, floor))


def _gap(gauge: Gauge, term: Term, coef: Array, dual: _Dual, lam: Array, charge: Array) -> Array:
    """At the residual as it is, which suits a finite conjugate, or shrunk into a norm's dual ball.

    Each gives a true bound if it is orthogonal to the unpenalised directions. If it is not, only
    0 is dual feasible.
    """
    assert gauge.slack is not None
    shrink = jnp.minimum(1, divide(lam, dual.level))
    gap = gauge.slack(shrink) - shrink * dual.work
    if term.penalty.degree != 1:
        unshrunk = jnp.fmin(
            term.conjugate(dual.pull, lam) - dual.work,
            term.conjugate(dual.clear, lam) - jnp.sum(term.penalised(dual.clear * coef)),
        )
        gap = jnp.fmin(gap, unshrunk + (0 if gauge.kink is None else gauge.kink))
    gap, noise = charge + gap, gauge.loss_noise
    if term.free is not None:
        trivial = charge + gauge.slack(jnp.zeros_like(shrink))
        gap = jnp.where(dual.free <= FREE_ROUNDING * gauge.noise, gap, trivial)
        # Unpenalised columns that cancel can hide an error below the rounding of their pull.
        size = jnp.sqrt(jnp.sum(jnp.where(term.free, coef, 0) ** 2) / gauge.step)
        noise = jnp.maximum(noise, epsilon(coef) * (jnp.sqrt(2 * gauge.null_loss) + size) ** 2)
    return jnp.maximum(gap, 0) + noise


def unpenalised_excess(gauge: Gauge, point: Point, largest_pull: Array, tol: Array) -> Array:
    """With no penalty there is no dual ball to shrink into, so the gradient decides."""
    allowed = jnp.maximum(tol / 100 * gauge.pull_scale, FREE_ROUNDING * gauge.noise)
    return jnp.maximum(divide(largest_pull, allowed), gauge.off_kink(point.loss, tol))


def pull_size(gauge: Gauge, term: Term, point: Point, lam: Array) -> Array:
    """What an error in each coordinate's pull is measured against: for the Lasso, lam.

    Near ``lambda_max`` that is large, and steps are cheap, so it is capped.
    """
    pull = point.pull * term.factor
    if not term.penalty.convex:
        size = lam
    elif term.penalty.separable and term.penalty.has_dual:
        cap = jnp.minimum(1, divide(lam, term.entry_levels(point.pull)))
        (size,) = reduce_together([], [pull * jnp.where(cap > 0, cap, 1)])
    else:
        (size,) = reduce_together([], [term.penalised(pull)])
    return jnp.minimum(size / term.factor, 0.05 * gauge.pull_scale)


def _unpenalised_pull(term: Term, pull: Array) -> Array:
    if term.free is None:
        return jnp.zeros_like(pull)
    return term.directions().project(pull if term.flat is None else pull * term.balanced()[0])
