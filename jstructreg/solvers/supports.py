"""Least squares on each support of a path, by updating one factorisation along it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, entry, epsilon, least, with_entry
from jstructreg.design import Block
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.tableau import Tableau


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
