"""Cut a range of replicates into chunks of one size, and run several at a time."""

import math
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jstructreg.backend import device
from jstructreg.simulate.devices import Devices

_COPIES = 3
"""A replicate holds about this many arrays the size of its largest at once."""
_CPU_BYTES = 2**24, 2**28
"""The least suits the cache. A larger X gets more, to repay the work on X that a chunk shares."""
_CPU_REPLICATES = 250
_MEMORY_SHARE = 0.25


class Chunks(NamedTuple):
    replicates: range
    size: int
    """For all the devices together."""
    lanes: int
    """How many chunks run at a time."""

    @classmethod
    def of(
        cls, replicates: range, most: int | None, devices: Devices, largest: int, shared: int
    ) -> "Chunks":
        """Even chunks, so that the last has little padding.

        ``largest`` is the bytes of a replicate's largest array, and ``shared`` the scenario's.
        """
        need, room = _COPIES * largest, _MEMORY_SHARE * device.memory_limit()
        if most is None and device.on_cpu():
            most = min(int(np.clip(64 * shared, *_CPU_BYTES)) // need, _CPU_REPLICATES)
        most = max(int(room) // need if most is None else most, 1)
        lanes = max(int(min(devices.lanes, room / (most * need + _COPIES * shared))), 1)
        each = math.ceil(len(replicates) / devices.size)
        each = math.ceil(each / lanes / math.ceil(each / lanes / most))
        device.require_memory(each * need, "lower batch_size, or ask for fewer lams or columns")
        return cls(replicates, each * devices.size, lanes)

    def indices(self, start: int) -> np.ndarray:
        """Of the chunk that starts at this place. The last is padded with its last index."""
        places = np.minimum(np.arange(start, start + self.size), len(self.replicates) - 1)
        return (self.replicates.start + self.replicates.step * places).astype("uint32")

    def run(self, program: Callable[[np.ndarray], Any]) -> Generator[Any, None, None]:
        """Each chunk's results, in order. JAX runs the calls of different threads side by side."""

        def finish(start: int) -> Any:
            return jax.block_until_ready(program(self.indices(start)))

        pool, waiting = ThreadPoolExecutor(self.lanes), deque[Future]()
        try:
            for start in range(0, len(self.replicates), self.size):
                waiting.append(pool.submit(finish, start))
                if len(waiting) >= 2 * self.lanes:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
