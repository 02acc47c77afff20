"""The prox of weighted total variation along a chain, and the fused Lasso's dual norm.

``radii`` and ``edges`` are (p + 1,): entry k weighs the jump into value k, and both ends are 0.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, entry, pick, with_entry
from jstructreg.backend.routine import routine
from jstructreg.backend.scans import Sums, accumulate, count_up, largest, take, with_entries
from jstructreg.penalties.runs import Runs


class _Funnel(NamedTuple):
    """The corners where the string may yet bend, ``corners[left : right + 1]``.

    Corner 2k is on the tube's floor after k values, and corner 2k + 1 on its ceiling. The
    floor's come first, newest on the left, so the slopes between neighbours rise.
    """

    corners: Array
    left: Array
    right: Array
    slopes: Array
    """For each corner so far, the slope at which a string that ends there arrives."""
    total: Sums
    sums: Sums


class _Tangent(NamedTuple):
    place: Array
    slope: Array


_FLOOR, _CEILING = -1, 1


@routine
def denoise(values: Array, radii: Array) -> Array:
    """The x that minimises ``sum((x - values)**2) / 2 + sum(radii[1:-1] * abs(diff(x)))``.

    It is the slope of a string pulled taut through a tube of these finite radii around the running
    sums. This is Johnson's dynamic programme, which is linear in the worst case. It keeps corners
    instead of linear coefficients, so each slope comes from the sums, and no rounding piles up.

    >>> denoise(jnp.array([0.0, 1.0, 5.0]), jnp.array([0.0, 2.0, 2.0, 0.0])).tolist()
    [1.5, 1.5, 3.0]
    """
    p, nothing = len(values), jnp.zeros((), values.dtype)

    def extend(j: Array, funnel: _Funnel) -> _Funnel:
        k, value = j + 1, entry(values, j)
        total = funnel.total.plus(Sums.single(value))
        sums = with_entries(funnel.sums, k, total)

        def tangent(first: Array, last: Array, wall: int) -> _Tangent:
            """Pass the corners that a straight string to this wall's new corner clears."""
            offset = wall * entry(radii, k)

            def onward(place: Array) -> Array:
                return place + 1 if wall == _FLOOR else place - 1

            def clears(line: _Tangent) -> Array:
                ends = entry(funnel.corners, line.place), entry(funnel.corners, onward(line.place))
                side = entry(funnel.slopes, jnp.maximum(*ends))
                return (line.place != last) & (wall * line.slope < wall * side)

            def pivot(line: _Tangent) -> _Tangent:
                place = onward(line.place)
                i, on_ceiling = divmod(entry(funnel.corners, place), 2)
                own = (2 * on_ceiling.astype(value.dtype) - 1) * entry(radii, i)
                rise = total.since(pick(sums, i)) + (offset - own)
                return _Tangent(place, rise / (k - i).astype(rise.dtype))

            newest = _Tangent(first, value + (offset - wall * entry(radii, j)))
            return lax.while_loop(clears, pivot, newest)

        low = tangent(funnel.left, funnel.right, _FLOOR)
        high = tangent(funnel.right, low.place, _CEILING)
        # Each write depends on both searches. If it could precede one, XLA would copy the array.
        left, right = jnp.minimum(low.place, high.place) - 1, high.place + 1
        corners = with_entry(with_entry(funnel.corners, left, 2 * k), right, 2 * k + 1)
        slopes = lax.dynamic_update_slice(funnel.slopes, jnp.append(low.slope, high.slope), [2 * k])
        return _Funnel(corners, left, right, slopes, total, sums)

    start = _Funnel(
        corners=jnp.zeros(2 * p + 1, "uint32"),
        left=jnp.uint32(p),
        right=jnp.uint32(p),
        slopes=jnp.zeros(2 * p + 2, values.dtype),
        total=Sums.single(nothing),
        sums=Sums(jnp.full(p + 1, nothing), jnp.full(p + 1, nothing)),
    )
    slopes = count_up(p, extend, start).slopes

    # Each value is the next one, clipped to its own range; so ties are exact.
    def limits(j: Array) -> tuple[Array, Array]:
        return entry(slopes, 2 * j + 2), entry(slopes, 2 * j + 3)

    def clip(later: tuple[Array, Array], own: tuple[Array, Array]) -> tuple[Array, Array]:
        return _clip(later[0], *own), _clip(later[1], *own)

    return accumulate(clip, limits, p, reverse=True)[0]


def _clip(value: Array, lower: Array, upper: Array) -> Array:
    """``jnp.clip`` in two instructions: it passes on a NaN in ``upper`` only."""
    value = lax.select(value > lower, value, lower)
    return lax.select(value < upper, value, upper)


class _Interval(NamedTuple):
    """Of a stretch of the chain: its whole gain, and the best interval that ends with it."""

    whole: Array
    best: Array
    start: Array

    def then(self, later: "_Interval") -> "_Interval":
        longer = self.best + later.whole
        best, start = choose(longer > later.best, (longer, self.start), later[1:])
        return _Interval(self.whole + later.whole, best, start)


class _Bound(NamedTuple):
    level: Array
    rising: Array


@routine
def dual_norm(pull: Array, edges: Array, l1: Array) -> Array:
    """The largest ``abs(sum(pull[i:j])) / (l1 * (j - i) + edges[i] + edges[j])``.

    If ``l1`` is 0, the pull first loses its mean on each piece of the chain.
    """
    sums, index = Sums.of(pull), jnp.arange(len(pull), dtype="uint32")

    def up_to_each(start: Array) -> Array:
        return Sums(sums.high[1:], sums.low[1:]).since(sums.at(start))

    def best_ratio(start: Array) -> Array:
        cost = l1 * (index + 1 - start).astype(pull.dtype) + take(edges, start) + edges[1:]
        return largest(divide(up_to_each(start), cost))

    def without_l1() -> Array:
        """An interval that starts with its piece is among the best."""
        start, stop, _ = Runs.opening_at(edges[:-1] == 0)
        share = (index + 1 - start).astype(pull.dtype) / (stop - start).astype(pull.dtype)
        tension = up_to_each(start) - share * sums.between(start, stop)
        return largest(jnp.where(edges[1:] == 0, 0, tension / edges[1:]))

    def improve(bound: _Bound) -> _Bound:
        """Dinkelbach's step: try the intervals that gain most when they pay at this level."""
        level = bound.level

        def alone(sign: int, k: Array) -> _Interval:
            gain, edge = sign * entry(pull, k) - level * l1, entry(edges, k)
            return _Interval(gain, gain - jnp.where(jnp.isinf(edge), edge, level * edge), k)

        starts = (accumulate(_Interval.then, partial(alone, s), len(pull)).start for s in (1, -1))
        best = jnp.maximum(*map(best_ratio, starts))
        return _Bound(jnp.maximum(level, best), best > level)

    def with_l1() -> Array:
        first = _Bound(best_ratio(index), jnp.array(True))
        return lax.while_loop(lambda bound: bound.rising, improve, first).level

    return lax.cond(l1 == 0, without_l1, with_l1)
