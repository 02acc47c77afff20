"""glmnet, in an R process that runs glmnet.R and keeps the time itself."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.case import Case
from benchmarks.losses import Cox, Logistic, Multinomial, Poisson, Squared
from benchmarks.protocol import Solution, Solver

FAMILIES = {
    Squared: "gaussian",
    Logistic: "binomial",
    Poisson: "poisson",
    Multinomial: "multinomial",
    Cox: "cox",
}


def path(
    case: Case,
    gram: bool = False,
    cores: int = 1,
    function: str = "glmnet",
    newton: str = "Newton",
) -> Solver:
    classes = case.loss.constant(case.Y[0]).shape
    command = [Path(sys.prefix) / "bin" / "Rscript", Path(__file__).with_suffix(".R")]
    choices = [function, FAMILIES[type(case.loss)], "covariance" if gram else "naive", newton]
    X = case.X
    stored, parts = (X.nnz, (X.indices, X.indptr, X.data)) if sparse.issparse(X) else (0, (X.T,))
    sizes = [cores, *X.shape, len(case.Y), len(case.lams), math.prod(classes), stored]
    process = subprocess.Popen(
        [*map(str, command + choices + sizes)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def exchange(*arrays: np.ndarray, count: int) -> np.ndarray:
        assert process.stdin and process.stdout
        process.stdin.writelines(np.asarray(array, float).tobytes() for array in arrays)
        process.stdin.flush()
        return np.frombuffer(process.stdout.read(8 * count), count=count)

    exchange(*parts, case.Y, case.lams, case.folds + 1, count=1)  # answers once it is warm
    shape = (len(case.Y), len(case.lams), 1 + case.X.shape[1], *classes)

    def solve(tol: float | None) -> Solution:
        reply = exchange(np.array(tol or 0), count=1 + math.prod(shape))
        paths = reply[1:].reshape(shape)
        return Solution(reply[0] / len(case.Y), paths[:, :, 1:], paths[:, :, 0])

    return solve


def cross_validate(case: Case, gram: bool = False, cores: int = 1) -> Solver:
    return path(case, gram, cores, "cv.glmnet")
