"""Share a chunk of replicates among the devices of a mesh, on one machine or several."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jstructreg.backend import device

_AXIS = "replicates"
SHARED, SPLIT = PartitionSpec(), PartitionSpec(_AXIS)


class Devices(NamedTuple):
    """A mesh of one axis; ``None`` where JAX has only one device."""

    mesh: Mesh | None
    concurrent: bool = True

    @classmethod
    def of(cls, mesh: Any) -> "Devices":
        """Even one device of several gets a mesh: outside ``shard_map`` it has no CPU kernels."""
        if mesh is not None and not isinstance(mesh, Mesh):
            raise TypeError(
                f"mesh must be a Mesh, not {mesh!r}; for all the devices, pass "
                "jax.make_mesh((jax.device_count(),), ('replicates',))"
            )
        if jax.device_count() == 1:
            return cls(None)
        default = jax.config.jax_default_device or jax.local_devices()[0]  # type: ignore[attr-defined]
        default = jax.local_devices(backend=default)[0] if isinstance(default, str) else default
        devices = [default] if mesh is None else mesh.devices.ravel()
        if len({each.process_index for each in devices}) not in (1, jax.process_count()):
            raise ValueError("mesh must hold devices of this process alone, or of every process")
        return cls(_line(devices))

    def one_at_a_time(self) -> "Devices":
        """With one device for each process, and one call running on it."""
        if self.mesh is None:
            return Devices(None, concurrent=False)
        by_process = {each.process_index: each for each in self.mesh.devices}
        return Devices(_line(list(by_process.values())), concurrent=False)

    @property
    def size(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def lanes(self) -> int:
        """How many calls to keep running. The solvers' loops use one core for each device."""
        if not (self.concurrent and device.on_cpu() and jax.process_count() == 1):
            return 1
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        return max((len(allowed) or os.cpu_count() or 1) // self.size, 1)

    def in_use(self) -> AbstractContextManager:
        """In place of any mesh that the caller has set."""
        return nullcontext() if self.mesh is None else jax.set_mesh(self.mesh)

    def over(self, function: Callable[..., Any], spec: PartitionSpec) -> Callable[..., Any]:
        """``function(shared, own)``, run by each device without waiting for the others."""
        if self.mesh is None:
            return function
        specs = {"in_specs": (SHARED, spec), "out_specs": spec}
        return jax.shard_map(function, mesh=self.mesh, check_vma=False, **specs)  # type: ignore[call-overload]

    def put(self, tree: Any, spec: PartitionSpec) -> Any:
        """From NumPy arrays, of which every process has the whole."""
        if self.mesh is None:
            return jax.device_put(tree)
        sharding = NamedSharding(self.mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, lambda part: x[part]), tree
        )

    def gather(self, tree: Any) -> Any:
        """To NumPy arrays, of which every process gets the whole."""
        if self.mesh is not None and self.mesh.is_multi_process:
            return multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(np.asarray, tree)


def _line(devices: Any) -> Mesh:
    return Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))
