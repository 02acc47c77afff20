"""``risk_study``: the replicates, a chunk at a time, through one compiled program."""

import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import closing
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from tqdm.auto import tqdm

from jstructreg.backend import device
from jstructreg.backend.arrays import is_traced
from jstructreg.fitting.grid import require_count
from jstructreg.simulate.chunks import Chunks
from jstructreg.simulate.devices import SHARED, SPLIT, Devices
from jstructreg.simulate.draws import words_of
from jstructreg.simulate.replicate import Measured, Replicate
from jstructreg.simulate.result import Study
from jstructreg.simulate.scenario import Scenario
from jstructreg.simulate.traces import identity, largest_array, n_bytes, waits_for_threads

_KEPT_PROGRAMS = 8


def risk_study(
    key: Any,
    scenario: Scenario,
    estimators: Mapping[str, Callable[..., Any]],
    replicates: int | range = 400,
    *,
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
        batch_size: The most replicates in one call on a device; by default sized to memory.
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
    if is_traced((key, scenario)):
        raise TypeError("key and scenario must be concrete: call risk_study outside jit and vmap")
    words = np.asarray(words_of(key))
    if not isinstance(scenario, Scenario):
        raise TypeError(f"scenario must be a jsr.simulate.Scenario, not {type(scenario).__name__}")
    replicate, devices = Replicate(estimators, metrics), Devices.of(mesh)
    indices = _checked_range(replicates)
    if batch_size is not None:
        require_count("batch_size", batch_size)

    with tqdm(
        total=len(indices), unit=" replicates", leave=False,
        disable=not progress or jax.process_index() > 0,
    ) as bar:  # fmt: skip
        results = _run(replicate, (scenario, words), indices, batch_size, devices, bar)
    return Study(
        {name: dict(measured.metrics) for name, measured in results.items()},
        {name: measured.status for name, measured in results.items()},
        np.arange(indices.start, indices.stop, indices.step),
        words,
        _fingerprint(scenario),
    )


def _run(
    replicate: Replicate,
    inputs: tuple[Scenario, np.ndarray],
    indices: range,
    batch_size: int | None,
    devices: Devices,
    bar: tqdm,
) -> dict[str, Measured]:
    """The trace of one replicate checks the estimators, and decides all that follows."""

    def one(shared: tuple[Scenario, Array], index: Array) -> dict[str, Measured]:
        return replicate(*shared, index)

    with devices.in_use():
        shared, tracer = devices.put(inputs, SHARED), devices.over(one, SHARED)
        trace, shapes = jax.make_jaxpr(tracer, return_shape=True)(shared, np.uint32(0))
        if devices.concurrent and device.on_cpu() and waits_for_threads(trace.jaxpr):
            return _run(replicate, inputs, indices, batch_size, devices.one_at_a_time(), bar)
        varies = [var is trace.jaxpr.invars[-1] for var in trace.jaxpr.invars]
        largest = max(largest_array(trace.jaxpr, varies), n_bytes(shapes))
        chunks = Chunks.of(indices, batch_size, devices, largest, n_bytes(inputs))
        results = _allocated(shapes, len(indices))

        shelf = _shelf(
            (identity(trace), jax.tree.structure((shared, shapes)), chunks.size, devices)
        )
        if not shelf:
            chunk = jax.jit(devices.over(jax.vmap(one, (None, 0)), SPLIT))
            shelf.append(chunk.lower(shared, devices.put(chunks.indices(0), SPLIT)).compile())
        with closing(chunks.run(lambda own: shelf[0](shared, devices.put(own, SPLIT)))) as done:
            _collect(map(devices.gather, done), results, bar)
    return results


@lru_cache(_KEPT_PROGRAMS)
def _shelf(identity: Hashable) -> list[Callable[..., Any]]:
    """The place of one compiled program. It holds no function or data of the caller's."""
    return []


def _checked_range(replicates: Any) -> range:
    if not isinstance(replicates, range):
        require_count("replicates (unless it is a range)", replicates)
        replicates = range(replicates)
    if not replicates:
        raise ValueError(f"replicates is {replicates}, which is empty")
    if not all(0 <= end < 2**32 for end in (replicates[0], replicates[-1])):
        raise ValueError(f"replicates must have indices from 0 to 2**32 - 1, not {replicates}")
    return replicates


def _allocated(shapes: Any, total: int) -> Any:
    device.require_memory(
        total * n_bytes(shapes), "run ranges of the replicates, and summarise or save each"
    )
    return jax.tree.map(lambda x: np.empty((total, *x.shape), x.dtype), shapes)


def _collect(chunks: Iterator[Any], results: Any, bar: tqdm) -> None:
    wholes, done = jax.tree.leaves(results), 0
    for chunk in chunks:
        for whole, part in zip(wholes, jax.tree.leaves(chunk), strict=True):
            whole[done : done + len(part)] = part[: len(whole) - done]
        count = min(len(part), len(whole) - done)
        done += count
        bar.update(count)


def _fingerprint(scenario: Scenario) -> np.ndarray:
    """Sums that rounding hardly moves. Of the design's matrices they take a few thousand sizes."""
    parts = []
    for x in jax.tree.leaves(scenario):
        if x.ndim < 2 or x is scenario.coef:
            parts += [np.maximum(x, 0).ravel(), np.minimum(x, 0).ravel()]
        else:
            parts.append(np.abs(x.ravel()[:: x.size // 4096 + 1]))
    sums = [x @ np.linspace(1, 2, x.size) for x in parts]
    kinds = zlib.crc32(f"{scenario.design!r} {type(scenario.response).__name__}".encode())
    return np.array([kinds, *sums], float)
