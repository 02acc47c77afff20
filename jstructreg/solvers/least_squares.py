"""The smooth part of the objective, for the squared loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import epsilon
from jstructreg.design import Design


class Point(NamedTuple):
    """Coefficients, with the loss there and its negative gradient."""

    coef: Array
    pull: Array
    loss: Array


class LeastSquares(NamedTuple):
    """``|response - Z @ coef|**2 / 2``, for a centred, weighted response (n,) or (q, n)."""

    design: Design
    response: Array
    origin: Point

    @classmethod
    def of(cls, design: Design, response: Array) -> "LeastSquares":
        pull = design.correlate(response)
        return cls(design, response, Point(jnp.zeros_like(pull), pull, jnp.sum(response**2) / 2))

    def evaluate(self, coef: Array) -> Point:
        if self.design.prefers_gram:
            return infer_loss(self.origin, coef, self.origin.pull - self.design.gram_times(coef))
        residual = self.response - self.design.times(coef)
        return Point(coef, self.design.correlate(residual), jnp.sum(residual**2) / 2)

    def hessian(self, columns: Array | None) -> Callable[[Array], Array]:
        """The product with the Hessian's block on these columns, in float32.

        It only ever acts on a correction to a point, so its rounding error shrinks with the
        correction, and the fit still reaches the full precision of the data.
        """
        gram = columns is not None and len(columns) <= self.design.shape[0]
        block = self.design.restrict(columns, gram=gram, dtype=jnp.dtype("float32"))
        unit = jnp.where(self.origin.loss > 0, jnp.sqrt(self.origin.loss), 1)
        return lambda move: (
            block.gram_times((move / unit).astype("float32")).astype(unit.dtype) * unit
        )


def infer_loss(known: Point, coef: Array, pull: Array) -> Point:
    """Complete a point from another: the pull is linear, so the trapezium rule is exact."""
    fall = jnp.sum((known.pull + pull) * (coef - known.coef)) / 2
    return Point(coef, pull, jnp.maximum(known.loss - fall, 0))


def magnitude(origin: Point, coef: Array) -> Array:
    """The size of the terms that cancel in the residual."""
    return jnp.sqrt(2 * origin.loss) + jnp.sqrt(jnp.sum(coef**2))


def rounding(origin: Point, coef: Array) -> Array:
    """The error that rounding leaves in each entry of the pull."""
    return 2 * epsilon(coef) * magnitude(origin, coef)
