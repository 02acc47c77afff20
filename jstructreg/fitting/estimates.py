"""The way back from the solvers' solutions to the user's numbers."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, dot
from jstructreg.losses import Loss
from jstructreg.solvers.certificate import Status
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Solution
from jstructreg.solvers.term import Term


class Estimates(NamedTuple):
    """The arrays of a ``Fit``, in its order."""

    coef: Array
    intercept: Array
    lam: Array
    objective: Array
    gap: Array
    status: Array
    n_steps: Array
    df: Array
    multiplier: Array | None = None
    """The residual of a kinked loss. Derivatives need it, and a ``Fit`` does not keep it."""


class Units(NamedTuple):
    """The way back from the solvers' coefficients to the user's."""

    scale: Array
    X_mean: Array
    y_mean: Array
    bounds: tuple[Array, Array] | None
    loss: Loss

    def coef(self, term: Term, solved: Array) -> tuple[Array, Array]:
        """Several fits on X's scale, still with the columns last; and their degrees of freedom."""
        if term.penalty.ties:
            charged, df = lax.map(term.snapped, solved)
            return charged * (term.factor / self.scale), df
        coef = solved / self.scale
        df = jnp.sum(term.active(solved).reshape(len(solved), -1), axis=1, dtype="int32")
        if self.bounds is None:
            return coef, df
        wall = jnp.where(solved > 0, self.bounds[1], self.bounds[0])
        at_wall = term.blocked(solved, solved) & (solved != 0)
        return jnp.where(at_wall, wall, jnp.clip(coef, *self.bounds)), df

    def centre(self, solution: Solution) -> Array:
        """The prediction of each fit at the columns' means."""
        return self.y_mean + (0 if solution.intercept is None else solution.intercept)

    def solver_coef(self, coef: Array) -> Array:
        """The other way, from (lams, p) or (lams, p, q)."""
        return jnp.moveaxis(coef, 1, -1) * self.scale

    def estimates(self, term: Term, solved: "Solved") -> Estimates:
        """The user's view of each fit. One with bad input holds no plausible number."""
        lams, solution, status = solved
        coef, df = self.coef(term, solution.coef)
        intercept = self.loss.identified(self.centre(solution) - dot(coef, self.X_mean))
        numbers = [jnp.moveaxis(coef, -1, 1), intercept, *solution.certificate[:2]]
        valid = status != Status.BAD_INPUT
        coef, intercept, objective, gap = (choose(valid, x, jnp.nan) for x in numbers)
        multiplier = None if self.loss.smooth else solution.residual
        rest = status, solution.n_steps, df, multiplier
        return Estimates(coef, intercept, lams, objective, gap, *rest)


class Solved(NamedTuple):
    """Fits on the solvers' scale, one for each lam."""

    lams: Array
    solution: Solution
    status: Array
    """``BAD_INPUT`` marks an entry that answers some other question."""


class Prepared(NamedTuple):
    problem: Problem
    units: Units
    valid: Array

    def estimates(self, solved: Solved) -> Estimates:
        return self.units.estimates(self.problem.term, solved)


def flagged(status: Array, valid: Array) -> Array:
    return jnp.where(valid, status, jnp.int32(Status.BAD_INPUT))


def worse(first: Array, second: Array) -> Array:
    """The status of a result that stands on two fits."""
    failure = jnp.where(first == Status.CONVERGED, second, first)
    return flagged(failure, second != Status.BAD_INPUT)
