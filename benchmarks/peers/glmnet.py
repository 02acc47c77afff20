"""glmnet, in an R process that runs glmnet.R and keeps the time itself."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.cases import Case
from benchmarks.protocol import Solution, Solver


def path(case: Case, gram: bool = False, cores: int = 1, function: str = "glmnet") -> Solver:
    command = [Path(sys.prefix) / "bin" / "Rscript", Path(__file__).with_suffix(".R"), function]
    arguments = ["covariance" if gram else "naive", cores, *case.X.shape, len(case.Y)]
    process = subprocess.Popen(
        [*map(str, command + arguments), str(len(case.lams))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )

    def exchange(*arrays: np.ndarray, count: int) -> np.ndarray:
        assert process.stdin and process.stdout
        process.stdin.writelines(np.asarray(array, float).tobytes() for array in arrays)
        process.stdin.flush()
        return np.frombuffer(process.stdout.read(8 * count), count=count)

    exchange(case.X.T, case.Y, case.lams, case.folds + 1, count=1)  # answers once it is warm
    shape = (len(case.Y), len(case.lams), 1 + case.X.shape[1])

    def solve(tol: float | None) -> Solution:
        reply = exchange(np.array(tol or 0), count=1 + int(np.prod(shape)))
        paths = reply[1:].reshape(shape)
        return Solution(reply[0] / len(case.Y), paths[..., 1:], paths[..., 0])

    return solve


def cross_validate(case: Case, gram: bool = False, cores: int = 1) -> Solver:
    return path(case, gram, cores, "cv.glmnet")
