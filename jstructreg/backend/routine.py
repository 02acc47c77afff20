"""Functions made of scalar loops, which run as native code wherever they are called.

``kernel.fused`` cannot be nested, batched or differentiated. A routine can: it stays one equation
of its caller's program, which an enclosing ``fused`` inlines and which is otherwise fused when it
is lowered.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jstructreg.backend import device
from jstructreg.backend.kernel import fused

Function = TypeVar("Function", bound=Callable[..., Any])


def routine(function: Function) -> Function:
    """The same function of pytrees, jitted. A CPU takes the members of a batch one at a time."""

    def in_one_piece(*arguments: Any) -> Any:
        # ``fused`` never splits a loop. Separate kernels would copy each large array between them.
        _, results = lax.scan(lambda *_: (None, function(*arguments)), None, length=1)
        return jax.tree.map(lambda result: result[0], results)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not device.on_cpu():
            return function(*arguments)
        program, shapes = jax.make_jaxpr(in_one_piece, return_shape=True)(*arguments)
        results = _routine.bind(*jax.tree.leaves(arguments), jaxpr=program)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return cast(Function, jax.jit(call))


def _run(*operands: Array, jaxpr: Any) -> list[Array]:
    return fused(jaxpr_as_fun(jaxpr))(*operands)


def _one_at_a_time(operands: Sequence[Array], axes: Sequence[Any], *, jaxpr: Any) -> tuple:
    """In lockstep, each step of a loop would select between whole arrays."""

    def member(own: dict[int, Array]) -> list[Array]:
        return _routine.bind(*(own.get(i, x) for i, x in enumerate(operands)), jaxpr=jaxpr)

    varying = [i for i, axis in enumerate(axes) if axis is not None]
    results = lax.map(member, {i: jnp.moveaxis(operands[i], axes[i], 0) for i in varying})
    return results, [0] * len(results)


def _unfused_tangents(operands: Sequence[Array], tangents: Sequence[Any], *, jaxpr: Any) -> tuple:
    return jax.jvp(jaxpr_as_fun(jaxpr), list(operands), list(map(ad.instantiate_zeros, tangents)))


_routine = Primitive("routine")
_routine.multiple_results = True
_routine.def_impl(_run)
_routine.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
mlir.register_lowering(_routine, mlir.lower_fun(_run, multiple_results=True))
batching.primitive_batchers[_routine] = _one_at_a_time
ad.primitive_jvps[_routine] = _unfused_tangents
