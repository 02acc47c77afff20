"""Compile the small operations between matrix products into a few CPU kernels.

XLA's CPU backend compiles and dispatches each operation of a loop separately, and copies each
slice that it reads. It lifts this cost from loops below a kilobyte by marking them as "small
calls" (``small_while_loop_hoisting_pass.cc``), which become one native function. ``fused`` gives
that mark to every stretch of a program that can bear it. A kernel cannot talk to other devices.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Literal, jaxprs_in_params

from jstructreg.backend import device

# The emitter of small calls has no sort, scatter or library call, and only a naive product.
_PLAIN = frozenset(
    """abs add add_any and argmax argmin bitcast_convert_type broadcast_in_dim concatenate cond
    convert_element_type copy div dynamic_slice dynamic_update_slice eq exp expm1 gather ge gt
    integer_pow iota is_finite le log log1p logistic lt max min mul ne neg not or pad pow
    reduce rem reshape rsqrt scan select_n sign slice sqrt square squeeze stack stop_gradient sub
    transpose while xor""".split()  # noqa: SIM905
)
_CALLS = {
    "jit": "jaxpr",
    "routine": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_LOOPS = {"while": ("cond_jaxpr", "body_jaxpr"), "scan": ("jaxpr",), "cond": ("branches",)}
_REDUCTIONS = {
    "reduce_sum": (lax.add, 0),
    "reduce_max": (lax.max, -np.inf),
    "reduce_min": (lax.min, np.inf),
    "reduce_or": (lax.bitwise_or, False),
    "reduce_and": (lax.bitwise_and, True),
}
_UNTESTED = (0, 13)
"""The mark is no public interface, so a release of JAX gets it only once the tests pass on it."""
_LARGE = 2**18
"""An operation on more elements than this is left to XLA, which shares it among the cores."""
_RUN = 128
_TINY = 2**12
"""On this few, even an operation across the order of memory is quicker in a kernel."""


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, jitted. It must not be batched or differentiated afterwards."""

    def rewritten(*arguments: Any) -> Any:
        if not device.on_cpu() or device.may_partition() or jax.__version_info__ >= _UNTESTED:
            return function(*arguments)
        program, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(program, in_kernel=False))

    return jax.jit(rewritten)


class _Cell:
    """The place of one array, which is empty until its step has run."""

    def __init__(self, value: Any = None) -> None:
        self.value = value


class _Step(NamedTuple):
    equation: Any
    inputs: list[_Cell]
    outputs: list[_Cell]

    def run(self, in_kernel: bool) -> None:
        _fill(self.outputs, _apply(self.equation, _read(self.inputs), in_kernel))


def _read(cells: Sequence[_Cell]) -> list:
    return [cell.value for cell in cells]


def _fill(cells: Sequence[_Cell], values: Sequence[Any]) -> None:
    for cell, value in zip(cells, values, strict=True):
        cell.value = value


