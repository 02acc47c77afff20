"""Isotonic regression, by pooling adjacent violators."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, entry, pick, with_entry
from jstructreg.backend.scans import Sums, count_up, with_entries


class _Pool(NamedTuple):
    """Its sums have double precision, as a pool may grow by one entry a million times."""

    total: Sums
    mass: Sums
    start: Array


def falling_fit(totals: Array, masses: Array, count: Array) -> Array:
    """The non-increasing x that minimises ``sum(masses * (x - totals / masses)**2)``.

    Only the first ``count`` entries take part, and the others come back as 0.

    >>> falling_fit(jnp.array([4.0, 1.0, 3.0]), jnp.ones(3), jnp.uint32(3)).tolist()
    [4.0, 2.0, 2.0]
    """

    # Each entry records the pool that ends with it, so the pool before is found at start - 1.
    def append(k: Array, pools: _Pool) -> _Pool:
        def violates(pool: _Pool) -> Array:
            before = pick(pools, pool.start - 1)
            rises = pool.total.high * before.mass.high >= before.total.high * pool.mass.high
            return (pool.start > 0) & rises

        def absorb(pool: _Pool) -> _Pool:
            before = pick(pools, pool.start - 1)
            return _Pool(before.total.plus(pool.total), before.mass.plus(pool.mass), before.start)

        alone = _Pool(Sums.single(entry(totals, k)), Sums.single(entry(masses, k)), k)
        return with_entries(pools, k, lax.while_loop(violates, absorb, alone))

    def spread(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        fit, last = carry
        k = count - 1 - done
        last = lax.select(k < entry(pools.start, last), k, last)
        pool = pick(pools, last)
        return with_entry(fit, k, divide(pool.total.high, pool.mass.high)), last

    blank, starts = jnp.zeros_like(totals), jnp.zeros(len(totals), "uint32")
    pools = count_up(count, append, _Pool(Sums(blank, blank), Sums(blank, blank), starts))
    return count_up(count, spread, (blank, count - 1))[0]
