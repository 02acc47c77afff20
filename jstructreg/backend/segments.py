"""Sums and maxima by segment. A CPU takes them in a plain loop, since a scatter ends a kernel.

``values`` and ``segments`` are (n,), and so is the result: a segment is an index below n.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jstructreg.backend import device
from jstructreg.backend.arrays import entry, span, with_entry

_UNROLL = 4


@jax.custom_jvp
def segment_sum(values: Array, segments: Array) -> Array:
    """The sum of the values in each segment."""
    return _reduce(lax.add, _scattered_sum, values, segments)


@segment_sum.defjvp
def _sum_of_tangents(primals: tuple[Array, Array], tangents: tuple) -> tuple[Array, Array]:
    return segment_sum(*primals), _scattered_sum(tangents[0], primals[1])


def segment_max(values: Array, segments: Array) -> Array:
    """The largest of 0 and the values in each segment. It is a constant to differentiation."""
    return _reduce(lax.max, _scattered_max, lax.stop_gradient(values), segments)


def _scattered_sum(values: Array, segments: Array) -> Array:
    return jnp.zeros_like(values).at[segments].add(values)


def _scattered_max(values: Array, segments: Array) -> Array:
    return jnp.zeros_like(values).at[segments].max(values)


def _reduce(join: Callable, scattered: Callable, values: Array, segments: Array) -> Array:
    if not device.on_cpu():
        return scattered(values, segments)
    return _reduce_in_loop(join, scattered, values, segments)


@partial(jax.jit, static_argnums=(0, 1))
def _reduce_in_loop(join: Callable, scattered: Callable, values: Array, segments: Array) -> Array:
    @custom_vmap
    def looped(values: Array, segments: Array) -> Array:
        def absorb(turn: Array, totals: Array) -> Array:
            few = [span(array, _UNROLL * turn, _UNROLL) for array in padded]
            for i in range(_UNROLL):
                value, segment = (array[i] for array in few)
                totals = with_entry(totals, segment, join(entry(totals, segment), value))
            return totals

        padded = [jnp.pad(array, (0, -len(array) % _UNROLL)) for array in (values, segments)]
        turns = jnp.int32(len(padded[0]) // _UNROLL)
        return lax.fori_loop(jnp.int32(0), turns, absorb, jnp.zeros_like(values))

    @looped.def_vmap
    def _as_one_scatter(_: int, batched: list[bool], *operands: Array) -> tuple[Array, bool]:
        return jax.vmap(scattered, [0 if varies else None for varies in batched])(*operands), True

    return looped(values, segments)
