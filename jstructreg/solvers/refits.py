"""The unpenalised fit on the active subspace of each fit of a path."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import rarely
from jstructreg.solvers.certificate import unpenalised_excess
from jstructreg.solvers.least_norm import least_norm_fit
from jstructreg.solvers.model import Point
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Start, Stopping, refine
from jstructreg.solvers.supports import project, support_of
from jstructreg.solvers.unpenalised import largest_free_pull


def refit_subspaces(
    problem: Problem, plan: Plan, stopping: Stopping, coef: Array
) -> tuple[Point, Array]:
    """The unpenalised fit on the active subspace of each ``coef``, in bounds, and its excess."""
    model, term = problem.model, problem.term
    if plan.method != "newton" and not (term.penalty.ties or plan.identity):
        return _refit_supports(problem, plan, stopping, coef)

    def one(anchor: Array) -> tuple[Point, Array]:
        start = model.evaluate(anchor)
        point = model.settled(term, start, anchor)
        point = point if plan.method == "newton" else model.evaluate(point.coef)
        largest = largest_free_pull(term, term.directions(anchor), point)
        return point, unpenalised_excess(model.gauge(point), point, largest, stopping.tol)

    return lax.map(one, coef)


def _refit_supports(
    problem: Problem, plan: Plan, stopping: Stopping, coef: Array
) -> tuple[Point, Array]:
    """For least squares on coordinates, where neighbouring supports share most of the work."""
    model, term = problem.model, problem.term
    supports = support_of(problem, coef)

    def one(pull: Array, response: Array, supports: Array) -> Array:
        if plan.degree == 2:  # every support is the same, and is best factorised at once
            coef, doubtful = jnp.zeros(supports.shape, pull.dtype), jnp.ones(len(supports), bool)
        else:
            coef, _, _, doubtful = project(problem, plan, pull, supports, pull[None])

        def mend(coef: Array) -> Array:
            return _of_least_norm(problem, plan, response, supports, coef, doubtful)

        return rarely(jnp.any(doubtful), mend, coef)

    responses = model.origin.pull, model.response, jnp.moveaxis(supports, 0, -2)
    coef = (
        one(*responses) if coef.ndim == 2 else lax.map(lambda x: one(*x), responses).swapaxes(0, 1)
    )
    zero = jnp.zeros_like(problem.top)
    points = model.evaluate_all(term.clip(coef))
    if (bounds := term.bounds) is None:
        pull = jnp.where(supports, points.pull, 0)
        largest = jnp.max(jnp.abs(pull).reshape(len(pull), -1), axis=1)

        def excess(point: Point, largest: Array) -> Array:
            return unpenalised_excess(model.gauge(point), point, largest, stopping.tol)

        return points, jax.vmap(excess)(points, largest)

    def confine(own: tuple[Point, Array, Array]) -> tuple[Point, Array]:
        point, support, inside = own
        walls = jnp.where(support, bounds[0], 0), jnp.where(support, bounds[1], 0)
        start = Start(point, zero, inside, None, jnp.int32(0))
        end = refine(model.precise(), term._replace(bounds=walls), stopping, zero, start)
        return end.point, end.certificate.excess

    inside = jnp.all((points.coef == coef).reshape(len(coef), -1), axis=1)
    return lax.map(confine, (points, supports, inside))


def _of_least_norm(
    problem: Problem, plan: Plan, response: Array, supports: Array, coef: Array, needed: Array
) -> Array:
    """Replace the needed entries by solutions of least norm. Equal neighbours share one."""
    room = None if plan.degree == 2 else plan.support_room

    def solve(support: Array) -> Array:
        return least_norm_fit(problem.model.design, problem.term.factor, support, response, room)

    def visit(last: tuple[Array, Array], own: tuple[Array, Array, Array]) -> tuple[tuple, Array]:
        support, coef, needed = own
        fresh = needed & jnp.any(support != last[0])
        last = rarely(fresh, lambda _: (support, solve(support)), last)
        return last, jnp.where(needed, last[1], coef)

    start = jnp.zeros_like(supports[0]), jnp.zeros_like(coef[0])
    return lax.scan(visit, start, (supports, coef, needed))[1]
