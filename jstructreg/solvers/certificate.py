"""The duality gap and the optimality check, by which every fit is judged."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import divide, epsilon, reduce_together
from jstructreg.penalties.separable import soft_threshold
from jstructreg.solvers.least_squares import Point, loss_rounding, magnitude, rounding
from jstructreg.solvers.term import Term

FREE_ROUNDING = 16
"""An unpenalised column counts as solved within this many roundings."""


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


def certify(origin: Point, term: Term, point: Point, lam: Array, tol: Array) -> Certificate:
    """Judge one point.

    The dual point is the residual, either as it is (which suits a penalty with a finite
    conjugate) or shrunk until no coefficient would enter (which suits a norm). Each gives a
    true bound if it is orthogonal to the unpenalised columns. If it is not, only 0 is dual
    feasible, and the gap is the objective itself.
    """
    coef, eps = point.coef, epsilon(point.coef)
    noise = rounding(origin, coef)
    pull = term.net_pull(coef, point.pull, lam)
    clear = soft_threshold(pull, noise)
    levels = term.entry_levels(clear)
    overshoot = jnp.abs(clear) * term.factor * (1 - lam / levels)
    work, level, violation, residual, free_residual = reduce_together(
        sums=[term.penalised(pull * coef)],
        maxima=[
            levels,
            jnp.where((coef == 0) & (levels > lam), overshoot, 0),
            jnp.where(jnp.isinf(term.weights()), 0, jnp.abs(pull)),
            jnp.zeros_like(noise) if term.free is None else jnp.where(term.free, jnp.abs(pull), 0),
        ],
    )

    penalty = term.value(coef, lam)
    objective = point.loss + penalty
    shrink = jnp.minimum(1, divide(lam, level))
    gap = penalty + jnp.minimum(
        (1 - shrink) ** 2 * point.loss - shrink * work, term.conjugate(pull, lam) - work
    )
    gap = jnp.where(free_residual <= FREE_ROUNDING * noise, gap, objective)
    # Unpenalised columns that cancel can hide an error below the rounding of their gradient.
    hidden = 0 if term.free is None else eps * magnitude(origin, coef) ** 2
    gap = jnp.maximum(gap, 0) + jnp.maximum(loss_rounding(origin, coef), hidden)
    excess = jnp.maximum(
        divide(gap, jnp.maximum(tol * objective, 100 * eps * origin.loss)),
        divide(violation, tol * lam),
    )

    return Certificate(
        objective,
        jnp.where(lam > 0, gap, jnp.nan),
        jnp.where(lam > 0, excess, gradient_excess(origin, coef, residual, tol)),
    )


def gradient_excess(origin: Point, coef: Array, largest_pull: Array, tol: Array) -> Array:
    """With no penalty there is no dual ball to shrink into, so the gradient decides."""
    allowed = jnp.maximum(tol / 100 * jnp.sqrt(origin.loss), FREE_ROUNDING * rounding(origin, coef))
    return divide(largest_pull, allowed)
