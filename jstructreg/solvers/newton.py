"""Proximal Newton steps, which reduce a smooth loss to quadratics.

A step works on the few columns that can move, scaled to unit length under the rows' curvature.
The curvature is damped by the optimality error over a radius. That keeps the step near the radius
where the loss is straight, and vanishes fast enough to leave Newton's rate as it is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, epsilon
from jstructreg.design.products import indices_of
from jstructreg.losses.risk import by_row
from jstructreg.solvers.fista import fista
from jstructreg.solvers.intercept import intercept_solver
from jstructreg.solvers.model import Point, Product
from jstructreg.solvers.smooth import Rows, Smooth
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import FREE_ROUNDING, conjugate_gradients, free_pull

HOPEFUL = 0.93
"""A column at 0 takes part in a step if it would enter at this share of lam."""
MAX_HALVINGS = 30
MAX_SETTLING_STEPS = 200


class Local(NamedTuple):
    """The quadratic of one step, on its own columns and scale."""

    term: Term
    coef: Array
    pull: Array
    hessian: Product
    """In the precision of its argument."""
    unit: Array
    """The solver's coefficients are this many times these."""
    error: Array
    extra: Any


class Step(NamedTuple):
    point: Point
    radius: Array
    length: Array
    """The share of the whole step that was taken."""
    move: Array
    """The largest change in eta."""
    report: Any


class _Trial(NamedTuple):
    length: Array
    coef: Array
    rows: Rows
    loss: Array
    sound: Array


def newton_step(
    model: Smooth,
    term: Term,
    point: Point,
    radius: Array,
    sizes: tuple[int, ...],
    wanted: Array,
    extra: Any,
    *,
    error: Callable[[Term, Array, Array, Any], Array],
    minimise: Callable[[Local], tuple[Array, Any]],
    charge: Callable[[Array], Array | float],
) -> Step:
    """Step on the ``wanted`` columns, in the least of ``sizes`` that holds them or else on all.

    ``error`` measures optimality from a term, coefficients, their pull and ``extra``, whose
    leaves have the columns last. ``minimise`` solves the quadratic, and ``charge`` is the penalty.
    """
    rows = model.rows(point.rows.fitted, point.rows)
    eta, p = model.eta(rows), point.coef.shape[-1]
    curvature, share = model.risk.curvature(eta), model.design.share

    def solve(vectors: Any, term: Term, coef: Array, extra: Any) -> tuple[Array, Array, Array, Any]:
        pull = vectors.correlate(rows.residual)
        own_error = error(term, coef, pull, extra)
        least = epsilon(eta) ** 2 / model.scales.step
        damping = share * jnp.maximum(own_error / radius, least)

        def bend(move: Array) -> Array:
            return curvature.times(move) + by_row(damping, eta) * move

        solve_intercept = intercept_solver(bend, eta)

        def follow(move: Array) -> Array:
            """The intercept's answer to a move."""
            return -solve_intercept(jnp.sum(bend(move), axis=0)) * model.intercept

        weight = curvature.diagonal + damping
        squares = vectors.squared_lengths(weight / jnp.sum(weight), model.intercept)
        unit, balanced = term.balanced(jnp.sqrt(jnp.sum(weight) * jnp.maximum(squares, 1e-5)))

        def hessian(change: Array) -> Array:
            own = unit.astype(change.dtype)
            move = vectors.times(own * change).astype(eta.dtype)
            bent = bend(move + follow(move) if model.intercept else move)
            return own * vectors.correlate(bent.astype(change.dtype))

        local = Local(balanced, coef / unit, pull * unit, hessian, unit, own_error, extra)
        found, report = minimise(local)
        found = term.restored(balanced, unit, found)
        fitted = vectors.times(found)
        return found, fitted, rows.intercept + follow(fitted - rows.fitted), report

    def on_all() -> tuple[Array, Array, Array, Any]:
        return solve(model.design.vectors, term, point.coef, extra)

    def on_few(size: int) -> tuple[Array, Array, Array, Any]:
        own = columns[:size]
        coef, *more = jax.tree.map(
            lambda x: x.at[..., own].get(mode="fill", fill_value=0), (point.coef, extra)
        )
        found, *rest = solve(model.design.vectors.take(own), term.restrict(own), coef, *more)
        return jnp.zeros_like(point.coef).at[..., own].set(found, mode="drop"), *rest

    columns, count = indices_of(wanted)
    columns = jnp.where(jnp.arange(p) < count, columns[:p], p)
    rung = sum((count > size).astype("int32") for size in sizes)
    coef, fitted, intercept, report = lax.switch(
        rung, [*(partial(on_few, size) for size in sizes), on_all]
    )

    start = point._replace(loss=model.risk.mean(eta), rows=rows)
    end = _search_line(
        model, start, coef, rows._replace(fitted=fitted, intercept=intercept), charge
    )
    move = jnp.where(by_row(share, eta) > 0, model.eta(end.rows) - eta, 0)
    distance = model.size(move)
    grown = jnp.where(4 * distance > radius, 4 * radius, radius)
    shrunk = jnp.clip(2 * distance, 1e-3 * radius, 2 * end.length * radius)
    return Step(
        model.point(end.coef, end.rows, end.loss),
        jnp.where(end.length == 1, grown, jnp.maximum(shrunk, 1e-3 * radius)),
        end.length,
        jnp.max(jnp.abs(move)),
        report,
    )


