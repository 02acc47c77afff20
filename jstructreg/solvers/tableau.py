"""A Gram matrix T swept on some of its columns, in product form.

A sweep on column j takes it into the least-squares fit (s = 1) or out of it (s = -1):

    T <- T - outer(r, r) / h - 2 s outer(e_j, e_j),    h = T[j, j],    r = T[j] - s e_j.

It is never applied. Its r and 1 / h join a list, from which the one row that the next sweep needs
is rebuilt; so a sweep only reads memory.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import entry, epsilon, span, with_entry

BLOCK = 8
"""The list is read this many rows at a time, so the cost follows its length and not its room."""


class Sweep(NamedTuple):
    """What a sweep on one column would do."""

    column: Array
    row: Array
    pivot: Array
    noise: Array
    """A column whose pivot is below this lies in the span of the swept ones."""


class Tableau(NamedTuple):
    swept: Array
    """1 for each column that is in the fit."""
    rows: Array
    inverses: Array
    length: Array

    @classmethod
    def empty(cls, width: int, rank: int, dtype: jnp.dtype) -> "Tableau":
        """With room for half as many sweeps again as can be in the fit at once."""
        room = (3 * min(rank, width) // 2 // BLOCK + 3) * BLOCK
        rows = jnp.zeros((room, width), dtype)
        return cls(jnp.zeros(width, dtype), rows, jnp.zeros(room, dtype), jnp.int32(0))

    def plan(self, column: Array, gram_row: Array) -> Sweep:
        """The sweep that takes this column in if it is out, and out if it is in."""
        blocks = lax.div(self.length + BLOCK - 1, jnp.int32(BLOCK))

        def subtract(block: Array, row: Array) -> Array:
            # Back and forth on alternate sweeps, so that each starts on the rows still in cache.
            first = BLOCK * lax.select(self.length & 1 == 0, block, blocks - 1 - block)
            own = lax.dynamic_slice(
                self.rows, (first, column), (BLOCK, 1), allow_negative_indices=False
            )
            factors, rows = (
                own[:, 0] * span(self.inverses, first, BLOCK),
                span(self.rows, first, BLOCK),
            )
            for i in range(BLOCK):  # unrolled, to be one vectorised pass over the rows in place
                row -= factors[i] * rows[i]
            return row

        row = lax.fori_loop(jnp.int32(0), blocks, subtract, gram_row)
        # The list leaves out the sweeps' diagonal terms, which come to -2 for a swept column.
        pivot = entry(row, column) - 2 * entry(self.swept, column)
        return Sweep(column, row, pivot, 8 * epsilon(row) * (1 + jnp.sum((row * self.swept) ** 2)))

    def apply(self, sweep: Sweep, wanted: Array) -> tuple["Tableau", Array]:
        """Make the sweep if it is wanted. Also says if that filled the list, and so emptied it."""
        here = jnp.arange(len(self.swept), dtype="int32") == sweep.column
        was_in = entry(self.swept, sweep.column)
        row = jnp.where(here, sweep.pivot + 2 * was_in - 1, sweep.row)
        inverses = with_entry(self.inverses, self.length, jnp.where(wanted, 1 / sweep.pivot, 0))
        full = self.length + wanted == len(self.inverses)
        after = Tableau(
            jnp.where(full, 0, jnp.where(here & wanted, 1 - was_in, self.swept)),
            with_entry(self.rows, self.length, row),
            jnp.where(full, 0, inverses),
            jnp.where(full, 0, self.length + wanted),
        )
        return after, full
