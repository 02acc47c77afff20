"""The Lasso's homotopy (LARS with drops), with weights and bounds.

The subdifferential of one coordinate's penalty is a staircase of five pieces: held at the lower
bound, negative, held at 0, positive, held at the upper bound. As lam falls, each coordinate
slides along its piece: a held one's pull changes, a moving one's coefficient. At a knot, one of
them reaches the end of its piece, and the tableau is swept on its column.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import entry, epsilon, least, pick, with_entry
from jstructreg.solvers.model import Point
from jstructreg.solvers.tableau import Sweep, Tableau
from jstructreg.solvers.term import Term


class Staircase(NamedTuple):
    """A weighted Lasso on unit columns, and its solution at ``lam``.

    Coefficients are measured from the null fit, so that unpenalised ones too start held at 0.
    """

    lam: Array
    coef: Array
    pull: Array
    weights: Array
    lower: Array
    upper: Array
    noise: Array
    """A limit that would be passed by less than this, even at lam = 0, is no knot."""

    @classmethod
    def of(cls, term: Term, null: Array, lam: Array, point: Point) -> "Staircase":
        lower, upper = term.bounds or (-jnp.inf, jnp.inf)
        noise = epsilon(lam) ** 0.8 * jnp.sqrt(2 * point.loss)
        weights = term.weights() / term.factor
        return cls(lam, point.coef - null, point.pull, weights, lower - null, upper - null, noise)

    def arrive(self, term: Term, null: Array, move: Array) -> Array:
        """``null + move``, exactly on a bound where the move reaches it."""
        if term.bounds is None:
            return null + move
        inside = jnp.where(move <= self.lower, term.bounds[0], null + move)
        return jnp.where(move >= self.upper, term.bounds[1], inside)


class Walk(NamedTuple):
    lam: Array
    piece: Array
    """-2 to 2 along the staircase; odd pieces move, and even ones are held."""
    value: Array
    """The coefficient of a moving coordinate, and the pull on a held one."""
    slope: Array
    """The change in ``value`` as lam falls by 1."""
    tableau: Tableau


class Knot(NamedTuple):
    lam: Array
    column: Array
    direction: Array
    """+1 or -1 along the staircase; 0 only sweeps a moving column that the tableau lacks."""


def begin(stairs: Staircase, rank: int) -> Walk:
    """The first steps of this walk stay at its lam, and sweep the columns that already move."""
    coef = stairs.coef
    piece = jnp.sign(coef) * (1 + ((coef <= stairs.lower) | (coef >= stairs.upper)))
    value = jnp.where(moving(piece), coef, stairs.pull)
    tableau = Tableau.empty(len(coef), rank, coef.dtype)
    return Walk(stairs.lam, piece, value, jnp.zeros_like(coef), tableau)


def moving(piece: Array) -> Array:
    return jnp.abs(piece) == 1


def _limit(
    side: int, piece: Array, weight: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """The end of a piece on one side, as ``side * value <= constant + lam * rate``."""
    piece, bound = side * piece, upper if side > 0 else -lower
    outermost = (piece == 2) | ((piece == 0) & (bound == 0))
    to_bound = (piece == 1) | ((piece == -1) & (weight == 0))
    constant = jnp.where(outermost, jnp.inf, jnp.where(to_bound, bound, 0))
    return constant, jnp.where(piece == 0, weight, jnp.where(piece == -2, -weight, 0))


def _distances(stairs: Staircase, walk: Walk, column: Array | None = None) -> list[Array]:
    """How far lam can fall before a coordinate reaches its limit, up and down the staircase."""
    state = [walk.piece, walk.value, walk.slope, stairs.weights, stairs.lower, stairs.upper]
    piece, value, slope, *stair = state if column is None else pick(state, column)

    def distance(side: int) -> Array:
        constant, rate = _limit(side, piece, *stair)
        slack = jnp.maximum(constant + walk.lam * rate - side * value, 0)
        speed = side * slope + rate
        return jnp.where(speed * walk.lam - slack > stairs.noise, slack / speed, jnp.inf)

    return [distance(1), distance(-1)]


def next_knot(stairs: Staircase, walk: Walk) -> Knot:
    """The first limit that a coordinate reaches; at lam = 0 if there is none."""
    overdue = moving(walk.piece) & (walk.tableau.swept == 0)
    falls = jnp.where(overdue, -1, jnp.abs(jnp.minimum(*_distances(stairs, walk))))
    column = least(falls)
    up, down = _distances(stairs, walk, column)
    fall = entry(falls, column)
    direction = jnp.where(fall < 0, 0, jnp.where(up <= down, 1, -1))
    return Knot(walk.lam - jnp.clip(fall, 0, walk.lam), column, direction)


def coef_at(stairs: Staircase, walk: Walk, lam: Array) -> Array:
    """The coefficients at a lam between the walk's and the next knot's."""
    slid = walk.value + (walk.lam - lam) * walk.slope
    slid = jnp.where((slid * walk.piece < 0) & (stairs.weights > 0), 0, slid)
    held = jnp.where(walk.piece == 0, 0, jnp.where(walk.piece > 0, stairs.upper, stairs.lower))
    return jnp.where(moving(walk.piece), slid, held)


def cross(stairs: Staircase, walk: Walk, knot: Knot, sweep: Sweep) -> Walk:
    """Slide to the knot, and move its coordinate on to the next piece."""
    here = jnp.arange(len(walk.value), dtype="int32") == knot.column
    piece, slope, weight = pick((walk.piece, walk.slope, stairs.weights), knot.column)
    overdue = knot.direction == 0
    release = overdue | ~moving(piece)
    # A column in the span of the moving ones cannot join them; it stays on its limit instead.
    crosses = ~release | overdue | (sweep.pivot > sweep.noise)
    pivot = jnp.where(overdue, jnp.maximum(sweep.pivot, sweep.noise), sweep.pivot)
    tableau, emptied = walk.tableau.apply(sweep._replace(pivot=pivot), crosses)

    after = piece + knot.direction
    after = jnp.where((after == 0) & (weight == 0), 2 * knot.direction, after)
    threshold = weight * jnp.where(release, after, piece)  # the pull on it, for each unit of lam
    change = jnp.where(crosses, (slope + release * threshold) / pivot, 0)
    own_slope = jnp.where(release & crosses, change, -threshold - change)
    corner = entry(coef_at(stairs, walk, knot.lam), knot.column)
    own_value = jnp.where(release & crosses, corner, threshold * knot.lam)
    return Walk(
        knot.lam,
        jnp.where(here & crosses, after, walk.piece),
        jnp.where(here, own_value, walk.value + (walk.lam - knot.lam) * walk.slope),
        jnp.where(emptied, 0, jnp.where(here, own_slope, walk.slope - change * sweep.row)),
        tableau,
    )


def step_limit(walk: Walk) -> int:
    """Far more steps than a path takes; it ends a cycle among ties that rounding has blurred."""
    return 20 * len(walk.tableau.rows)


class _Output(NamedTuple):
    coef: Array
    n_steps: Array
    written: Array
    mark: Array
    """The step at which the last lam was written."""


class _Carry(NamedTuple):
    walk: Walk
    output: _Output
    taken: Array


def walk_grid(
    stairs: Staircase, gram: Array, rank: int, lams: Array, max_steps: Array
) -> tuple[Array, Array]:
    """The coefficients at falling lams, and the steps that each took after the one before."""

    def step(carry: _Carry) -> _Carry:
        walk, output, taken = carry
        knot = next_knot(stairs, walk)

        def due(output: _Output) -> Array:
            spent = (taken - output.mark >= max_steps) | (taken >= step_limit(walk))
            return (output.written < len(lams)) & (
                spent | (entry(lams, output.written) >= knot.lam)
            )

        def write(output: _Output) -> _Output:
            lam = jnp.clip(entry(lams, output.written), knot.lam, walk.lam)
            coef = with_entry(output.coef, output.written, coef_at(stairs, walk, lam))
            n_steps = with_entry(output.n_steps, output.written, taken - output.mark)
            return _Output(coef, n_steps, output.written + 1, taken)

        output = lax.while_loop(due, write, output)
        sweep = walk.tableau.plan(knot.column, entry(gram, knot.column))
        return _Carry(cross(stairs, walk, knot, sweep), output, taken + (knot.direction != 0))

    zero = jnp.int32(0)
    coef = jnp.zeros((len(lams), len(gram)), gram.dtype)
    nothing = _Output(coef, jnp.zeros(len(lams), "int32"), zero, zero)
    start = _Carry(begin(stairs, rank), nothing, zero)
    end = lax.while_loop(lambda carry: carry.output.written < len(lams), step, start)
    return end.output.coef, end.output.n_steps


def walk_responses(
    gram: Array,
    rank: int,
    term: Term,
    null: Point,
    lam: Array,
    start: Point,
    lams: Array,
    max_steps: Array,
) -> tuple[Array, Array]:
    """``walk_grid`` from the solution ``start`` at ``lam``. Each response has a path of its own."""

    def one(base: Array, coef: Array, pull: Array) -> tuple[Array, Array]:
        stairs = Staircase.of(term, base, lam, Point(coef, pull, null.loss))
        move, n_steps = walk_grid(stairs, gram, rank, lams, max_steps)
        return stairs.arrive(term, base, move), n_steps

    responses = null.coef, start.coef, start.pull
    if null.coef.ndim == 1:
        return one(*responses)
    coef, n_steps = lax.map(lambda response: one(*response), responses)
    return coef.swapaxes(0, 1), jnp.max(n_steps, axis=0)
