"""What a study's trace tells: its memory, its use of threads, and whether it is new."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive, jaxprs_in_params

_LAPACK = frozenset(x for x in vars(jax.lax.linalg).values() if isinstance(x, Primitive))


def largest_array(jaxpr: Jaxpr, varies: Iterable[bool]) -> int:
    """The bytes of the largest array that depends on the marked inputs, which a batch multiplies.

    The solvers' own arrays are not among them: ``backend.batching`` bounds those.
    """
    varying = {var for var, marked in zip(jaxpr.invars, varies, strict=True) if marked}
    largest = 0
    for equation in jaxpr.eqns:
        inputs = [not isinstance(atom, Literal) and atom in varying for atom in equation.invars]
        if not any(inputs):
            continue
        varying.update(equation.outvars)
        if equation.primitive.name in ("jit", "shard_map"):
            inner = equation.params["jaxpr"]
            largest = max(largest, largest_array(getattr(inner, "jaxpr", inner), inputs))
        largest = max([largest, *(n_bytes(var.aval) for var in equation.outvars)])
    return largest


def waits_for_threads(jaxpr: Jaxpr, in_batch: bool = True) -> bool:
    """Whether a batch of it would factorise several matrices in one call, or call out of JAX.

    On a CPU such a call holds one thread of XLA's pool while it waits for the others, so as many
    at once as there are cores wait for ever. The library's own rule for ``vmap`` is a loop.
    """
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if equation.primitive in _LAPACK and (
            in_batch or math.prod(cast(Any, equation.invars[0].aval).shape[:-2]) > 1
        ):
            return True
        inside = in_batch and name != "custom_vmap_call"
        if name.endswith(("fft", "callback", "ffi_call")) or any(
            waits_for_threads(inner, inside) for inner in jaxprs_in_params(equation.params)
        ):
            return True
    return False


def n_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def identity(value: Any) -> Hashable:
    """Equal for two traces only if they compute the same.

    ``jax.jit`` goes by the function instead. It would compile an equal lambda anew, and miss a
    change in what a function reads from outside, such as the lam of a loop.
    """
    if isinstance(value, ClosedJaxpr):
        return tuple(map(_digest, value.consts)), tuple(_steps(value.jaxpr))
    if isinstance(value, Jaxpr):
        return tuple(_steps(value))
    return tuple(map(identity, value)) if isinstance(value, tuple | list) else value


def _steps(jaxpr: Jaxpr) -> Iterator[Hashable]:
    places = {var: place for place, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def found(atoms: Iterable[Any]) -> Hashable:
        return tuple(_digest(a.val) if isinstance(a, Literal) else places[a] for a in atoms)

    yield tuple(var.aval for var in places)
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name.startswith("custom_"):  # its rules are new objects in each trace
            params = {key: x for key, x in params.items() if isinstance(x, Jaxpr | ClosedJaxpr)}
        if name != "jit":  # whose program JAX keeps, so that it is the same object
            params = {key: identity(x) for key, x in params.items()}
        yield equation.primitive, tuple(params.items()), found(equation.invars)
        for var in equation.outvars:
            places[var] = len(places)
    yield found(jaxpr.outvars)


def _digest(value: Any) -> Hashable:
    is_key = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
