"""The prox of weighted total variation along a chain, and the fused Lasso's dual norm.

``radii`` and ``edges`` are (p + 1,): entry k weighs the jump into value k, and both ends are 0.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend.arrays import choose, divide, entry, pick, with_entry
from jstructreg.backend.routine import routine
from jstructreg.backend.scans import STRIDE, Sums, accumulate, count_up, largest, take, with_entries

_FLOOR, _CEILING = -1, 1
_PASSES = 12
"""So many passes over the values cost about as much as the funnel."""


@routine
def denoise(values: Array, radii: Array) -> Array:
    """The x that minimises ``sum((x - values)**2) / 2 + sum(radii[1:-1] * abs(diff(x)))``.

    It is the slope of a string pulled taut through a tube of these finite radii around the running
    sums. Sighting each bend from the last is quickest on noisy values, but quadratic on smooth
    ones, which are therefore handed to a funnel.

    >>> denoise(jnp.array([0.0, 1.0, 5.0]), jnp.array([0.0, 2.0, 2.0, 0.0])).tolist()
    [1.5, 1.5, 3.0]
    """
    p, string = len(values), _by_sighting(values, radii)
    return lax.cond(string.bend == p, lambda: string.slopes[:p], partial(_by_funnel, values, radii))


class _String(NamedTuple):
    """As far as its last known bend, where it meets ``wall`` at ``slope``."""

    slopes: Array
    bend: Array
    wall: Array
    slope: Array
    budget: Array
    """How many more values may be read."""


class _Ray(NamedTuple):
    """From the last bend, the line that just clears one wall, and last touched it at ``touch``."""

    slope: Array
    touch: Array
    height: Array
    """Above the running sum."""


class _View(NamedTuple):
    reach: Array
    total: Sums
    low: _Ray
    high: _Ray
    open: Array


def _by_sighting(values: Array, radii: Array) -> _String:
    """Condat's direct algorithm, as far as it gets in ``_PASSES`` passes.

    Each slope comes from a compensated sum and not from the last slope, so no rounding piles up.
    """
    p = len(values)

    def next_segment(string: _String) -> _String:
        start, base = string.bend, string.wall * entry(radii, string.bend)

        def ray_to(k: Array, total: Sums, wall: int) -> _Ray:
            height = wall * entry(radii, k)
            return _Ray((total.high + (height - base)) / (k - start).astype(base.dtype), k, height)

        def look_further(view: _View) -> _View:
            k, value = view.reach + 1, entry(values, view.reach)
            total, radius = view.total.add(value), entry(radii, k)
            low, high = (
                ray._replace(height=ray.height + (ray.slope - value))
                for ray in (view.low, view.high)
            )
            return _View(
                k,
                total,
                choose(low.height > -radius, low, ray_to(k, total, _FLOOR)),
                choose(high.height < radius, high, ray_to(k, total, _CEILING)),
                (low.height <= radius) & (high.height >= -radius) & (k < p),
            )

        k, total = start + 1, Sums.single(entry(values, start))
        first = _View(k, total, ray_to(k, total, _FLOOR), ray_to(k, total, _CEILING), k < p)
        view = lax.while_loop(lambda view: view.open, look_further, first)

        # The view closed on the ray that moved last, so the string follows the other.
        falls = view.low.touch < view.high.touch
        slope, bend, _ = choose(falls, view.low, view.high)
        # Rounding must not turn the string into the wall that it bends around.
        slope = jnp.where(string.wall * (slope - string.slope) < 0, string.slope, slope)

        def write(count: Array, slopes: Array) -> Array:
            """Later segments overwrite the excess."""
            place = start + STRIDE * count
            return lax.dynamic_update_slice(slopes, jnp.full(STRIDE, slope), [place])

        slopes = count_up(_strides(start, bend), write, string.slopes)
        wall = jnp.where(falls, _FLOOR, _CEILING).astype(slope.dtype)
        budget = string.budget - (view.reach - start).astype("int32")
        return _String(slopes, bend, wall, slope, budget)

    zero, budget = jnp.zeros((), values.dtype), jnp.int32(min(_PASSES * p, 2**31 - 1))
    return lax.while_loop(
        lambda string: (string.bend < p) & (string.budget > 0),
        next_segment,
        _String(jnp.full(p + STRIDE, zero), jnp.uint32(0), zero, zero, budget),
    )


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


def _by_funnel(values: Array, radii: Array) -> Array:
    """Johnson's dynamic programme, which is linear in the worst case.

    It keeps corners instead of linear coefficients, so here too each slope comes from the sums.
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
    return lax.cond(l1 == 0, partial(_without_l1, pull, edges), partial(_with_l1, pull, edges, l1))


class _Walk(NamedTuple):
    total: Sums
    level: Array


def _without_l1(pull: Array, edges: Array) -> Array:
    """An interval that starts with its piece is among the best."""
    zero = jnp.zeros((), pull.dtype)

    def cross_piece(start: Array, level: Array) -> tuple[Array, Array]:
        stop = lax.while_loop(lambda k: entry(edges, k) > 0, lambda k: k + 1, start + 1)

        def stride(mean: ArrayLike, count: Array, walk: _Walk) -> _Walk:
            rise, level = zero, walk.level
            for k in (start + STRIDE * count + j for j in range(STRIDE)):
                rise += jnp.where(k < stop, entry(pull, k) - mean, 0)
                ratio = jnp.abs(walk.total.high + rise) / entry(edges, k + 1)
                level = lax.select((k + 1 < stop) & (ratio > level), ratio, level)
            return _Walk(walk.total.add(rise), level)

        def walk(mean: ArrayLike) -> _Walk:
            first = _Walk(Sums.single(zero), level)
            return count_up(_strides(start, stop), partial(stride, mean), first)

        mean = walk(0).total.high / (stop - start).astype(pull.dtype)
        return stop, jnp.where(jnp.isfinite(mean), walk(mean).level, jnp.nan)

    return lax.while_loop(
        lambda now: now[0] < len(pull), lambda now: cross_piece(*now), (jnp.uint32(0), zero)
    )[1]


def _strides(start: Array, stop: Array) -> Array:
    return (stop - start + (STRIDE - 1)) // STRIDE


def _with_l1(pull: Array, edges: Array, l1: Array) -> Array:
    sums, index = Sums.of(pull), jnp.arange(len(pull), dtype="uint32")

    def best_ratio(start: Array) -> Array:
        gain = Sums(sums.high[1:], sums.low[1:]).since(sums.at(start))
        cost = l1 * (index + 1 - start).astype(pull.dtype) + take(edges, start) + edges[1:]
        return largest(divide(gain, cost))

    def improve(bound: _Bound) -> _Bound:
        """Dinkelbach's step: try the intervals that gain most when they pay at this level."""
        level = bound.level

        def alone(sign: int, k: Array) -> _Interval:
            gain, edge = sign * entry(pull, k) - level * l1, entry(edges, k)
            return _Interval(gain, gain - jnp.where(jnp.isinf(edge), edge, level * edge), k)

        starts = (accumulate(_Interval.then, partial(alone, s), len(pull)).start for s in (1, -1))
        best = jnp.maximum(*map(best_ratio, starts))
        return _Bound(jnp.maximum(level, best), best > level)

    first = _Bound(best_ratio(index), jnp.array(True))
    return lax.while_loop(lambda bound: bound.rising, improve, first).level
