"""The support function of a penalty's ball: how far the ball reaches in a direction."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose
from jstructreg.estimators.constrained import require_ball
from jstructreg.penalties import Penalty

_GOLDEN = (math.sqrt(5) - 1) / 2
_SEARCHED = 40.0
"""How far below its upper limit the multiplier is sought, as a logarithm."""


def require_support(penalty: Penalty) -> None:
    require_ball(penalty)
    if penalty.degree != 1 and type(penalty).conjugate is Penalty.conjugate:
        raise ValueError(
            f"the reach of {type(penalty).__name__}'s ball is unknown: set degree = 1 in its "
            "class if it is a norm, or else give it a conjugate method"
        )


def support(penalty: Penalty, pull: Array, radius: Array) -> Array:
    """The largest ``sum(pull * coef)`` with ``penalty(coef) <= radius``, flat directions aside.

    It is the least, over the multiplier lam, of ``lam * radius + conjugate(pull, lam)``.
    """
    size = jnp.max(jnp.abs(pull))
    pull = pull / jnp.where(size == 0, 1, size)
    if penalty.degree == 1:
        return size * _times(radius, jnp.max(penalty.entry_levels(pull)))
    if penalty.degree == 2:
        return size * _times(2 * jnp.sqrt(radius), jnp.sqrt(penalty.conjugate(pull, 1.0)))
    ordinary = (radius > 0) & (radius < jnp.inf)
    reach = _least_bound(penalty, pull, jnp.where(ordinary, radius, 1))
    return size * _times(jnp.where(ordinary, 1, radius), reach)


def _times(radius: Array, reach: Array) -> Array:
    """An unpenalised direction has no limit at any radius, and an excluded one no reach."""
    return jnp.where((reach == 0) | jnp.isinf(reach), reach, radius * reach)


class _Section(NamedTuple):
    """A bracket of ``log(lam)``, in either order, and the best point in it so far."""

    near: Array
    far: Array
    best: Array
    value: Array


def _least_bound(penalty: Penalty, pull: Array, radius: Array) -> Array:
    """By golden section, from the lesser of two upper limits on the multiplier."""

    def bound(log_lam: Array) -> Array:
        lam = jnp.exp(log_lam)
        return lam * radius + penalty.conjugate(pull, lam)

    def narrow(_: int, now: _Section) -> _Section:
        trial = now.far + _GOLDEN * (now.best - now.far)
        value = bound(trial)
        moved = _Section(now.best, now.far, trial, value)
        return choose(value < now.value, moved, now._replace(near=trial, far=now.near))

    level = jnp.max(penalty.entry_levels(pull))  # from here up, the conjugate is 0
    top = jnp.log(jnp.minimum(level, bound(-jnp.log(radius) / 2) / radius))
    start = _Section(top + _GOLDEN * _SEARCHED, top - _SEARCHED, top, bound(top))
    end = lax.fori_loop(0, jnp.finfo(pull.dtype).nmant + 12, narrow, start)
    return jnp.fmin(end.value, level * radius)
