"""A loss and a penalty together, with the two ends of their path."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import choose, rarely
from jstructreg.solvers.model import Point
from jstructreg.solvers.spectral import Spectrum
from jstructreg.solvers.term import Term


class Problem(NamedTuple):
    model: Any
    """``LeastSquares``, or ``General`` if the plan is Newton's method."""
    term: Term
    spectrum: Spectrum | None
    null: Point
    """The fit with every penalised coefficient at 0."""
    top: Array
    """The least lam at which the null fit is optimal."""

    @classmethod
    def of(cls, model: Any, term: Term, spectrum: Spectrum | None) -> "Problem":
        null = model.settled(term, model.origin)
        pull = term.net_pull(null.coef, null.pull, 0.0)
        audible = jnp.abs(pull) > 4 * model.gauge(null).noise
        audible = audible if term.penalty.separable else jnp.any(term.penalised(audible))
        top = jnp.max(term.entry_levels(jnp.where(audible, pull, 0)))
        return cls(model, term._replace(top=top), spectrum, null, top)


class FarEnd(NamedTuple):
    """The unpenalised fit of least norm, which answers every lam up to ``reach``."""

    point: Point | None
    reach: Array | float

    @classmethod
    def of(cls, problem: Problem, least_lam: Array, may_be_zero: bool, newton: bool) -> "FarEnd":
        model, term = problem.model, problem.term
        # If nothing is penalised, the null fit is unpenalised too, but maybe not of least norm.
        # That is not worth compiling a second Newton's method for.
        if not may_be_zero and (term.free is None or newton):
            return cls(None, -1.0)
        weights = term.weights()
        idle = jnp.all((weights == 0) | jnp.isinf(weights))
        reach = jnp.where(idle, jnp.inf, jnp.zeros_like(least_lam))

        def solve(_: Point) -> Point:
            return model.unpenalised(term, jnp.isfinite(weights) & (model.design.norm > 0))

        point = rarely(least_lam <= reach, solve, problem.null)
        return cls(point, jnp.where(jnp.all(term.clip(point.coef) == point.coef), reach, -1))

    def replace(self, lam: Array, point: Point) -> Point:
        """This fit at the lams that it answers, and the given point at others."""
        if self.point is None:
            return point
        own = self.point if lam.ndim == 0 else jax.tree.map(lambda x: x[None], self.point)
        return choose(lam <= self.reach, own, point)