def _search_line(
    model: Smooth, start: Point, coef: Array, goal: Rows, charge: Callable[[Array], Array | float]
) -> _Trial:
    """Halve the step until it gains a fifth of what its slope promised, rounding aside."""
    before, rows = start.loss + charge(start.coef), start.rows
    promise = start.loss + charge(coef) - jnp.sum(rows.residual * (goal.fitted - rows.fitted))
    slope = jnp.minimum(promise - before, 0)
    noise = model.loss_noise(start) + 8 * epsilon(coef) * jnp.abs(before)

    def attempt(last: _Trial) -> _Trial:
        length = last.length / 2
        own, near = jax.tree.map(
            lambda new, old: new + (1 - length) * (old - new), (coef, goal), (start.coef, rows)
        )
        near = model.rows(near.fitted, near)
        loss = model.risk.mean(model.eta(near))
        sound = loss + charge(own) <= before + 0.2 * length * slope + noise
        return _Trial(length, own, near, loss, sound)

    first = _Trial(jnp.full_like(before, 2), start.coef, rows, start.loss, jnp.array(False))
    end = lax.while_loop(lambda now: ~now.sound & (now.length > 0.5**MAX_HALVINGS), attempt, first)
    return choose(end.sound, end, first._replace(length=jnp.zeros_like(before)))


class Report(NamedTuple):
    step_size: Array
    n_steps: Array
    solved: Array


def proximal_step(
    model: Smooth,
    term: Term,
    lam: Array,
    point: Point,
    radius: Array,
    sizes: tuple[int, ...],
    step_size: Array,
    target: Array,
    budget: Array,
    forcing: float,
) -> Step:
    """A step by FISTA, which cuts the error to ``target`` or by ``forcing``, whichever is first."""
    scales = model.scales

    def error(term: Term, coef: Array, pull: Array, _: Array) -> Array:
        return jnp.max(term.optimality(coef, pull, lam, scales.step))

    def minimise(local: Local) -> tuple[Array, Report]:
        loose = forcing * local.error
        own = jnp.maximum(local.extra, loose) * local.unit
        rows = len(model.design.share)
        end = fista(
            local.hessian, local.term, lam, *local[1:3], scales.loss, step_size, own, budget,
            safe_step=1 / (local.coef.size * rows),
        )  # fmt: skip
        final = jnp.all((local.extra >= loose) | (local.extra == 0))
        return end.coef, Report(end.step_size, end.n_steps, end.solved & final)

    wanted = _columns_of(term, point.coef != 0)
    if sizes:
        pull = term.net_pull(jnp.zeros_like(point.coef), point.pull, 0.0)
        wanted |= _columns_of(term, term.entry_levels(pull) > HOPEFUL * lam)
    target = jnp.broadcast_to(target, wanted.shape)
    return newton_step(
        model, term, point, radius, sizes, wanted, target,
        error=error, minimise=minimise, charge=partial(term.value, lam=lam),
    )  # fmt: skip


class _Settling(NamedTuple):
    point: Point
    radius: Array
    error: Array
    least: Array
    stalls: Array
    n_steps: Array


def settle(
    model: Smooth, term: Term, point: Point, sizes: tuple[int, ...], anchor: Array | None = None
) -> Point:
    """Minimise to rounding along the unpenalised directions, and the active ones of ``anchor``.

    Near a minimum the steps vanish with the pull. If eta still moves by about 1 a step when the
    pull has gone, the loss is falling like an exponential, and has no minimum.
    """
    if term.free is None and anchor is None:
        return point

    def error(term: Term, coef: Array, pull: Array, anchor: Array | None) -> Array:
        unit, balanced = term.balanced()
        along = term.directions(anchor)
        return jnp.max(jnp.abs(free_pull(balanced, along, coef / unit, pull * unit)))

    def advance(now: _Settling) -> _Settling:
        noise = model.noise(now.point.coef, now.point.rows)

        def minimise(local: Local) -> tuple[Array, None]:
            along = local.term.directions(None if anchor is None else local.extra / local.unit)
            allowed = jnp.maximum(1e-3 * local.error, noise / 2) * local.term.finest(local.unit)
            found = conjugate_gradients(
                local.hessian, local.term, along, *local[1:3], lambda _: allowed
            )
            return found.coef, None

        wanted = _columns_of(term, now.point.coef != 0)
        wanted = wanted if anchor is None else wanted | _columns_of(term, anchor != 0)
        step = newton_step(
            model, term, now.point, now.radius, sizes, wanted, anchor,
            error=error, minimise=minimise, charge=lambda _: 0.0,
        )  # fmt: skip
        vanished = now.error <= jnp.maximum(
            epsilon(noise) ** 0.75 * model.scales.residual, 32 * noise
        )
        drift = jnp.where(vanished & model.may_escape, step.move, 0)
        point = step.point._replace(rows=step.point.rows._replace(drift=drift))
        left = error(term, point.coef, point.pull, anchor)
        gained = (left < 0.5 * now.least) | (point.loss < now.point.loss - model.loss_noise(point))
        stalls = jnp.where(gained, 0, now.stalls + 1)
        least = jnp.minimum(now.least, left)
        return _Settling(point, step.radius, left, least, stalls, now.n_steps + 1)

    def unsettled(now: _Settling) -> Array:
        allowed = FREE_ROUNDING / 4 * model.noise(now.point.coef, now.point.rows)
        going = (now.stalls < 5) & (now.n_steps < MAX_SETTLING_STEPS)
        return (now.error > allowed) & ~has_escaped(now.point) & going

    first, zero = error(term, point.coef, point.pull, anchor), jnp.int32(0)
    start = _Settling(point, 8 * model.scales.eta, first, first, zero, zero)
    return lax.while_loop(unsettled, advance, start).point


def has_escaped(point: Point) -> Array:
    return point.rows.drift > 0.5


def _columns_of(term: Term, mask: Array) -> Array:
    """The columns in which a mask of coefficients has an entry, and the unpenalised ones."""
    columns = mask if mask.ndim == 1 else jnp.any(mask, axis=0)
    return columns if term.free is None else columns | term.free
