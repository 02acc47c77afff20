"""``risk_study``: the replicates, a chunk at a time, through one compiled program."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm.auto import tqdm

from jstructreg.backend import device
from jstructreg.fitting.grid import require_count
from jstructreg.simulate.devices import SHARED, SPLIT, Devices
from jstructreg.simulate.draws import words_of
from jstructreg.simulate.replicate import Measured, Replicate
from jstructreg.simulate.result import Study
from jstructreg.simulate.scenario import Scenario
from jstructreg.simulate.traces import identity, largest_array, n_bytes

_COPIES = 3
"""A replicate holds about this many arrays the size of its largest at once."""
_CPU_CHUNK_BYTES = 2**24, 2**28
"""The least fits the cache. A larger X gets more, to repay the work on X that a chunk shares."""
_CPU_CHUNK = 500
_KEPT_PROGRAMS = 8


def risk_study(
    key: Any,
    scenario: Scenario,
    estimators: Mapping[str, Callable[..., Any]],
    *,
    replicates: int | range = 400,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Study:
    """Run several estimators on the same draws from a scenario, and measure each fit.

    Args:
        key: A JAX key. A replicate depends on it and on its own index alone.
        scenario: The truth.
        estimators: By name, JAX functions of ``(X, y)``. Each returns a ``Fit``, a path, a
            ``Selection`` (its ``best`` counts), an ``Estimate``, or a dictionary of these. A
            further parameter without a default asks for ``key``, ``validation`` (a second
            ``(X, y)``) or ``scenario``.
        replicates: A count, or a range of indices for a piece that ``Study.join`` takes.
        metrics: By name, JAX functions of ``(fit, scenario)`` that give a number for one fit. They
            can ask for ``X``, ``y``, ``test`` (a third ``(X, y)``) or ``key``. Built in are
            ``prediction_error``, ``estimation_error``, ``relative_risk``,
            ``false_discovery_proportion``, ``power``, ``n_selected`` and ``lam``.
        batch_size: The most replicates that a device takes at once; by default sized to memory.
        mesh: Devices to share the replicates among. If it spans several processes, each makes the
            same call and gets the whole study.
        progress: Whether to show a bar.

    >>> from jstructreg.simulate import Estimate
    >>> scenario = Scenario(X=None, coef=[3.0, 0.0, 0.0, 0.0], sigma=2.0)
    >>> study = risk_study(jax.random.key(0), scenario, {"raw": lambda X, y: Estimate(y)})
    >>> mean, se, _ = study.average("raw", "prediction_error")
    >>> bool(abs(mean - 2.0**2) < 3 * se)
    True
    """
    words = np.asarray(words_of(key))
    if not isinstance(scenario, Scenario):
        raise TypeError(f"scenario must be a jsr.simulate.Scenario, not {type(scenario).__name__}")
    replicate, devices = Replicate(estimators, metrics), Devices.of(mesh)
    indices = _checked_range(replicates)
    if batch_size is not None:
        require_count("batch_size", batch_size)

    def one(shared: tuple, index: jax.Array) -> dict[str, Measured]:
        return replicate(*shared, index)

    with devices.in_use():
        shared = devices.put((scenario, words), SHARED)
        trace, shapes = jax.make_jaxpr(devices.over(one, SHARED), return_shape=True)(
            shared, np.uint32(0)
        )
        varies = [var is trace.jaxpr.invars[-1] for var in trace.jaxpr.invars]
        need = _COPIES * largest_array(trace.jaxpr, varies) + n_bytes(shapes)
        size = _chunk_size(len(indices), batch_size, need, n_bytes(scenario), devices.size)
        results = _allocated(shapes, len(indices))

        def compiled() -> Callable[..., Any]:
            chunk = jax.jit(devices.over(jax.vmap(one, (None, 0)), SPLIT))
            return chunk.lower(shared, devices.put(np.zeros(size, "uint32"), SPLIT)).compile()

        hidden = not progress or jax.process_index() > 0
        with tqdm(total=len(indices), unit=" replicates", leave=False, disable=hidden) as bar:
            layout = jax.tree.structure((shared, shapes))
            program = _program(_Recipe((identity(trace), layout, size, devices), compiled))
            chunks = (program(shared, devices.put(own, SPLIT)) for own in _chunks(indices, size))
            _collect(map(devices.gather, _one_ahead(chunks)), results, bar)

    return Study(
        {name: dict(measured.metrics) for name, measured in results.items()},
        {name: measured.status for name, measured in results.items()},
        np.arange(indices.start, indices.stop, indices.step),
        words,
        _fingerprint(scenario),
    )


@dataclasses.dataclass(frozen=True)
class _Recipe:
    identity: Hashable
    compiled: Callable[[], Callable[..., Any]] = dataclasses.field(compare=False)


@lru_cache(_KEPT_PROGRAMS)
def _program(recipe: _Recipe) -> Callable[..., Any]:
    return recipe.compiled()


def _checked_range(replicates: Any) -> range:
    if not isinstance(replicates, range):
        require_count("replicates (unless it is a range)", replicates)
        replicates = range(replicates)
    if not replicates:
        raise ValueError(f"replicates is {replicates}, which is empty")
    if not all(0 <= end < 2**32 for end in (replicates[0], replicates[-1])):
        raise ValueError(f"replicates must have indices from 0 to 2**32 - 1, not {replicates}")
    return replicates


def _chunk_size(total: int, most: int | None, need: int, shared: int, n_devices: int) -> int:
    """For all the devices together. The chunks are even, so that the last has little padding."""
    if most is None and device.on_cpu():
        most = min(int(np.clip(64 * shared, *_CPU_CHUNK_BYTES)) // need, _CPU_CHUNK)
    elif most is None:
        most = int(device.memory_limit() / 4) // need
    n_chunks = math.ceil(total / n_devices / max(most, 1))
    each = math.ceil(total / n_devices / n_chunks)
    device.require_memory(each * need, "lower batch_size, or ask for fewer lams or columns")
    return each * n_devices


def _allocated(shapes: Any, total: int) -> Any:
    device.require_memory(
        total * n_bytes(shapes), "run ranges of the replicates, and summarise or save each"
    )
    return jax.tree.map(lambda x: np.empty((total, *x.shape), x.dtype), shapes)


def _chunks(indices: range, size: int) -> Iterator[np.ndarray]:
    """The last is padded with its last index."""
    for start in range(0, len(indices), size):
        places = np.minimum(np.arange(start, start + size), len(indices) - 1)
        yield (indices.start + indices.step * places).astype("uint32")


def _one_ahead(chunks: Iterator[Any]) -> Iterator[Any]:
    """So that the device has its next chunk while the host stores this one."""
    return (chunk for chunk, _ in itertools.pairwise(itertools.chain(chunks, [None])))


def _collect(chunks: Iterator[Any], results: Any, bar: tqdm) -> None:
    wholes, done = jax.tree.leaves(results), 0
    for chunk in chunks:
        for whole, part in zip(wholes, jax.tree.leaves(chunk), strict=True):
            whole[done : done + len(part)] = part[: len(whole) - done]
        count = min(len(part), len(whole) - done)
        done += count
        bar.update(count)


def _fingerprint(scenario: Scenario) -> np.ndarray:
    """Sums that rounding hardly moves, from at most a few thousand entries of each array."""
    samples = (x.ravel()[:: x.size // 4096 + 1] for x in jax.tree.leaves(scenario))
    sums = [np.abs(x) @ np.linspace(1, 2, x.size) for x in samples]
    return np.array([*scenario.design.shape, *sums], float)
