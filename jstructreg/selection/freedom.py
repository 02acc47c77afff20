"""Ridge's effective degrees of freedom: the trace of its hat matrix, without the intercept."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, dot, epsilon
from jstructreg.fitting.estimates import Solved
from jstructreg.losses.risk import Curvature
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.smooth import Smooth
from jstructreg.solvers.spectral import Spectrum


def predictors(model: Smooth, coef: Array, intercept: Array) -> Array:
    return model.design.vectors.times(coef) + model.offset + intercept


def effective_df(plan: Plan, problem: Problem, solved: Solved) -> Array:
    """At each lam, with the rows weighted by the loss's curvature at that fit."""
    model, term, lams = problem.model, problem.term, solved.lams

    def by_coordinates(curvature: Array, lam: Array) -> Array:
        charge = jnp.where(jnp.isinf(term.weights()), jnp.inf, lam * term.weights())
        return plan.responses * jnp.sum(divide(curvature, curvature + charge))

    if plan.identity and plan.method != "newton":
        return jax.vmap(partial(by_coordinates, model.design.share))(lams)
    spectrum = None if plan.identity else problem.spectrum or Spectrum.of(model.design, term)
    if spectrum is not None and plan.method != "newton":
        return plan.responses * jax.vmap(spectrum.effective_df)(lams)

    def one(own: tuple[Array, Array, Array]) -> Array:
        coef, intercept, lam = own
        eta = predictors(model.base, coef, intercept)
        curvature = (
            _across_kinks(model.base, eta) if model.kinked else model.base.risk.curvature(eta)
        )
        if spectrum is None:
            return by_coordinates(curvature.diagonal, lam)
        return _hat_trace(spectrum, model.base, curvature.times, lam)

    return lax.map(one, (solved.solution.coef, solved.solution.intercept, lams))


def _across_kinks(model: Smooth, eta: Array) -> Curvature:
    """A secant, which is huge for the rows at a kink and 0 for others. The trace counts those."""
    width = epsilon(eta) ** 0.4 * model.scales.eta
    secant = (model.risk.residual(eta - width) - model.risk.residual(eta + width)) / (2 * width)
    return Curvature(lambda move: secant * move, jnp.mean(secant.reshape(len(eta), -1), axis=1))


def _hat_trace(
    spectrum: Spectrum, model: Smooth, hessian: Callable[[Array], Array], lam: Array
) -> Array:
    """Ridge is blind to rotations, so the singular vectors can stand for the columns."""
    penalised, shape = spectrum.penalised, model.offset.shape
    n, dtype = shape[0], model.offset.dtype
    free = [jnp.full((n, 1), model.intercept, dtype)]
    free += [] if spectrum.free is None else [spectrum.free.left]
    columns = jnp.hstack([*free, n**0.5 * penalised.left * penalised.values]).T
    is_penalised = jnp.arange(len(columns)) >= len(columns) - len(penalised.values)

    units = jnp.eye(model.offset.size // n, dtype=dtype)
    moves = (columns[:, None, :, None] * units[:, None, :]).reshape(-1, *shape)
    bent = jax.vmap(hessian)(moves).reshape(len(moves), n, -1)
    gram = dot(jnp.swapaxes(bent, 1, 2), columns, transposed=True)
    gram = jnp.swapaxes(gram, 1, 2).reshape(len(moves), -1)
    charge = jnp.repeat(lam * is_penalised, len(units))
    first = len(units)
    return _trace(gram, charge) - _trace(gram[:first, :first], charge[:first])


def _trace(gram: Array, charge: Array) -> Array:
    """Of ``gram`` over ``gram + diag(charge)``, in which a direction without curvature counts 0."""
    total = jnp.diagonal(gram) + charge
    gain = jnp.where(total > 0, lax.rsqrt(total), 0)
    gram = gram * (gain[:, None] * gain)
    ridge = charge * gain**2 + epsilon(gram) ** 0.67
    return jnp.trace(jnp.linalg.solve(gram + jnp.diag(ridge), gram))
