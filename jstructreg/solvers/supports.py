"""Least squares on each support of a path, by updating one factorisation along it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, entry, epsilon, least, rarely, with_entry
from jstructreg.design import Block
from jstructreg.solvers.certificate import unpenalised_excess
from jstructreg.solvers.model import Point
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.refine import Start, Stopping, refine
from jstructreg.solvers.spectral import least_squares
from jstructreg.solvers.tableau import Tableau
from jstructreg.solvers.unpenalised import largest_free_pull


class Projections(NamedTuple):
    """One entry for each support."""

    coef: Array
    """A least-squares solution, without the columns that depend on others."""
    rank: Array
    """p + 1 for a support that is too large to factorise."""
    lengths: Array
    """The squared length of each probe's projection on the support's span."""
    doubtful: Array
    """Whether columns were left out, or were so nearly dependent that half the digits are lost."""


class _Fit(NamedTuple):
    tableau: Tableau
    value: Array
    """The coefficient of a swept column, and the pull on any other."""
    lengths: Array
    refused: Array
    blurred: Array


def project(
    problem: Problem, plan: Plan, pull: Array, supports: Array, probes: Array
) -> Projections:
    """Project a response on each of ``supports`` (lams, p), which should change gradually.

    The response is given by its ``pull`` (p,), and other vectors by theirs, ``probes`` (k, p).
    """
    design, (count, p) = problem.model.design, supports.shape
    nothing = Projections(
        jnp.zeros((count, p), pull.dtype),
        jnp.full(count, p + 1, "int32"),
        jnp.zeros((count, len(probes)), pull.dtype),
        jnp.ones(count, bool),
    )
    if design.gram is not None:
        return _sweep(design.gram, plan.n, pull, supports, probes, jnp.int32(0), count, nothing)

    sizes, index = jnp.sum(supports, axis=1), jnp.arange(count, dtype="int32")

    def stretch(state: tuple[Array, Block, Projections]) -> tuple[Array, Block, Projections]:
        """Fill the block with the columns that are needed soonest, and go as far as they last."""
        first, block, found = state
        wanted = (index >= first) & (sizes <= plan.support_room)
        soon = jnp.max(jnp.where(supports, (wanted * (count - index))[:, None], 0), axis=0)
        block = block.admit(design, soon, jnp.sum((soon > 0) & block.outside(p)))
        own = block.take(supports, False)
        lacking = wanted & (jnp.sum(own, axis=1) < sizes) & (index > first)
        stop = jnp.min(jnp.where(lacking, index, count))
        blank = nothing._replace(coef=jnp.zeros(own.shape, pull.dtype))
        own &= wanted[:, None]
        assert block.gram is not None
        new = _sweep(
            block.gram, plan.n, block.take(pull), own, block.take(probes), first, stop, blank
        )
        new = new._replace(coef=block.spread(new.coef, p))
        return stop, block, choose(wanted & (index < stop), new, found)

    start = jnp.int32(0), Block.empty(design, plan.support_room, gram=True), nothing
    return lax.while_loop(lambda state: state[0] < count, stretch, start)[2]


def _sweep(
    gram: Array,
    max_rank: int,
    pull: Array,
    supports: Array,
    probes: Array,
    first: Array,
    stop: Array | int,
    found: Projections,
) -> Projections:
    """Fill in entries ``first`` to ``stop``. Probes ride along as more columns of the tableau."""
    width, probes = len(gram), probes.T
    empty = Tableau.empty(width + probes.shape[1], min(max_rank, width), gram.dtype)
    unfitted = (
        pull,
        jnp.zeros(probes.shape[1], gram.dtype),
        jnp.zeros(width, bool),
        jnp.array(False),
    )

    def visit(at: Array, state: tuple[_Fit, Projections]) -> tuple[_Fit, Projections]:
        support = entry(supports, at)

        def urgency(fit: _Fit) -> Array:
            """2 for a column to drop, and 1 for one to add."""
            swept = fit.tableau.swept[:width] > 0
            return jnp.where(swept, 2 * ~support, support & ~fit.refused).astype("int32")

        def step(fit: _Fit) -> _Fit:
            j = least(-urgency(fit))
            sweep = fit.tableau.plan(j, jnp.concatenate([entry(gram, j), entry(probes, j)]))
            adding, here = entry(support, j), jnp.arange(width) == j
            has_room = jnp.sum(fit.tableau.swept) < max_rank
            made = ~adding | ((sweep.pivot > sweep.noise) & has_room)
            tableau, emptied = fit.tableau.apply(sweep, made)

            inverse = jnp.where(made, 1 / sweep.pivot, 0)
            share = entry(fit.value, j) * inverse
            own = jnp.where(adding, share, -share)
            after = (
                jnp.where(here & made, own, fit.value - share * sweep.row[:width]),
                fit.lengths + sweep.row[width:] ** 2 * inverse,
                fit.refused | (here & ~made),
                fit.blurred
                | (adding & made & (8 * epsilon(gram) ** 0.5 * sweep.pivot < sweep.noise)),
            )
            return _Fit(tableau, *choose(emptied, unfitted, after))

        fit = state[0]._replace(refused=jnp.zeros(width, bool))
        fit = lax.while_loop(lambda fit: jnp.any(urgency(fit) > 0), step, fit)
        swept = fit.tableau.swept[:width] > 0
        rank, doubtful = jnp.sum(swept, dtype="int32"), fit.blurred | jnp.any(fit.refused)
        own = Projections(jnp.where(swept, fit.value, 0), rank, fit.lengths, doubtful)
        return fit, jax.tree.map(lambda whole, part: with_entry(whole, at, part), state[1], own)

    return lax.fori_loop(first, jnp.int32(stop), visit, (_Fit(empty, *unfitted), found))[1]


def support_of(problem: Problem, coef: Array) -> Array:
    """The columns that a refit may use."""
    support = coef != 0 if problem.term.free is None else (coef != 0) | problem.term.free
    return support & (problem.model.design.norm > 0)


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
        point = model.evaluate(point.coef) if point.rows is None else point
        largest = largest_free_pull(term, term.directions(anchor), point)
        return point, unpenalised_excess(model.gauge(point), point, largest, stopping.tol)

    return lax.map(one, coef)


def _refit_supports(
    problem: Problem, plan: Plan, stopping: Stopping, coef: Array
) -> tuple[Point, Array]:
    model, term = problem.model, problem.term
    supports = support_of(problem, coef)

    def one(pull: Array, response: Array, supports: Array) -> Array:
        if plan.degree == 2:  # every support is the same, and is best factorised at once
            coef, doubtful = jnp.zeros(supports.shape, pull.dtype), jnp.ones(len(supports), bool)
        else:
            coef, _, _, doubtful = project(problem, plan, pull, supports, pull[None])

        def mend(coef: Array) -> Array:
            return _by_svd(problem, plan, response, supports, coef, doubtful)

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


def _by_svd(
    problem: Problem, plan: Plan, response: Array, supports: Array, coef: Array, needed: Array
) -> Array:
    """Replace the needed entries by solutions of least norm. Equal neighbours share one."""
    matrix, factor = problem.model.design.matrix, problem.term.factor

    def on_all(support: Array) -> Array:
        return least_squares(matrix, factor, support, response)

    def on_few(support: Array) -> Array:
        columns = lax.top_k(support.astype("float32"), plan.support_room)[1]
        own = least_squares(matrix[:, columns], factor[columns], support[columns], response)
        return jnp.zeros_like(factor).at[columns].set(own)

    def solve(support: Array) -> Array:
        if plan.p <= 2 * plan.support_room or plan.degree == 2:
            return on_all(support)
        return lax.cond(jnp.sum(support) <= plan.support_room, on_few, on_all, support)

    def visit(last: tuple[Array, Array], own: tuple[Array, Array, Array]) -> tuple[tuple, Array]:
        support, coef, needed = own
        fresh = needed & jnp.any(support != last[0])
        last = rarely(fresh, lambda _: (support, solve(support)), last)
        return last, jnp.where(needed, last[1], coef)

    start = jnp.zeros_like(supports[0]), jnp.zeros_like(coef[0])
    return lax.scan(visit, start, (supports, coef, needed))[1]