def _unfold(program: Any, inputs: list[_Cell], steps: list[_Step]) -> list[_Cell]:
    """Append the program's steps, with calls inlined, and return the cells of its results."""
    jaxpr = program.jaxpr
    constants = map(_Cell, program.consts)
    cells = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def find(atoms: Sequence[Any]) -> list[_Cell]:
        return [_Cell(atom.val) if isinstance(atom, Literal) else cells[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        if (name := equation.primitive.name) in _CALLS:
            results = _unfold(equation.params[_CALLS[name]], find(equation.invars), steps)
        else:
            results = [_Cell() for _ in equation.outvars]
            steps.append(_Step(equation, find(equation.invars), results))
        cells.update(zip(equation.outvars, results, strict=True))
    return find(jaxpr.outvars)


def _evaluate(program: Any, *arguments: Any, in_kernel: bool) -> list:
    """Run the program. Plain steps wait, and go as one kernel when another needs their results."""
    unfolded: list[_Step] = []
    results = _unfold(program, [_Cell(argument) for argument in arguments], unfolded)
    live, steps = set(results), list[_Step]()
    for step in reversed(unfolded):
        if step.equation.effects or live.intersection(step.outputs):
            live.update(step.inputs)
            steps.append(step)

    waiting: list[_Step] = []
    while steps:
        step = steps[-1]
        if not in_kernel and _is_plain(step.equation) and _is_small(step.equation):
            waiting.append(steps.pop())
        elif any(cell.value is None for cell in step.inputs):
            _run_as_kernel(waiting, set(results).union(*(later.inputs for later in steps)))
            waiting = []
        else:
            steps.pop().run(in_kernel)
    if waiting:
        _run_as_kernel(waiting, set(results))
    return _read(results)


def _run_as_kernel(steps: list[_Step], wanted: set[_Cell]) -> None:
    read = dict.fromkeys(cell for step in steps for cell in step.inputs)
    inputs = [cell for cell in read if isinstance(cell.value, Array) or np.ndim(cell.value)]
    outputs = [cell for step in steps for cell in step.outputs if cell in wanted]
    outer = _read(inputs)

    def kernel(*operands: Array) -> tuple[list, Array]:
        _fill(inputs, operands)
        for step in steps:
            step.run(in_kernel=True)
        firsts = (lax.slice(x, (0,) * x.ndim, (1,) * x.ndim) for x in operands if x.size)
        witness = partial(lax.convert_element_type, new_dtype="float32")
        results = _read(outputs)
        _fill(inputs, outer)
        for step in steps:  # or this trace's values would outlive it
            _fill(step.outputs, [None] * len(step.outputs))
        return results, sum((witness(lax.reshape(x, ())) for x in firsts), jnp.float32(0))

    # The emitter aborts on an argument that is never read. So a witness reads each, one barrier
    # stops XLA from replacing any by a constant, and the other keeps the witness alive.
    results = jax.jit(kernel)(*lax.optimization_barrier(outer))
    marked = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
    _fill(outputs, lax.optimization_barrier(marked)[0])


def _apply(equation: Any, values: list, in_kernel: bool) -> Sequence[Any]:
    name, params = equation.primitive.name, dict(equation.params)
    if in_kernel and name in _REDUCTIONS and np.size(values[0]) > 32:
        return [_reduce(name, values[0], params["axes"])]

    def rewrite(body: Any) -> Any:
        return jax.make_jaxpr(partial(_evaluate, body, in_kernel=in_kernel))(*body.in_avals)

    for key in _LOOPS.get(name, ()):
        params[key] = jax.tree.map(rewrite, params[key])
    results = equation.primitive.bind(*values, **equation.primitive.get_bind_params(params))
    return results if equation.primitive.multiple_results else [results]


def _reduce(name: str, values: Array, axes: Sequence[int]) -> Array:
    kept = [size for axis, size in enumerate(values.shape) if axis not in axes]
    count, trailing = values.size // math.prod(kept), min(axes, default=0) == len(kept)
    if name == "reduce_sum" and values.dtype == "float32" and trailing and count > 2 * _RUN:
        # XLA would add in a tree. A kernel adds in order, and like terms all round the same way.
        flat, whole, last = values.reshape(*kept, count), count - count % _RUN, [len(kept)]
        runs = lax.slice_in_dim(flat, 0, whole, axis=-1).reshape(*kept, -1, _RUN)
        total = _reduce(name, _reduce(name, runs, [len(kept) + 1]), last)
        rest = lax.slice_in_dim(flat, whole, count, axis=-1)
        return total + _reduce(name, rest, last) if whole < count else total

    # A lone reduction may be handed to a library, which a kernel cannot call. A pair is not.
    join, identity = _REDUCTIONS[name]
    if values.dtype.kind in "iu":
        identity = max(min(identity, np.iinfo(values.dtype).max), np.iinfo(values.dtype).min)
    start = np.array(identity, values.dtype)
    pair = values, lax.full_like(values, start)
    return join(*lax.reduce(pair, (start, start), partial(jax.tree.map, join), axes))


def _is_plain(equation: Any) -> bool:
    name = equation.primitive.name
    if name in _REDUCTIONS:
        result = equation.outvars[0].aval
        trailing = min(equation.params["axes"], default=0) == result.ndim
        return (trailing or equation.invars[0].aval.size <= _TINY) and result.dtype.kind in (
            "b" if name in ("reduce_or", "reduce_and") else "fiu"
        )
    nested = (inner for jaxpr in jaxprs_in_params(equation.params) for inner in jaxpr.eqns)
    return (name in _PLAIN or name in _CALLS) and all(map(_is_plain, nested))


def _is_small(equation: Any) -> bool:
    """Few transposes are, because XLA folds one into the product that reads it."""
    name, sizes = equation.primitive.name, [var.aval.size for var in equation.outvars]
    return name in _LOOPS or max(sizes) <= (_TINY if name == "transpose" else _LARGE)
