"""Rounds of FISTA on a working set, each checked against every column."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide
from jstructreg.solvers.certificate import Certificate, Status, certify
from jstructreg.solvers.fista import Lane, fista
from jstructreg.solvers.least_squares import LeastSquares, Point, rounding
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import settle

ROUND_STEPS = 2000
CONTINUATION = 0.25
"""A round lowers lam by at most this factor, so a cold start walks down to a small lam."""
PATIENCE = 4
"""Rounds that FISTA may finish without improving the certificate before rounding is blamed."""


class Stopping(NamedTuple):
    tol: Array
    max_steps: Array


class Start(NamedTuple):
    """Where each lane begins."""

    coef: Array
    pull: Array
    level: Array
    """The lam that this start is good for."""
    trusted: Array
    """Whether to try the certificate before any step; if so, ``pull`` is not read."""
    n_steps: Array


class Solution(NamedTuple):
    point: Point
    certificate: Certificate
    status: Array
    n_steps: Array


class _Round(NamedTuple):
    point: Point
    certificate: Certificate
    n_steps: Array
    level: Array
    accuracy: Array
    """FISTA's target, relative to the pull. It tightens whenever it proves too loose."""
    step_size: Array
    best: Array
    stalls: Array
    pending: Array


def refine(
    model: LeastSquares,
    term: Term,
    lams: Array,
    start: Start,
    stopping: Stopping,
    sizes: tuple[int, ...],
) -> Solution:
    """Take each lane from its start to a certified fit.

    ``sizes`` lists the working-set sizes that are compiled, rising to the number of columns.
    """
    tol, max_steps = stopping

    def one_round(now: _Round) -> _Round:
        level = jnp.maximum(lams, CONTINUATION * now.level)
        priority, needed, complete = _rank_columns(term, now.point, level, now.pending)
        accuracy = jnp.where(
            (level > lams) | ~complete, jnp.maximum(now.accuracy, 1e-2), now.accuracy
        )
        lanes = Lane(
            now.point.coef,
            now.point.pull,
            level,
            now.step_size,
            accuracy * jax.vmap(partial(_pull_size, term))(now.point.pull, level),
            jax.vmap(partial(rounding, model.origin))(now.point.coef),
            jnp.where(now.pending, jnp.minimum(max_steps - now.n_steps, ROUND_STEPS), 0),
        )
        branches = [_skip, *(partial(_descend, model, term, size) for size in sizes)]
        branch = jnp.any(now.pending) + sum(
            now.pending.any() & (needed > size) for size in sizes[:-1]
        )
        coef, step_size, n_steps, solved = lax.switch(branch, branches, lanes, priority)

        point = jax.vmap(lambda coef: settle(model, term, model.evaluate(term.clip(coef))))(coef)
        certificate = jax.vmap(partial(certify, model.origin, term, tol=tol))(point, lams)
        n_steps += now.n_steps
        excess = certificate.excess
        fell_short = solved & complete & (level == lams)
        stalls = jnp.where(excess < 0.9 * now.best, 0, now.stalls + fell_short)
        return _Round(
            point,
            certificate,
            n_steps,
            jnp.where(complete & now.pending, level, now.level),
            now.accuracy * jnp.where(fell_short, jnp.clip(0.5 / excess, 0.1, 0.5), 1),
            step_size,
            jnp.minimum(now.best, excess),
            stalls,
            (excess > 1) & (n_steps < max_steps) & (stalls < PATIENCE),
        )

    unknown = jnp.full_like(lams, jnp.inf)
    first = _Round(
        Point(start.coef, start.pull, unknown),
        Certificate(unknown, unknown, unknown),
        start.n_steps,
        start.level,
        jnp.full_like(lams, tol),
        jnp.ones_like(lams),
        unknown,
        jnp.zeros_like(start.n_steps),
        ~start.trusted,
    )
    _, end = lax.while_loop(
        lambda carry: carry[0] | jnp.any(carry[1].pending),
        lambda carry: (False, one_round(carry[1])),
        (True, first),
    )
    failure = jnp.where(end.n_steps >= max_steps, Status.MAX_STEPS, Status.PRECISION_LIMIT)
    status = jnp.where(end.certificate.excess <= 1, Status.CONVERGED, failure).astype("int32")
    return Solution(end.point, end.certificate, status, end.n_steps)


def _pull_size(term: Term, pull: Array, lam: Array) -> Array:
    """The size of the pull at the solution: for the Lasso, lam."""
    cap = jnp.minimum(1, divide(lam, term.entry_levels(pull)))
    size = jnp.abs(pull) * term.factor
    return jnp.max(size * jnp.where(cap > 0, cap, 1))


def _rank_columns(
    term: Term, point: Point, lams: Array, pending: Array
) -> tuple[Array, Array, Array]:
    """Each column's claim to the working set, the size to ask for, and whether that holds all.

    Columns in use come first, then those nearest to entering. The set at most doubles in a
    round, since most early violators fall back once the worst are in.
    """
    urge = jax.vmap(
        lambda coef, pull, lam: jnp.where(
            coef != 0,
            jnp.inf,
            jnp.minimum(divide(term.entry_levels(term.net_pull(coef, pull, lam)), lam), 1e30),
        )
    )(point.coef, point.pull, lams)
    priority = jnp.max(choose(pending, urge, 0.0).reshape(-1, urge.shape[-1]), axis=0)
    if term.free is not None:
        priority = jnp.where(term.free, jnp.inf, priority)
    used, wanted = jnp.sum(priority == jnp.inf), jnp.sum(priority > 1)
    unbounded = jnp.sum(priority >= 1e30)
    needed = jnp.maximum(jnp.minimum(wanted, 2 * used + 24), unbounded)
    return priority.astype("float32"), needed + needed // 8, wanted <= needed


def _skip(lanes: Lane, _: Array) -> tuple[Array, ...]:
    return lanes.coef, lanes.step_size, jnp.zeros_like(lanes.budget), lanes.budget < 0


def _descend(
    model: LeastSquares, term: Term, size: int, lanes: Lane, priority: Array
) -> tuple[Array, ...]:
    """FISTA on the ``size`` columns of highest priority."""
    if size == len(priority):
        end = fista(model.hessian(None), term, lanes)
        return end.coef, end.step_size, end.n_steps, end.solved
    columns = lax.top_k(priority, size)[1]
    block = lanes._replace(coef=lanes.coef[..., columns], pull=lanes.pull[..., columns])
    end = fista(model.hessian(columns), term.restrict(columns), block)
    coef = lanes.coef.at[..., columns].set(end.coef, unique_indices=True)
    return coef, end.step_size, end.n_steps, end.solved
