"""A contestant's process: answers each pickled ``Request`` on stdin with a ``Run`` on stdout."""

import contextlib
import dataclasses
import importlib
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.case import Case
from benchmarks.protocol import PICKLE, Request, Run, Solver

REPEATS = 7
TIMING_BUDGET = 0.3  # seconds, after which no further repeat starts
LONGEST_LOAD = 120.0  # seconds, for imports and a peer's warm-up


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """SIGALRM's default action ends the process, even in the middle of compiled code."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


def load(request: Request) -> tuple[Case, Solver]:
    with request.case.open("rb") as file:
        case = pickle.load(file)
    if request.entry.startswith("peers."):
        case = dataclasses.replace(case, Y=case.Y[: request.sample])
    module, function = request.entry.split(":")
    entry = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    return case, entry(case, **request.options)


def answer(request: Request, case: Case, solve: Solver) -> Run:
    seconds, deadline = np.inf, time.monotonic() + TIMING_BUDGET
    for _ in range(REPEATS if request.repeat else 1):
        with time_limit(request.limit):
            solution = solve(request.tol)
        seconds = min(seconds, solution.seconds)
        if time.monotonic() > deadline:
            break
    paths = zip(case.Y[: request.sample], solution.coef, solution.intercept, strict=False)
    score = np.array(
        [case.score(y, np.asarray(b, float), np.asarray(b0, float)) for y, b, b0 in paths]
    )
    score[np.isnan(score)] = np.inf
    return Run(
        request.tol, seconds, score, solution.converged, solution.memory, solution.memory_limit
    )


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a package prints must stay out of the replies
    warnings.simplefilter("ignore")  # accuracy is measured, so nobody's warning about it matters
    loaded = None
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        if loaded != (wanted := (request.entry, request.options, request.case)):
            with time_limit(LONGEST_LOAD):
                loaded, (case, solve) = wanted, load(request)
        pickle.dump(answer(request, case, solve), replies, PICKLE)
        replies.flush()


if __name__ == "__main__":
    serve()
