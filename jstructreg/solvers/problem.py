"""A loss and a penalty together, with the two ends of their path."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import choose, rarely
from jstructreg.solvers.least_squares import LeastSquares, Point, rounding
from jstructreg.solvers.spectral import Spectrum, least_squares
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import settle


class Problem(NamedTuple):
    model: LeastSquares
    term: Term
    spectrum: Spectrum | None
    null: Point
    """The fit with every penalised coefficient at 0."""
    top: Array
    """The least lam at which the null fit is optimal."""

    @classmethod
    def of(cls, model: LeastSquares, term: Term, spectrum: Spectrum | None) -> "Problem":
        null = settle(model.quadratic(), term, model.origin)
        pull = term.net_pull(null.coef, null.pull, 0.0)
        pull = jnp.where(jnp.abs(pull) > 4 * rounding(model.origin, null.coef), pull, 0)
        return cls(model, term, spectrum, null, jnp.max(term.entry_levels(pull)))


class FarEnd(NamedTuple):
    """The unpenalised fit of least norm, which answers every lam up to ``reach``."""

    point: Point | None
    reach: Array | float

    @classmethod
    def of(cls, problem: Problem, least_lam: Array, may_be_zero: bool) -> "FarEnd":
        model, term = problem.model, problem.term
        if not may_be_zero and term.free is None:
            return cls(None, -1.0)
        weights = term.weights()
        idle = jnp.all((weights == 0) | jnp.isinf(weights))
        reach = jnp.where(idle, jnp.inf, jnp.zeros_like(least_lam))

        def solve(_: Point) -> Point:
            included = jnp.isfinite(weights) & (model.design.norm > 0)
            coef = least_squares(model.design.matrix, term.factor, included, model.response)
            return model.evaluate(coef)

        point = rarely(least_lam <= reach, solve, problem.null)
        return cls(point, jnp.where(jnp.all(term.clip(point.coef) == point.coef), reach, -1))

    def replace(self, lam: Array, point: Point) -> Point:
        """This fit at the lams that it answers, and the given point at others."""
        if self.point is None:
            return point
        own = self.point if lam.ndim == 0 else Point(*(x[None] for x in self.point))
        return choose(lam <= self.reach, own, point)
