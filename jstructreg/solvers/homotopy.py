"""The Lasso's homotopy (LARS with drops), in product form, with weights and bounds.

The subdifferential of one coordinate's penalty is a staircase of five pieces: held at the lower
bound, negative, held at 0, positive, held at the upper bound. As lam falls, each coordinate
slides along its piece: a held one's pull changes, a moving one's coefficient. At a knot, one of
them reaches the end of its piece, and the Gram matrix T is swept on its column j:

    T <- T - outer(r, r) / h - 2 s outer(e_j, e_j),    h = T[j, j],    r = T[j] - s e_j,

with s = 1 to release it and -1 to hold it. The sweep is never applied. Its r and 1 / h join a
list, from which the one row that the next knot needs is rebuilt; so a step only reads memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import entry, epsilon, span, with_entry
from jstructreg.solvers.least_squares import Point
from jstructreg.solvers.term import Term

BLOCK = 8
"""The list is read this many rows at a time, so the cost follows its length and not its room."""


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
    swept: Array
    rows: Array
    inverses: Array
    length: Array


class Knot(NamedTuple):
    lam: Array
    column: Array
    direction: Array
    """+1 or -1 along the staircase; 0 only sweeps a moving column that the list lacks."""


def begin(stairs: Staircase, rank: int) -> Walk:
    """An empty list, with room for half as many sweeps again as can be active at once."""
    coef, zeros = stairs.coef, jnp.zeros_like(stairs.coef)
    room = (3 * min(rank, len(zeros)) // 2 // BLOCK + 3) * BLOCK
    rows, inverses = jnp.zeros((room, len(zeros)), zeros.dtype), jnp.zeros(room, zeros.dtype)
    piece = jnp.sign(coef) * (1 + ((coef <= stairs.lower) | (coef >= stairs.upper)))
    value = jnp.where(moving(piece), coef, stairs.pull)
    return Walk(stairs.lam, piece, value, zeros, zeros, rows, inverses, jnp.int32(0))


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


def next_knot(stairs: Staircase, walk: Walk) -> Knot:
    """The first limit that a coordinate reaches; at lam = 0 if there is none."""

    def distance(side: int, piece: Array, value: Array, slope: Array, *stair: Array) -> Array:
        constant, rate = _limit(side, piece, *stair)
        slack = jnp.maximum(constant + walk.lam * rate - side * value, 0)
        speed = side * slope + rate
        return jnp.where(speed * walk.lam - slack > stairs.noise, slack / speed, jnp.inf)

    state = (walk.piece, walk.value, walk.slope, stairs.weights, stairs.lower, stairs.upper)
    unswept = moving(walk.piece) & (walk.swept == 0)
    nearest = jnp.where(unswept, -1, jnp.minimum(distance(1, *state), distance(-1, *state)))
    column = lax.argmin(nearest, 0, jnp.int32)
    own = [entry(array, column) for array in state]
    direction = jnp.where(distance(1, *own) <= distance(-1, *own), 1, -1)
    fall = entry(nearest, column)
    return Knot(walk.lam - jnp.clip(fall, 0, walk.lam), column, jnp.where(fall < 0, 0, direction))


def coef_at(stairs: Staircase, walk: Walk, lam: Array) -> Array:
    """The coefficients at a lam between the walk's and the next knot's."""
    slid = walk.value + (walk.lam - lam) * walk.slope
    slid = jnp.where((slid * walk.piece < 0) & (stairs.weights > 0), 0, slid)
    held = jnp.where(walk.piece == 0, 0, jnp.where(walk.piece > 0, stairs.upper, stairs.lower))
    return jnp.where(moving(walk.piece), slid, held)


def _swept_row(walk: Walk, row: Array, column: Array) -> Array:
    """One row of the Gram matrix after all the sweeps in the list."""

    blocks = lax.div(walk.length + BLOCK - 1, jnp.int32(BLOCK))

    def subtract(block: Array, row: Array) -> Array:
        # Back and forth on alternate steps, so that each starts on the rows still in cache.
        first = BLOCK * lax.select(walk.length & 1 == 0, block, blocks - 1 - block)
        rows, inverses = span(walk.rows, first, BLOCK), span(walk.inverses, first, BLOCK)
        own = lax.dynamic_slice(
            walk.rows, (first, column), (BLOCK, 1), allow_negative_indices=False
        )
        factors = own[:, 0] * inverses
        for i in range(BLOCK):  # unrolled, to be one vectorised pass over the rows in place
            row -= factors[i] * rows[i]
        return row

    return lax.fori_loop(jnp.int32(0), blocks, subtract, row)


def cross(stairs: Staircase, walk: Walk, knot: Knot, gram_row: Callable[[Array], Array]) -> Walk:
    """Slide to the knot, and move its coordinate on to the next piece."""
    j = knot.column
    here = jnp.arange(len(walk.value), dtype="int32") == j
    piece, slope, weight = entry(walk.piece, j), entry(walk.slope, j), entry(stairs.weights, j)
    repeat = knot.direction == 0
    release = repeat | ~moving(piece)
    sign = jnp.where(release, 1, -1).astype(slope.dtype)

    # The list leaves out the sweeps' diagonal terms, which come to -2 for a swept column.
    row = _swept_row(walk, gram_row(j), j)
    pivot = entry(row, j) + sign - 1
    # A column in the span of the moving ones cannot join them; it stays on its limit instead.
    growth = 1 + jnp.sum((row * walk.swept) ** 2)
    least = 8 * epsilon(row) * growth
    sweep = ~release | repeat | (pivot > least)
    pivot = jnp.where(repeat, jnp.maximum(pivot, least), pivot)

    after = piece + knot.direction
    after = jnp.where((after == 0) & (weight == 0), 2 * knot.direction, after)
    threshold = weight * jnp.where(release, after, piece)  # the pull on it, for each unit of lam
    change = jnp.where(sweep, (slope + release * threshold) / pivot, 0)
    own_slope = jnp.where(release & sweep, change, -threshold - change)
    value = walk.value + (walk.lam - knot.lam) * walk.slope
    corner = entry(coef_at(stairs, walk, knot.lam), j)
    own_value = jnp.where(release & sweep, corner, threshold * knot.lam)

    full = walk.length + sweep == len(walk.inverses)  # then start the list again from the support
    inverses = with_entry(walk.inverses, walk.length, jnp.where(sweep, 1 / pivot, 0))
    return Walk(
        knot.lam,
        jnp.where(here & sweep, after, walk.piece),
        jnp.where(here, own_value, value),
        jnp.where(full, 0, jnp.where(here, own_slope, walk.slope - change * row)),
        jnp.where(full, 0, jnp.where(here & sweep, release, walk.swept)),
        with_entry(walk.rows, walk.length, jnp.where(here, pivot - sign, row)),
        jnp.where(full, 0, inverses),
        jnp.where(full, 0, walk.length + sweep),
    )


def step_limit(walk: Walk) -> int:
    """Far more steps than a path takes; it ends a cycle among ties that rounding has blurred."""
    return 20 * len(walk.inverses)


class _Output(NamedTuple):
    coef: Array
    n_steps: Array
    count: Array
    mark: Array
    """The step at which the last lam was written."""


def walk_grid(
    stairs: Staircase, gram: Array, rank: int, lams: Array, max_steps: Array
) -> tuple[Array, Array]:
    """The coefficients at falling lams, and the steps that each took after the one before."""

    def step(carry: tuple[Walk, _Output, Array]) -> tuple[Walk, _Output, Array]:
        walk, output, taken = carry
        knot = next_knot(stairs, walk)

        def due(output: _Output) -> Array:
            spent = (taken - output.mark >= max_steps) | (taken >= step_limit(walk))
            return (output.count < len(lams)) & (spent | (entry(lams, output.count) >= knot.lam))

        def write(output: _Output) -> _Output:
            lam = jnp.clip(entry(lams, output.count), knot.lam, walk.lam)
            coef = with_entry(output.coef, output.count, coef_at(stairs, walk, lam))
            n_steps = with_entry(output.n_steps, output.count, taken - output.mark)
            return _Output(coef, n_steps, output.count + 1, taken)

        output = lax.while_loop(due, write, output)
        return cross(stairs, walk, knot, lambda j: entry(gram, j)), output, taken + 1

    zero = jnp.int32(0)
    coef = jnp.zeros((len(lams), len(gram)), gram.dtype)
    start = begin(stairs, rank), _Output(coef, jnp.zeros(len(lams), "int32"), zero, zero), zero
    _, output, _ = lax.while_loop(lambda carry: carry[1].count < len(lams), step, start)
    return output.coef, output.n_steps
