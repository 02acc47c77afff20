"""The prox of weighted total variation along a chain, and the fused Lasso's dual norm.

``edges`` is (p + 1,): entry k weighs the jump into value k, and both ends are 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, entry, pick, with_entry
from jstructreg.backend.routine import routine
from jstructreg.backend.scans import Sums, accumulate, take
from jstructreg.penalties.runs import Runs


class _Funnel(NamedTuple):
    """The corners where the string may yet bend, ``corners[left : right + 1]``.

    Corner 2k is on the tube's floor after k values, and corner 2k + 1 on its ceiling.
    """

    corners: Array
    left: Array
    right: Array
    slopes: Array
    """For each corner so far, the slope at which a string that ends there arrives."""


class _Tangent(NamedTuple):
    place: Array
    slope: Array


@routine
def denoise(values: Array, edges: Array) -> Array:
    """The x that minimises ``sum((x - values)**2) / 2 + sum(edges[1:-1] * abs(diff(x)))``.

    It is the slope of a string pulled taut through a tube of radius ``edges`` around the running
    sums. This is Johnson's dynamic programme, which is linear in the worst case. It keeps corners
    instead of linear coefficients, so each slope comes from the sums, and no rounding piles up.

    >>> denoise(jnp.array([0.0, 1.0, 5.0]), jnp.array([0.0, 2.0, 2.0, 0.0])).tolist()
    [1.5, 1.5, 3.0]
    """
    p, sums = len(values), Sums.of(values)
    radii = jnp.minimum(edges, jnp.finfo(values.dtype).max / 4)

    def slope(corner: Array, k: Array, offset: Array) -> Array:
        j = lax.div(corner, jnp.int32(2))
        own = lax.select(corner & 1 == 1, entry(radii, j), -entry(radii, j))
        return (pick(sums, k).since(pick(sums, j)) + (offset - own)) / (k - j).astype(values.dtype)

    def extend(k: Array, funnel: _Funnel) -> _Funnel:
        def tangent(first: Array, last: Array, way: int) -> _Tangent:
            """Pass the corners that a string to the floor (way 1) or ceiling (-1) clears."""

            def through(place: Array) -> _Tangent:
                corner = entry(funnel.corners, place)
                return _Tangent(place, slope(corner, k, -way * entry(radii, k)))

            def clears(line: _Tangent) -> Array:
                pair = entry(funnel.corners, line.place), entry(funnel.corners, line.place + way)
                side = entry(funnel.slopes, jnp.maximum(*pair))
                return (line.place != last) & (way * line.slope > way * side)

            return lax.while_loop(clears, lambda line: through(line.place + way), through(first))

        low = tangent(funnel.left, funnel.right, 1)
        high = tangent(funnel.right, low.place, -1)
        left, right = low.place - 1, high.place + 1
        corners = with_entry(with_entry(funnel.corners, left, 2 * k), right, 2 * k + 1)
        slopes = with_entry(with_entry(funnel.slopes, 2 * k, low.slope), 2 * k + 1, high.slope)
        return _Funnel(corners, left, right, slopes)

    middle, size = jnp.int32(p), 2 * p + 2
    start = _Funnel(jnp.zeros(size, "int32"), middle, middle, jnp.zeros(size, values.dtype))
    slopes = lax.fori_loop(jnp.int32(1), jnp.int32(p + 1), extend, start).slopes

    # Each value is the next one, clipped to its own range; so ties are exact.
    def clip(later: tuple[Array, Array], own: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.clip(later[0], *own), jnp.clip(later[1], *own)

    return accumulate(clip, (slopes[2::2], slopes[3::2]), reverse=True)[0]


class _Interval(NamedTuple):
    """Of a stretch of the chain: its whole gain, and the best interval that ends with it."""

    whole: Array
    best: Array
    start: Array

    def then(self, later: "_Interval") -> "_Interval":
        longer = self.best + later.whole
        best, start = choose(longer > later.best, (longer, self.start), later[1:])
        return _Interval(self.whole + later.whole, best, start)


@routine
def dual_norm(pull: Array, edges: Array, l1: Array) -> Array:
    """The largest ``abs(sum(pull[i:j])) / (l1 * (j - i) + edges[i] + edges[j])``.

    If ``l1`` is 0, the pull first loses its mean on each piece of the chain.
    """
    sums, index = Sums.of(pull), jnp.arange(len(pull), dtype="int32")

    def best_ratio(start: Array) -> Array:
        cost = l1 * (index + 1 - start).astype(pull.dtype) + take(edges, start) + edges[1:]
        return jnp.max(divide(jnp.abs(sums.between(start, index + 1)), cost))

    def without_l1() -> Array:
        """An interval that starts with its piece is among the best."""
        start, stop, _ = Runs.opening_at(edges[:-1] == 0)
        share = (index + 1 - start).astype(pull.dtype) / (stop - start).astype(pull.dtype)
        tension = sums.between(start, index + 1) - share * sums.between(start, stop)
        return jnp.max(jnp.where(edges[1:] == 0, 0, jnp.abs(tension) / edges[1:]))

    def improve(levels: tuple[Array, Array]) -> tuple[Array, Array]:
        """Dinkelbach's step: try the intervals that gain most when they pay at this level."""
        level = levels[1]
        toll = jnp.where(jnp.isinf(edges[:-1]), jnp.inf, level * edges[:-1])
        for sign in (1, -1):
            gain = sign * pull - levels[1] * l1
            start = accumulate(_Interval.then, _Interval(gain, gain - toll, index)).start
            level = jnp.maximum(level, best_ratio(start))
        return levels[1], level

    def with_l1() -> Array:
        first = -jnp.ones((), pull.dtype), best_ratio(index)
        return lax.while_loop(lambda levels: levels[1] > levels[0], improve, first)[1]

    return lax.cond(l1 == 0, without_l1, with_l1)
