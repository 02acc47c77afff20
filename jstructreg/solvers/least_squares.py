"""The smooth part of the objective, for the squared loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import epsilon, rarely, zeros_of
from jstructreg.design import Block
from jstructreg.design.products import sparse_dot
from jstructreg.solvers.fista import fista
from jstructreg.solvers.least_norm import least_norm_fit
from jstructreg.solvers.model import Gauge, Point, Product, Progress
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import FREE_ROUNDING, conjugate_gradients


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

    def gauge(self, point: Point) -> Gauge:
        return squared_gauge(self.origin, point)

    def begin(self, point: Point, last: Array | None = None) -> Array:
        """The rounds hand on FISTA's step size."""
        return jnp.float32(1) if last is None else last

    def improve(
        self, term: Term, lam: Array, point: Point, control: Array, target: Array, budget: Array
    ) -> Progress:
        unit, balanced = term.balanced()
        rounded = unit.astype("float32")
        end = fista(
            lambda change: rounded * self.rough_hessian(rounded * change), balanced, lam,
            point.coef / unit, point.pull * unit, self.origin.loss, control,
            target * unit, budget, safe_step=1 / point.coef.shape[-1],
        )  # fmt: skip
        point = self.settled(term, self.evaluate(term.clip(end.coef * unit)))
        return Progress(point, end.step_size, end.n_steps, end.solved)

    def settled(self, term: Term, point: Point, anchor: Array | None = None) -> Point:
        """The least loss along the unpenalised directions, and the active ones of ``anchor``."""
        return _settled(self.hessian, self.gauge, term, point, anchor)


class LeastSquares(NamedTuple):
    """``|response - Z @ coef|**2 / 2``, for a centred, weighted response (n,) or (q, n)."""

    design: Any
    response: Array
    origin: Point

    @classmethod
    def of(cls, design: Any, response: Array) -> "LeastSquares":
        pull = design.correlate(response)
        zeros = zeros_of(pull.shape, pull.dtype)
        return cls(design, response, Point(zeros, pull, jnp.sum(response**2) / 2))

    def complete(self, coef: Array, fitted: Array) -> Point:
        """The point whose fitted values are known."""
        residual = self.response - fitted
        return Point(coef, self.design.correlate(residual), jnp.sum(residual**2) / 2)

    def on_block(self, block: Block, sizes: tuple[int, ...]) -> Quadratic:
        if block.gram is not None:
            return Quadratic.of_gram(self.origin.on(block), block.gram)
        vectors = self.design.on(block)

        def hessian(coef: Array) -> Array:
            return vectors.correlate(vectors.times(coef, sparse=True))

        return Quadratic.of(self.origin.on(block), hessian, hessian)

    def from_block(self, block: Block, points: Point) -> Point:
        """Several points of ``on_block``, on all the columns. Only their coefficients are read."""
        coef = block.spread(points.coef, self.design.shape[1])
        fitted = self.design.on(block).times(points.coef.reshape(-1, len(block.columns))).T
        return jax.vmap(self.complete)(coef, fitted.reshape(*coef.shape[:-1], -1))

    def evaluate(self, coef: Array) -> Point:
        """From the residual, which keeps its digits however much the columns cancel."""
        return self.complete(coef, self.design.times(coef))

    def evaluate_all(self, coef: Array) -> Point:
        """At each of several coefficients, by the Gram matrix where that is quick and accurate."""
        if not self.design.prefers_gram:
            return jax.vmap(self.evaluate)(coef)
        points = jax.vmap(self.quadratic().evaluate)(coef)
        return rarely(self.cancels(coef), lambda _: jax.vmap(self.evaluate)(coef), points)

    def losses(self, coef: Array, intercept: None) -> Array:
        return self.evaluate_all(coef).loss

    def gauge(self, point: Point) -> Gauge:
        gauge = squared_gauge(self.origin, point)
        if not self.design.is_identity:
            return gauge
        size = self.design.reach(self.response) + self.design.reach(point.coef)
        return gauge._replace(noise=2 * epsilon(size) * size)

    def settled(self, term: Term, point: Point, anchor: Array | None = None) -> Point:
        if self.design.is_identity and term.flat is not None and anchor is None:
            return self.evaluate(point.coef + term.directions().project(point.pull))
        return _settled(self.design.gram_times, self.gauge, term, point, anchor)

    def unpenalised(self, term: Term, included: Array) -> Point:
        """The fit of least norm on the included columns."""
        return self.evaluate(least_norm_fit(self.design, term.factor, included, self.response))

    def cancels(self, coef: Array) -> Array:
        """Whether any of these is so large that the Gram matrix would lose too many digits."""
        sizes = jax.vmap(magnitude, (None, 0))(self.origin, coef)
        return jnp.any(sizes > _gram_limit(self.origin))

    def quadratic(self) -> Quadratic:
        design = self.design
        model = Quadratic.of(self.origin, design.gram_times, design.rounded().gram_times)
        return model if design.prefers_gram else model._replace(evaluate=self.evaluate)

    def precise(self) -> Quadratic:
        return self.quadratic()._replace(evaluate=self.evaluate)


def _settled(
    hessian: Product,
    gauge: Callable[[Point], Gauge],
    term: Term,
    point: Point,
    anchor: Array | None,
) -> Point:
    if term.free is None and anchor is None:
        return point
    unit, balanced = term.balanced()
    end = conjugate_gradients(
        lambda change: unit * hessian(unit * change), balanced, term.directions(anchor),
        point.coef / unit, point.pull * unit,
        lambda coef: FREE_ROUNDING / 4 * gauge(point._replace(coef=coef * unit)).noise,
    )  # fmt: skip
    return infer_loss(point, end.coef * unit, end.pull / unit)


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


def squared_gauge(origin: Point, point: Point) -> Gauge:
    """Past the Gram matrix's limit, the loss must have been evaluated from the residual."""
    size = magnitude(origin, point.coef)
    return Gauge(
        origin.loss,
        jnp.sqrt(origin.loss),
        1.0,
        rounding(origin, point.coef),
        epsilon(size) * size * jnp.minimum(size, _gram_limit(origin)),
        lambda shrink: (1 - shrink) ** 2 * point.loss,
    )


def _gram_limit(origin: Point) -> Array:
    """The largest magnitude to trust a Gram matrix with: its error grows as the square."""
    return (5 if origin.loss.dtype == "float32" else 1000) * jnp.sqrt(2 * origin.loss)
