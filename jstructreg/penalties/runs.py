"""Runs of tied neighbours: the fused Lasso's segments and, once sorted, SLOPE's clusters."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide, entry, epsilon
from jstructreg.backend.scans import Sums, accumulate, take

_ROUNDINGS = 8
"""How far apart two values may be, and still be tied."""


class Runs(NamedTuple):
    """Each entry's run is ``start:stop``. A ``size`` says that only so many entries count."""

    start: Array
    stop: Array
    size: Array | None

    @classmethod
    def opening_at(cls, opens: Array, size: Array | None = None) -> Self:
        end = jnp.asarray(len(opens) if size is None else size, "uint32")

        def stop_after(k: Array) -> Array:
            return jnp.where((k + 1 < end) & entry(opens, k + 1), k + 1, end)

        stop = accumulate(jnp.minimum, stop_after, len(opens), size, reverse=True)
        return cls(_starts(opens, size), stop, size)

    @classmethod
    def of_ties(cls, values: Array, scale: Array, cuts: Array, size: Array | None = None) -> Self:
        """Neighbours within a few roundings of ``scale`` are tied, unless a cut precedes one."""
        blur = _ROUNDINGS * epsilon(values) * scale
        opens = cuts | ~(jnp.abs(values - previous(values)) <= blur)

        def split_ramps() -> Array:
            """A gentle ramp is no tie, so a run also ends each time it has drifted by a blur."""
            drift = values - take(values, _starts(opens, size))
            band = divide(drift, blur).astype("int32")
            return opens | (band != previous(band))

        exact = jnp.all(opens | (values == previous(values)))
        return cls.opening_at(lax.cond(exact, lambda: opens, split_ramps), size)

    def opens(self) -> Array:
        return self.start == _index(self.start)

    def firsts(self, values: Array) -> Array:
        return take(values, self.start)

    def means(self, values: Array) -> Array:
        totals = Sums.of(values, self.size).between(self.start, self.stop)
        return totals / (self.stop - self.start).astype(values.dtype)


def previous(values: Array) -> Array:
    """Each entry's left neighbour; the first is its own."""
    return jnp.concatenate([values[:1], values[:-1]])


def check_vector(name: str, shape: tuple[int, ...], reason: str) -> None:
    if shape[1:] not in ((), (1,)) or not shape:
        raise ValueError(
            f"{name} {reason}, so coef must be a vector, not of shape {shape}; "
            "fit each response alone, or use GroupLasso or NuclearNorm"
        )


def level_of(step: ArrayLike, lam: ArrayLike, point: Array) -> Array:
    """``step * lam`` as one finite number. An array of steps repeats one value."""
    level = (entry(jnp.ravel(step), 0) * lam).astype(point.dtype)
    return jnp.minimum(level, jnp.finfo(point.dtype).max)


def _index(values: Array) -> Array:
    return jnp.arange(len(values), dtype="uint32")


def _starts(opens: Array, size: Array | None) -> Array:
    return accumulate(jnp.maximum, lambda k: jnp.where(entry(opens, k), k, 0), len(opens), size)
