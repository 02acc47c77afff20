"""A working set: a fixed number of a design's columns, perhaps with their Gram matrix."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Block(NamedTuple):
    """A cache of columns. One size is compiled, and only newcomers cost a product."""

    columns: Array
    """The column in each slot. An empty slot holds the index p, and a column of zeros."""
    vectors: Array | None
    """(slots, n). A sparse design reads its columns where they are."""
    gram: Array | None

    @classmethod
    def empty(cls, design: Any, slots: int, gram: bool) -> "Block":
        (n, p), dtype = design.shape, design.norm.dtype
        return cls(
            jnp.full(slots, p, "int32"),
            None if design.is_sparse else jnp.zeros((slots, n), dtype),
            jnp.zeros((slots, slots), dtype) if gram else None,
        )

    def take(self, values: Array, fill: float | bool = 0) -> Array:
        """From a value for each column to one for each slot."""
        return values.at[..., self.columns].get(mode="fill", fill_value=fill)

    def spread(self, values: Array, p: int) -> Array:
        """The way back, with 0 outside the block."""
        zeros = jnp.zeros((*values.shape[:-1], p), values.dtype)
        return zeros.at[..., self.columns].set(values, mode="drop")

    def outside(self, p: int) -> Array:
        return ~self.spread(jnp.ones(len(self.columns), bool), p)

    def admit(self, design: Any, priority: Array, count: Array) -> "Block":
        """Swap in about ``count`` columns of high priority, each for one of lower priority."""
        p, slots = len(priority), len(self.columns)
        is_free = self.vectors is None and self.gram is None
        batch = min(max(32, slots // 16), 1024 if is_free else 128, slots)
        priority = priority.astype("float32")  # top_k is many times slower in float64

        def swap(state: tuple[Block, Array]) -> tuple[Block, Array]:
            block, count = state
            claim, newcomers = lax.top_k(jnp.where(block.outside(p), priority, -2), batch)
            weakness, slot = lax.top_k(-block.take(priority, -1), batch)
            better = claim > -weakness
            slot = jnp.where(better, slot, slots)  # out of range, so the update is dropped
            fresh = design.take(newcomers)
            vectors = None if block.vectors is None else block.vectors.at[slot].set(fresh)
            block = Block(block.columns.at[slot].set(newcomers), vectors, block.gram)
            if block.gram is not None:
                products = design.on(block).correlate(fresh.T)
                gram = block.gram.at[slot].set(products).at[:, slot].set(products.T)
                block = block._replace(gram=gram)
            return block, jnp.where(better[-1], count - batch, 0)

        return lax.while_loop(lambda state: state[1] > 0, swap, (self, count))[0]
