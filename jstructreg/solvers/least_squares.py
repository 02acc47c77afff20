"""The smooth part of the objective, for the squared loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import epsilon, rarely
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

    def evaluate(self, coef: Array) -> Point:
        """From the residual, which keeps its digits however much the columns cancel."""
        return self.complete(coef, self.design.times(coef))

    def evaluate_all(self, coef: Array) -> Point:
        """At each of several coefficients, by the Gram matrix where that is quick and accurate."""
        if not self.design.prefers_gram:
            return jax.vmap(self.evaluate)(coef)
        points = jax.vmap(self.quadratic().evaluate)(coef)
        return rarely(self.cancels(coef), lambda _: jax.vmap(self.evaluate)(coef), points)

    def cancels(self, coef: Array) -> Array:
        """Whether any of these is so large that the Gram matrix would lose too many digits."""
        sizes = jax.vmap(magnitude, (None, 0))(self.origin, coef)
        return jnp.any(sizes > _gram_limit(self.origin))

    def quadratic(self, precise: bool = False) -> Quadratic:
        design = self.design
        model = Quadratic.of(self.origin, design.gram_times, design.rounded().gram_times)
        return (
            model._replace(evaluate=self.evaluate) if precise or not design.prefers_gram else model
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


def loss_rounding(origin: Point, coef: Array) -> Array:
    """The same for the loss. Past the limit, it must have been evaluated from the residual."""
    size = magnitude(origin, coef)
    return epsilon(coef) * size * jnp.minimum(size, _gram_limit(origin))


def _gram_limit(origin: Point) -> Array:
    """The largest magnitude to trust a Gram matrix with: its error grows as the square."""
    return (5 if origin.loss.dtype == "float32" else 1000) * jnp.sqrt(2 * origin.loss)
