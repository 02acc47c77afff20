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

from jstructreg.design.products import indices_of
from jstructreg.losses.risk import by_row
from jstructreg.solvers.system import System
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
        system = System(project, jacobian, lambda x: correlate(curvature.times(times(x))), most)
        inverse = system.pseudo_inverse
        force, residual = unit * join(push.coef, push.intercept), None
        if push.residual is not None:
            held = curvature.times(jnp.ones_like(rest.eta)) > 0
            root = held * jnp.sqrt(by_row(self.design.share, held))
            kinks = System(
                lambda x: held * x,
                lambda x: x,
                lambda x: root * times(inverse(correlate(root * x))),
                most,
            )
            residual = root * kinks.inverse(-root * (push.residual + times(inverse(force))))
            force += correlate(residual)
        move = unit * inverse(force)
        return Push(move[..., :-1], move[..., -1], residual)
