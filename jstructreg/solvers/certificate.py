"""The duality gap and the optimality check, by which every fit is judged."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import divide, epsilon, reduce_together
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
    gauge, coef, penalty = measure(point), point.coef, term.penalty
    charge = term.value(coef, lam)
    objective, eps = point.loss + charge, epsilon(coef)
    pull = term.net_pull(coef, point.pull, lam)
    gap, excess = jnp.full_like(objective, jnp.nan), jnp.zeros_like(objective)
    enough = jnp.maximum(
        tol * jnp.minimum(jnp.abs(objective), gauge.bulk), 100 * eps * gauge.null_loss
    )

    if penalty.has_dual:
        clear = soft_threshold(pull, gauge.noise)
        levels = term.entry_levels(clear)
        overshoot = jnp.abs(clear) * term.factor * (1 - lam / levels)
        # A smooth loss mends a pull that is off by rounding at no cost; a kinked one does not.
        dual = pull if gauge.kink is None else clear
        work, level, violation, free = reduce_together(
            sums=[term.penalised(dual * coef)],
            maxima=[
                levels,
                jnp.where((coef == 0) & (levels > lam), overshoot, 0),
                _unpenalised_pull(term, pull),
            ],
        )
        excess = divide(violation, tol * lam)
        if penalty.degree == 1 and not penalty.separable:  # its ties are held too
            floor = 0 if term.top is None else 100 * eps * term.top
            excess = divide(jnp.maximum(level - lam, 0), jnp.maximum(tol * lam, floor))

    if penalty.has_dual and penalty.convex and gauge.slack is not None:
        # The dual point is the residual, as it is (which suits a finite conjugate) or shrunk until
        # no coefficient would enter (which suits a norm). Each gives a true bound if it is
        # orthogonal to the unpenalised directions. If it is not, only 0 is dual feasible.
        shrink = jnp.minimum(1, divide(lam, level))
        unshrunk = jnp.fmin(
            term.conjugate(dual, lam) - work,
            term.conjugate(clear, lam) - jnp.sum(term.penalised(clear * coef)),
        )
        unshrunk += 0 if gauge.kink is None else gauge.kink
        gap = charge + jnp.fmin(gauge.slack(shrink) - shrink * work, unshrunk)
        if term.free is None:
            gap = jnp.maximum(gap, 0) + gauge.loss_noise
        else:
            trivial = charge + gauge.slack(jnp.zeros_like(shrink))
            gap = jnp.where(free <= FREE_ROUNDING * gauge.noise, gap, trivial)
            # Unpenalised columns that cancel can hide an error below the rounding of their pull.
            hidden = (
                eps * (jnp.sqrt(2 * gauge.null_loss) + jnp.sqrt(jnp.sum(coef**2) / gauge.step)) ** 2
            )
            gap = jnp.maximum(gap, 0) + jnp.maximum(gauge.loss_noise, hidden)
        excess = jnp.maximum(excess, divide(gap, enough))
    else:
        error = term.optimality(coef, point.pull, lam, gauge.step)
        allowed = tol * pull_size(gauge, term, point, lam) + FREE_ROUNDING / 4 * gauge.noise
        excess = jnp.maximum(excess, jnp.max(divide(error, allowed)))

    excess = jnp.maximum(excess, gauge.off_kink(objective, tol))
    largest = jnp.max(jnp.where(jnp.isinf(term.weights()), 0, jnp.abs(pull)))
    excess = jnp.where(lam > 0, excess, unpenalised_excess(gauge, point, largest, tol))
    return Certificate(objective, jnp.where(lam > 0, gap, jnp.nan), excess, gauge.unbounded)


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
