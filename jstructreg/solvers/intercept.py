"""The intercept of a loss that is not quadratic. It is kept optimal, so no solver sees it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, entry, epsilon
from jstructreg.losses.risk import Risk
from jstructreg.solvers.model import Product

MAX_STEPS = 200


class _Search(NamedTuple):
    intercept: Array
    residual: Array
    pull: Array
    step: Array
    """The next to try."""
    radius: Array
    n_steps: Array


def best_intercept(
    risk: Risk, rest: Array, start: Array, radius: Array, allowed: Array
) -> tuple[Array, Array]:
    """The intercept to add to ``rest``, and the residual there, whose sum is within ``allowed``.

    Newton's step is damped so that it stays within a radius. That halves when a step goes too far
    past the root, so the search is a bisection where the loss has no curvature.
    """

    def advance(now: _Search) -> _Search:
        intercept, length = now.intercept + now.step, jnp.max(jnp.abs(now.step))
        residual, shift = risk.residual(rest + intercept), risk.curvature(rest + intercept).shift
        pull, radius = jnp.sum(residual, axis=0), jnp.maximum(now.radius, 4 * length)
        step = intercept_solver(shift, jnp.max(jnp.abs(pull)) / radius)(pull)
        sound = (jnp.sum(pull * now.step) >= -0.5 * jnp.sum(now.pull * now.step)) | (length == 0)
        new = _Search(intercept, residual, pull, step, radius, now.n_steps + 1)
        shorter = now._replace(step=now.step / 2, radius=length / 2, n_steps=new.n_steps)
        return choose(sound, new, shorter)

    def unsettled(now: _Search) -> Array:
        moves = jnp.any(now.intercept + now.step != now.intercept) & (now.n_steps < MAX_STEPS)
        return (now.n_steps == 0) | ((jnp.max(jnp.abs(now.pull)) > allowed) & moves)

    still = jnp.zeros_like(start)
    first = _Search(start, jnp.zeros_like(rest), still, still, radius, jnp.int32(0))
    return lax.while_loop(unsettled, advance, first)[:2]


def intercept_solver(curvature: Any, damping: Array) -> Product:
    """From a pull on the intercept to the shift that cancels it."""
    if curvature.ndim == 0:
        inverse = 1 / (curvature + damping)
        return lambda pull: inverse * pull
    inverse = _inverse(curvature + damping * jnp.eye(len(curvature), dtype=curvature.dtype))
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
