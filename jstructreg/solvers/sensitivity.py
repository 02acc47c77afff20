"""How far a fit gives way to a small push: the inverse Hessian on its active subspace.

A fit is a fixed point of the proximal step. So with J for the prox's Jacobian there, and H for the
loss's Hessian, the move lies in J's range and solves ``(inverse(J) - I + H) move = push``. Under a
penalty made of flat pieces J is the projection on the active subspace. Rows that sit on a kink of
the loss stay there, and their multipliers move instead.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon
from jstructreg.design.products import indices_of
from jstructreg.losses.risk import by_row
from jstructreg.solvers.model import Product
from jstructreg.solvers.term import Term


class Push(NamedTuple):
    """A force on each unknown, or the move that answers it. On the solvers' scale."""

    coef: Array
    intercept: Array
    residual: Array | None
    """Only under a kinked loss."""


class Rest(NamedTuple):
    """A fit, with what pulls on it."""

    coef: Array
    lam: Array
    eta: Array
    residual: Array
    width: Array | None
    """Of the smoothing of a kinked loss. It conditions the search, and leaves its answer alone."""


class Elastic(NamedTuple):
    """What the fits of one problem share."""

    design: Any
    term: Term
    loss: Any
    y: Array

    def give(
        self, rest: Rest, push: Push, *, intercept: bool, refitted: bool, sizes: tuple[int, ...]
    ) -> Push:
        """Solved on the active columns, in the least of the ``sizes`` that holds them."""
        design, term, p = self.design, self.term, self.design.shape[1]
        usable = jnp.ones(p, bool) if term.free is None else ~term.free | (design.norm > 0)
        wanted = term.columns_with(rest.coef != 0)
        solve = partial(self._on_columns, intercept, refitted)

        def on_all() -> Push:
            return solve(design.picked(None), term, usable, rest, push, jnp.sum(wanted))

        if not sizes:
            return on_all()
        if term.penalty.separable and not refitted:  # without a threshold, a zero may move too
            wanted |= term.columns_with(jnp.isinf(term.entry_levels(jnp.ones_like(rest.coef))))
        places, count = indices_of(wanted & usable)

        def on_few(size: int) -> Push:
            used = jnp.arange(size) < count
            columns = jnp.where(used, places[:size], p)
            few = (
                x._replace(coef=jnp.take(x.coef, columns, -1, fill_value=0)) for x in (rest, push)
            )
            move = solve(design.picked(columns), term.restrict(columns, p), used, *few, count)
            whole = jnp.zeros_like(push.coef).at[..., columns].set(move.coef, mode="drop")
            return move._replace(coef=whole)

        rung = sum((count > size).astype("int32") for size in sizes)
        return lax.switch(rung, [*(partial(on_few, size) for size in sizes), on_all])

    def _on_columns(
        self, intercept: bool, refitted: bool, vectors: Any, term: Term, used: Any, *own: Any
    ) -> Push:
        """The intercept joins the coefficients as one more column, and all get unit curvature."""
        rest, push, count = own
        risk = self.loss.risk(self.y, self.design.share)
        risk = risk if rest.width is None else risk.smoothed(rest.residual, rest.width)
        curvature = risk.curvature(rest.eta)
        length = jnp.sqrt(jnp.sum(curvature.diagonal))
        length = jnp.where(length > 0, length, 1)
        lengths = jnp.full_like(term.factor, length)
        if not term.penalty.convex:  # the step must be too short for the prox to jump
            lengths = jnp.maximum(lengths, 1.5 / term.factor)
        unit, balanced = term.balanced(lengths)
        coef = rest.coef / unit
        flat, bend = refitted or term.penalty.polyhedral, None
        along = balanced.directions(coef) if flat else balanced.tangents(coef)
        if not flat:
            pull = unit * vectors.correlate(rest.residual)
            point = coef + jnp.where(coef == 0, 0.999, 1) * pull  # a zero on its threshold stays
            bend = jax.linearize(partial(balanced.prox, step=1.0, lam=rest.lam), point)[1]
        if term.bounds is not None:
            used &= (rest.coef > term.bounds[0]) & (rest.coef < term.bounds[1])
        unit = jnp.append(jnp.broadcast_to(unit, lengths.shape), 1 / length)

        def join(coef: Array, level: Array) -> Array:
            return jnp.concatenate([coef, level[..., None]], axis=-1)

        def project(move: Array) -> Array:
            own = jnp.where(used, move[..., :-1], 0)
            return join(own if along is None else along.project(own), move[..., -1] * intercept)

        def jacobian(move: Array) -> Array:
            return move if bend is None else join(used * bend(move[..., :-1]), move[..., -1])

        def times(move: Array) -> Array:
            return vectors.times((unit * move)[..., :-1]) + (unit * move)[..., -1]

        def correlate(values: Array) -> Array:
            return unit * join(vectors.correlate(values), jnp.sum(values, axis=0))

        most = 100 + 10 * (count + 1) * push.intercept.size
        inverse = partial(
            _search, project, jacobian, lambda x: correlate(curvature.times(times(x))), most
        )
        force, residual = unit * join(push.coef, push.intercept), None
        if push.residual is not None:
            held = curvature.times(jnp.ones_like(rest.eta)) > 0
            root = held * jnp.sqrt(by_row(self.design.share, held))
            residual = root * _search(
                lambda x: held * x,
                lambda same: same,
                lambda x: root * times(inverse(correlate(root * x))),
                most,
                -root * (push.residual + times(inverse(force))),
            )
            force += correlate(residual)
        move = unit * inverse(force)
        return Push(move[..., :-1], move[..., -1], residual)


class _Search(NamedTuple):
    move: Array
    residual: Array
    direction: Array
    source: Array
    """What J maps to the direction, so that its inverse is never needed."""
    size: Array
    error: Array
    best: Array
    least: Array
    n_steps: Array


def _search(
    project: Product, jacobian: Product, hessian: Product, most: Array, push: Array
) -> Array:
    """Conjugate gradients, with J for the preconditioner. NaN if there is no solution.

    What ``project`` removes J would too, but only after its rounding had stalled the search.
    """
    push = project(push)
    first, eps = jacobian(push), epsilon(push)
    scale = jnp.max(jnp.abs(first))
    push, first = (x / jnp.where(scale > 0, scale, 1) for x in (push, first))
    target, enough = max(1e-9, eps**0.75), eps**0.4

    def advance(now: _Search) -> _Search:
        bent = now.source - now.direction + hessian(now.direction)
        step = now.size / jnp.sum(now.direction * bent)
        move, residual = now.move + step * now.direction, project(now.residual - step * bent)
        slid = jacobian(residual)
        size, error = jnp.sum(residual * slid), jnp.max(jnp.abs(slid))
        inertia = size / now.size
        onward = slid + inertia * now.direction, residual + inertia * now.source
        best = choose(error < now.least, (move, error), (now.best, now.least))
        return _Search(move, residual, *onward, size, error, *best, now.n_steps + 1)

    def unsolved(now: _Search) -> Array:
        # Along a direction without curvature, rounding makes the error rise again.
        rising = (now.least < enough) & (now.error > 100 * now.least)
        return (now.error > target) & ~rising & (now.n_steps < most)

    zeros, error = jnp.zeros_like(push), jnp.max(jnp.abs(first))
    start = _Search(
        zeros, push, first, push, jnp.sum(push * first), error, zeros, error, jnp.int32(0)
    )
    end = lax.while_loop(unsolved, advance, start)
    return jnp.where(end.least <= enough, scale * end.best, jnp.nan)
