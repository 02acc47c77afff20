"""The intercept of a loss that is not quadratic. It is kept optimal, so no solver sees it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, entry, epsilon
from jstructreg.losses.risk import Risk, by_row
from jstructreg.solvers.model import Product

MAX_STEPS = 200


class _Search(NamedTuple):
    intercept: Array
    residual: Array
    pull: Array
    radius: Array
    n_steps: Array


def best_intercept(
    risk: Risk, share: Array, rest: Array, start: Array, radius: Array, allowed: Array
) -> tuple[Array, Array]:
    """The intercept to add to ``rest``, and the residual there, whose sum is within ``allowed``.

    Newton's step is damped so that it stays within a radius. That halves when a step goes too far
    past the root, so the search is a bisection where the loss has no curvature.
    """

    def look(intercept: Array, radius: Array, n_steps: Array) -> _Search:
        residual = risk.residual(rest + intercept)
        return _Search(intercept, residual, jnp.sum(residual, axis=0), radius, n_steps)

    def advance(now: _Search) -> _Search:
        times = risk.curvature(rest + now.intercept).times
        damping = jnp.max(jnp.abs(now.pull)) / now.radius * by_row(share, rest)
        step = intercept_solver(lambda move: times(move) + damping * move, rest)(now.pull)
        length = jnp.max(jnp.abs(step))
        moved = jnp.any(now.intercept + step != now.intercept)
        n_steps = jnp.where(moved, now.n_steps + 1, MAX_STEPS)
        new = look(now.intercept + step, jnp.maximum(now.radius, 4 * length), n_steps)
        sound = jnp.sum(new.pull * step) >= -0.5 * jnp.sum(now.pull * step)
        return choose(sound, new, now._replace(radius=length / 2, n_steps=n_steps))

    def unsettled(now: _Search) -> Array:
        return (jnp.max(jnp.abs(now.pull)) > allowed) & (now.n_steps < MAX_STEPS)

    return lax.while_loop(unsettled, advance, look(start, radius, jnp.int32(0)))[:2]


def intercept_solver(hessian: Product, eta: Array) -> Callable[[Array], Array]:
    """From a pull on the intercept to the shift that cancels it, under a Hessian in eta."""
    if eta.ndim == 1:
        inverse = 1 / jnp.sum(hessian(jnp.ones_like(eta)))
        return lambda pull: inverse * pull

    def column(unit: Array) -> Array:
        return jnp.sum(hessian(jnp.broadcast_to(unit, eta.shape)), axis=0)

    inverse = _inverse(lax.map(column, jnp.eye(eta.shape[1], dtype=eta.dtype)))
    return lambda pull: jnp.sum(inverse * pull, axis=1)


def _inverse(matrix: Array) -> Array:
    """By sweeps, which stay in a kernel. The multinomial's is singular, so it gets a ridge."""
    eye = jnp.eye(len(matrix), dtype=matrix.dtype)
    gain = lax.rsqrt(jnp.sum(matrix * eye, axis=1))
    gain = gain[:, None] * gain

    def sweep(k: Array, tableau: Array) -> Array:
        column, unit = entry(tableau, k), entry(eye, k)
        row = column - unit
        return tableau - row[:, None] * row / entry(column, k) - 2 * unit[:, None] * unit

    return -gain * lax.fori_loop(0, len(eye), sweep, matrix * gain + epsilon(eye) ** 0.5 * eye)
