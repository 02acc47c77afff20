"""jstructreg's entries, through its public interface."""

import dataclasses
import inspect
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from scipy import sparse

import jstructreg as jsr
from benchmarks import penalties
from benchmarks.case import Case
from benchmarks.protocol import Solution, Solver

DEFAULT_TOL = inspect.signature(jsr.path).parameters["tol"].default

Estimator = Callable[[Any, Any, Any], Any]  # of X, y and tol


def arguments(case: Case) -> dict[str, Any]:
    """The keywords that pose the case: ``jsr.path(case.X, case.Y[0], **arguments(case))``."""
    loss = getattr(jsr, type(case.loss).__name__)(*dataclasses.astuple(case.loss))
    return {"penalty": _penalty(case), "loss": loss, "intercept": case.intercept, "lams": case.lams}


def path(case: Case, solver: str = "auto", dtype: str = "float64", devices: int = 1) -> Solver:
    options = arguments(case) | {"lams": case.lams.astype(dtype), "solver": solver}
    return _timed(case, lambda X, y, tol: jsr.path(X, y, tol=tol, **options), dtype, devices)


def cross_validate(case: Case) -> Solver:
    folds = case.folds
    return _timed(
        case, lambda X, y, tol: jsr.cross_validate(X, y, folds=folds, lams=case.lams, tol=tol)
    )


def default_path(case: Case) -> Solver:
    return _timed(case, lambda X, y, _: jsr.path(X, y))


def gradient(case: Case, by: int | None = None) -> Solver:
    """Under ``jit``, a fit or a path; with the gradient for X, y or lam, ``by`` place."""
    jax.config.update("jax_enable_x64", True)
    options = arguments(case)
    lam = options.pop("lams").squeeze()

    def error(*data: Any) -> Any:
        solve, name = (jsr.path, "lams") if lam.ndim else (jsr.fit, "lam")
        fit = solve(*data[:2], **{name: data[2]}, **options)
        return jax.numpy.sum((fit.coef - 1) ** 2), fit

    function = error if by is None else jax.value_and_grad(error, by, has_aux=True)
    if case.is_batch:
        function = jax.vmap(function, (None, 0, None))
    data = jax.device_put((case.X, case.Y if case.is_batch else case.Y[0], lam))
    compiled = jax.jit(function).lower(*data).compile()

    def solve(_: None) -> Solution:
        start = time.perf_counter()
        jax.block_until_ready(compiled(*data))
        return Solution((time.perf_counter() - start) / len(case.Y))

    return solve


def information_criterion(case: Case) -> Solver:
    return _timed(case, lambda X, y, _: jsr.information_criterion(X, y))


def linselect(case: Case) -> Solver:
    return _timed(case, lambda X, y, _: jsr.linselect(X, y))


def gauss_lasso(case: Case) -> Solver:
    """Along ``path``'s default grid, which each replicate scales to its own ``lambda_max``."""
    n, p = case.X.shape
    grid = np.geomspace(1, 1e-2 if n < p else 1e-4, 100)
    if case.is_batch:
        return _timed(case, lambda X, y, _: jsr.gauss_lasso(X, y, lam=jsr.lambda_max(X, y) * grid))
    return _timed(case, lambda X, y, _: jsr.gauss_lasso(X, y, lam=case.lams[0] * grid))


def scaled_lasso(case: Case) -> Solver:
    return _timed(case, lambda X, y, _: jsr.scaled_lasso(X, y))


def adaptive_lasso(case: Case) -> Solver:
    return _timed(case, lambda X, y, _: jsr.adaptive_lasso(X, y))


def _penalty(case: Case) -> Any:
    match case.penalty:
        case penalties.Lasso():
            return jsr.Lasso()
        case penalties.Ridge():
            return jsr.Ridge()
        case penalties.Groups(size, l1_ratio):
            labels = np.arange(case.X.shape[1]) // size
            return jsr.SparseGroupLasso(labels, l1_ratio) if l1_ratio else jsr.GroupLasso(labels)
        case penalties.Slope(q):
            return jsr.Slope(q=q)
        case penalties.Fused(l1_ratio):
            return jsr.FusedLasso(l1_ratio)
        case penalties.Nuclear():
            return jsr.NuclearNorm()
        case penalties.MCP(gamma):
            return jsr.MCP(gamma)
    raise NotImplementedError(case.penalty)


def _timed(case: Case, estimator: Estimator, dtype: str = "float64", devices: int = 1) -> Solver:
    """A plain call on NumPy input for one response; ``jit`` of ``vmap`` for a batch."""
    jax.config.update("jax_enable_x64", dtype == "float64")
    if devices > 1:
        jax.config.update("jax_num_cpu_devices", devices)
    jax.devices()  # starts the backend, whose memory is JAX's own
    X_bytes = 0 if case.X is None else _size(case.X)
    floor = memory_of("VmRSS") - X_bytes
    X = None if case.X is None else case.X.astype(dtype, copy=False)
    # A mesh takes the same number of replicates on each device.
    Y = case.Y[: len(case.Y) // devices * devices].astype(dtype)
    data = (X, Y if case.is_batch else Y[0])
    if case.is_batch:
        estimator, data = _batched(estimator, devices), jax.device_put(data)

    def solve(tol: float | None) -> Solution:
        start = time.perf_counter()
        result = jax.block_until_ready(estimator(*data, tol or DEFAULT_TOL))
        seconds = (time.perf_counter() - start) / len(Y)
        memory = memory_of("VmHWM") - floor
        limit = 3 * (X_bytes + sum(leaf.nbytes for leaf in jax.tree.leaves(result))) + 500e6
        fit = getattr(result, "path", result)
        coef, intercept = np.asarray(fit.coef), np.asarray(fit.intercept)
        if not case.is_batch:
            coef, intercept = coef[None], intercept[None]
        return Solution(seconds, coef, intercept, bool(np.all(fit.converged)), memory, limit)

    return solve


def _batched(estimator: Estimator, devices: int) -> Estimator:
    batched = jax.vmap(estimator, in_axes=(None, 0, None))
    if devices == 1:
        return jax.jit(batched)
    mesh = Mesh(np.array(jax.devices("cpu")), ("replicates",))
    shared, split = PartitionSpec(), PartitionSpec("replicates")
    return jax.jit(
        jax.shard_map(
            batched, mesh=mesh, in_specs=(shared, split, shared), out_specs=split, check_vma=False
        )
    )


def _size(X: Any) -> int:
    return X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes


def memory_of(field: str) -> float:
    """In bytes, on Linux. ``getrusage`` will not do: its peak starts at the parent process's."""
    status = Path("/proc/self/status")
    found = re.findall(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else []
    return 1024.0 * int(found[0]) if found else np.nan
