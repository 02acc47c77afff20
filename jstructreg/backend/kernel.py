"""Compile a loop of small operations into one CPU kernel."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from jstructreg.backend import device

Result = TypeVar("Result")


def as_one_kernel(function: Callable[[], Result]) -> Result:
    """Call ``function``, asking XLA's CPU backend to emit it as a single native function.

    XLA otherwise dispatches each operation of a loop separately, and copies each slice that it
    reads. It lifts this cost from loops below a kilobyte, by marking them with the attribute
    used here (``small_while_loop_hoisting_pass.cc``). The mark changes no result.

    The emitter behind it has no sort, scatter, FFT or LAPACK call, and only a naive matrix
    product, so ``function`` must hold none of these, nor any code of the user's.
    """
    if not device.on_cpu():
        return function()
    return set_xla_metadata(jax.jit(function)(), xla_cpu_small_call="true", inlineable="false")
