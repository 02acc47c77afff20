"""The linear system of a fit's derivatives, solved by conjugate gradients."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon
from jstructreg.solvers.model import Product


class _Search(NamedTuple):
    source: Array
    residual: Array
    direction: Array
    heading: Array
    """The source of the direction."""
    size: Array
    error: Array
    best: Array
    least: Array
    n_steps: Array


class System(NamedTuple):
    """``(inverse(J) - I + H) move = push``, for a move in the range of a symmetric J.

    J is also the preconditioner, and the unknown is the source that it maps to the move. So its
    inverse is never needed.
    """

    project: Product
    """Removes what J would too, but only after its rounding had stalled the search."""
    jacobian: Product
    hessian: Product
    most_steps: Array

    def inverse(self, push: Array) -> Array:
        """NaN if there is no solution."""
        source, error = self._search(self.project(push))
        return jnp.where(error <= _enough(push), self.jacobian(source), jnp.nan)

    def pseudo_inverse(self, push: Array) -> Array:
        """If there is no solution, as with copies of a column, answer the push's part in range.

        That part is the source for the system's own product with the push.
        """

        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            turn, target, _ = state
            source, error = self._search(target)
            solved = error <= jnp.where(turn == 1, 10 * _target(push), _enough(push))
            done = (solved & (turn != 1)) | (~solved & (turn > 0))
            onward = jnp.where(
                turn == 0, self.project(self._times(push, self.jacobian(push))), source
            )
            return jnp.where(done, -1, turn + 1), onward, jnp.where(solved, source, jnp.nan)

        push = self.project(push)
        _, _, source = lax.while_loop(
            lambda state: state[0] >= 0, attempt, (jnp.int32(0), push, push)
        )
        return jnp.where(jnp.any(jnp.isnan(source)), jnp.nan, self.jacobian(source))

    def _times(self, source: Array, move: Array) -> Array:
        return source - move + self.hessian(move)

    def _search(self, push: Array) -> tuple[Array, Array]:
        """The best source that it finds, and its relative error."""
        first = self.jacobian(push)
        scale = jnp.max(jnp.abs(first))
        push, first = (x / jnp.where(scale > 0, scale, 1) for x in (push, first))

        def advance(now: _Search) -> _Search:
            bent = self._times(now.heading, now.direction)
            step = now.size / jnp.sum(now.direction * bent)
            source = now.source + step * now.heading
            residual = self.project(now.residual - step * bent)
            slid = self.jacobian(residual)
            size, error = jnp.sum(residual * slid), jnp.max(jnp.abs(slid))
            inertia = size / now.size
            onward = slid + inertia * now.direction, residual + inertia * now.heading
            best = choose(error < now.least, (source, error), (now.best, now.least))
            return _Search(source, residual, *onward, size, error, *best, now.n_steps + 1)

        def unsolved(now: _Search) -> Array:
            # Along a direction without curvature the error rises again, if only by rounding.
            rising = now.error > jnp.where(now.least < _enough(push), 100, 1e5) * now.least
            return (now.error > _target(push)) & ~rising & (now.n_steps < self.most_steps)

        zeros, size, error = jnp.zeros_like(push), jnp.sum(push * first), jnp.max(jnp.abs(first))
        start = _Search(zeros, push, first, push, size, error, zeros, error, jnp.int32(0))
        end = lax.while_loop(unsolved, advance, start)
        return scale * end.best, end.least


def _target(like: Array) -> float:
    return max(1e-9, epsilon(like) ** 0.75)


def _enough(like: Array) -> float:
    return epsilon(like) ** 0.4
