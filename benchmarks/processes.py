"""Start the contestants' processes, and let one work at a time."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks.environment import CORES, variables
from benchmarks.protocol import PICKLE, Contestant, Request, Run


class Processes:
    """One process for each package. It idles between requests, and so keeps what it compiled."""

    def __init__(self, peers_env: Path) -> None:
        self._peers_env = peers_env
        self._running: dict[tuple[str, int], subprocess.Popen[bytes]] = {}

    def ask(self, contestant: Contestant, request: Request, threads: int = CORES) -> Run | None:
        """The answer, or ``None`` if the process was cut off or failed."""
        key = (contestant.entry.split(":")[0], threads)
        if key not in self._running:
            self._running[key] = self._start(contestant, threads)
        process = self._running[key]
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin, PICKLE)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            if self._end(key) != -signal.SIGALRM:
                print(f"{contestant.name} FAILED", file=sys.stderr)
            return None

    def end(self, prefix: str = "") -> None:
        """End the processes whose module starts with ``prefix``. The next request starts afresh."""
        for key in [key for key in self._running if key[0].startswith(prefix)]:
            self._end(key)

    def _start(self, contestant: Contestant, threads: int) -> subprocess.Popen[bytes]:
        peer = contestant.is_peer
        python = self._peers_env / "bin" / "python" if peer else sys.executable
        return subprocess.Popen(
            [python, "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables(threads if peer else None),
            process_group=0,
        )

    def _end(self, key: tuple[str, int]) -> int:
        process = self._running.pop(key)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # the group, so as to take R with it
        return process.wait()
