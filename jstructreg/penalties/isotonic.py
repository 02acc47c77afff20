"""Isotonic regression, by pooling adjacent violators."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, entry, pick, with_entry


class _Pool(NamedTuple):
    total: Array
    mass: Array
    start: Array


def falling_fit(totals: Array, masses: Array, count: Array) -> Array:
    """The non-increasing x that minimises ``sum(masses * (x - totals / masses)**2)``.

    Only the first ``count`` entries take part, and the others come back as 0.

    >>> falling_fit(jnp.array([4.0, 1.0, 3.0]), jnp.ones(3), jnp.int32(3)).tolist()
    [4.0, 2.0, 2.0]
    """

    # Each entry records the pool that ends with it, so the pool before is found at start - 1.
    def append(k: Array, pools: _Pool) -> _Pool:
        def violates(pool: _Pool) -> Array:
            before = pick(pools, pool.start - 1)
            return (pool.start > 0) & (pool.total * before.mass >= before.total * pool.mass)

        def absorb(pool: _Pool) -> _Pool:
            before = pick(pools, pool.start - 1)
            return _Pool(before.total + pool.total, before.mass + pool.mass, before.start)

        pool = lax.while_loop(violates, absorb, _Pool(entry(totals, k), entry(masses, k), k))
        return jax.tree.map(lambda array, new: with_entry(array, k, new), pools, pool)

    def spread(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        fit, last = carry
        k = count - 1 - done
        last = lax.select(k < entry(pools.start, last), k, last)
        pool = pick(pools, last)
        return with_entry(fit, k, divide(pool.total, pool.mass)), last

    zero, blank = jnp.int32(0), jnp.zeros_like(totals)
    pools = lax.fori_loop(zero, count, append, _Pool(blank, blank, blank.astype("int32")))
    return lax.fori_loop(zero, count, spread, (blank, count - 1))[0]
