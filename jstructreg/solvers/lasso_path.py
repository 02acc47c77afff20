"""A whole Lasso path by homotopy: on the Gram matrix if there is one, else on a working set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon
from jstructreg.design import Design
from jstructreg.solvers.homotopy import Staircase, walk_grid
from jstructreg.solvers.least_squares import LeastSquares, Point
from jstructreg.solvers.term import Term

MAX_ROUNDS = 30


def working_size(n: int) -> int:
    """Room for every column that a path on n rows uses, with as many again to spare."""
    return 3 * n + 32


def staircase(term: Term, null: Point, top: Array) -> Staircase:
    """The problem of one response, for the move away from the null fit."""
    lower, upper = term.bounds or (-jnp.inf, jnp.inf)
    noise = epsilon(top) ** 0.8 * jnp.sqrt(2 * null.loss)
    weights = term.weights() / term.factor
    return Staircase(null.pull, weights, lower - null.coef, upper - null.coef, top, noise)


def arrive(term: Term, stairs: Staircase, null: Array, move: Array) -> Array:
    """``null + move``, exactly on a bound where the move reaches it."""
    if term.bounds is None:
        return null + move
    inside = jnp.where(move <= stairs.lower, term.bounds[0], null + move)
    return jnp.where(move >= stairs.upper, term.bounds[1], inside)


def lasso_path(
    model: LeastSquares, term: Term, null: Point, top: Array, lams: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Coefficients and step counts at falling lams. Each response has a path of its own."""
    design = model.design

    def one(coef: Array, pull: Array) -> tuple[Array, Array]:
        stairs = staircase(term, Point(coef, pull, null.loss), top)
        if design.gram is None:
            move, n_steps = _on_working_sets(design, stairs, lams, max_steps)
        else:
            move, n_steps = walk_grid(stairs, design.gram, design.shape[0], lams, max_steps)
        return arrive(term, stairs, coef, move), n_steps

    if null.coef.ndim == 1:
        return one(null.coef, null.pull)
    coef, n_steps = lax.map(lambda response: one(*response), (null.coef, null.pull))
    return coef.swapaxes(0, 1), jnp.max(n_steps, axis=0)


class _Round(NamedTuple):
    priority: Array
    columns: Array
    """For each lam, the working set that solved it."""
    move: Array
    n_steps: Array
    pending: Array
    count: Array


def _on_working_sets(
    design: Design, stairs: Staircase, lams: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Solve all lams on a few columns, check them against all in one product, and repeat.

    The next set keeps the columns that the unfinished lams used, and adds the worst violators.
    """
    n, p = design.shape
    size = working_size(n)

    def violation(pull: Array, lam: Array) -> Array:
        open_pull = jnp.maximum(
            jnp.where(stairs.upper > 0, pull, 0), jnp.where(stairs.lower < 0, -pull, 0)
        )
        return jnp.where(jnp.isinf(stairs.weights), -jnp.inf, open_pull - lam * stairs.weights)

    def one_round(now: _Round) -> _Round:
        columns = lax.top_k(now.priority.astype("float32"), size)[1]
        block = design.restrict(columns, gram=True, dtype=lams.dtype)
        own = Staircase(*jax.tree.map(lambda x: x[columns], stairs[:4]), *stairs[4:])
        assert block.gram is not None
        move, n_steps = walk_grid(own, block.gram, n, lams, max_steps)

        excess = violation(stairs.pull - design.correlate(block.times(move)), lams[:, None])
        outside = jnp.ones(p, bool).at[columns].set(False)
        worst = jnp.max(jnp.where(outside, excess, -jnp.inf), axis=1)
        pending = now.pending & (worst > stairs.noise) & (n_steps < max_steps)
        used = jnp.any(pending[:, None] & (move != 0), axis=0)
        priority = jnp.max(jnp.where(pending[:, None], excess / unit, -jnp.inf), axis=0)
        priority = priority.at[columns].max(jnp.where(used, jnp.inf, -jnp.inf))
        solved = choose(now.pending, (columns[None], move, n_steps), now[1:4])
        return _Round(priority, *solved, pending, now.count + 1)

    unit = jnp.maximum(lams, 1e-6 * stairs.top)[:, None]
    first = _Round(
        jnp.where(
            stairs.weights == 0, jnp.inf, violation(stairs.pull, 0 * stairs.top) / stairs.weights
        ),
        jnp.zeros((len(lams), size), "int32"),
        jnp.zeros((len(lams), size), lams.dtype),
        jnp.zeros(len(lams), "int32"),
        jnp.ones(len(lams), bool),
        jnp.int32(0),
    )
    first = first._replace(priority=jnp.where(jnp.isinf(stairs.weights), -jnp.inf, first.priority))
    end = lax.while_loop(lambda now: now.pending.any() & (now.count < MAX_ROUNDS), one_round, first)
    spread = jax.vmap(lambda columns, move: jnp.zeros(p, move.dtype).at[columns].set(move))
    return spread(end.columns, end.move), end.n_steps
