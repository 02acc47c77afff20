"""What the default device is, and how much it can hold."""

import os

import jax

_LOCKSTEP_BYTES = 2**31


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def may_partition() -> bool:
    """Whether XLA could split the code being traced among devices; not in ``shard_map``."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.device_count() > 1 and (mesh.empty or mesh.manual_axes != mesh.axis_names)


def lockstep_width(workspace: int) -> int:
    """How many fits of a batch advance together, when each needs ``workspace`` bytes.

    A CPU takes them one at a time: each stays in cache, and none waits for the slowest. An
    accelerator needs many at once to be busy, unless one is large enough to fill it.
    """
    width = _LOCKSTEP_BYTES // workspace
    return 1 if on_cpu() or width < 8 else width


def memory_limit() -> float:
    statistics = jax.local_devices()[0].memory_stats()
    if statistics:
        return statistics["bytes_limit"]
    if os.name != "posix":
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(size: int, remedy: str) -> None:
    """Refuse a request that cannot fit, before the system kills the process for it."""
    if size > (limit := memory_limit()):
        raise MemoryError(
            f"this request needs about {size / 1e9:,.1f} GB and the device has "
            f"{limit / 1e9:,.1f} GB; {remedy}"
        )
