"""The smooth part of the objective, for the squared loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import epsilon
from jstructreg.design import Design
from jstructreg.design.products import sparse_dot

Product = Callable[[Array], Array]


class Point(NamedTuple):
    """Coefficients, with the loss there and its negative gradient."""

    coef: Array
    pull: Array
    loss: Array


class Quadratic(NamedTuple):
    """A loss as the iterative solvers see it: its point at 0, and products with its Hessian."""

    origin: Point
    evaluate: Callable[[Array], Point]
    hessian: Product
    rough_hessian: Product
    """The same in float32."""

    @classmethod
    def of(cls, origin: Point, hessian: Product, rough_hessian: Product) -> "Quadratic":
        def evaluate(coef: Array) -> Point:
            return infer_loss(origin, coef, origin.pull - hessian(coef))

        return cls(origin, evaluate, hessian, rough_hessian)

    @classmethod
    def of_gram(cls, origin: Point, gram: Array) -> "Quadratic":
        rounded = gram.astype("float32")
        return cls.of(origin, lambda x: sparse_dot(x, gram), lambda x: sparse_dot(x, rounded))


class LeastSquares(NamedTuple):
    """``|response - Z @ coef|**2 / 2``, for a centred, weighted response (n,) or (q, n)."""

    design: Design
    response: Array
    origin: Point

    @classmethod
    def of(cls, design: Design, response: Array) -> "LeastSquares":
        pull = design.correlate(response)
        return cls(design, response, Point(jnp.zeros_like(pull), pull, jnp.sum(response**2) / 2))

    def complete(self, coef: Array, fitted: Array) -> Point:
        """The point whose fitted values are known."""
        residual = self.response - fitted
        return Point(coef, self.design.correlate(residual), jnp.sum(residual**2) / 2)

    def quadratic(self) -> Quadratic:
        design = self.design
        model = Quadratic.of(self.origin, design.gram_times, design.rounded().gram_times)
        if design.prefers_gram:
            return model
        return model._replace(evaluate=lambda coef: self.complete(coef, design.times(coef)))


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
