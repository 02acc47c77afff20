"""After a plain call: raise for bad values of X, and warn of fits that fell short."""

import inspect
import traceback
import warnings
from typing import Any

import numpy as np

from jstructreg.backend.arrays import is_traced
from jstructreg.fitting.convert import require_finite
from jstructreg.fitting.result import summarise
from jstructreg.fitting.task import Context, Task
from jstructreg.solvers.certificate import Status


class ConvergenceWarning(UserWarning):
    """Some fits of a plain call did not meet their certificate."""


def report(found: Any, task: Task, context: Context) -> None:
    """The program has already read all of X, so only a failure sends the host through it.

    ``found`` is a pytree with a ``status``, which alone is not traced under ``jax.grad``.
    """
    if is_traced(found):
        require_finite(context.X, context.names)
        return
    if np.any((status := np.asarray(found.status)) == Status.BAD_INPUT):
        require_finite(context.X, context.names)
        raise ValueError(
            f"the squares of y or X leave the range of {task.dtype}; rescale the data"
            + _x64_advice(task.dtype, ", or ")
        )
    warn(status, task.dtype)


def warn(
    status: np.ndarray, dtype: np.dtype, more_steps: str = "Raise max_steps, or loosen tol."
) -> None:
    failed = status[status != Status.CONVERGED]
    if failed.size == 0:
        return
    message = f"{failed.size} of {status.size} fits fell short ({summarise(failed)})."
    if Status.MAX_STEPS in failed:
        message += f" {more_steps}"
    if Status.PRECISION_LIMIT in failed:
        message += " Rounding stopped the progress: loosen tol" + _x64_advice(dtype, ", or ") + "."
    if Status.UNBOUNDED in failed:
        message += " No finite fit exists, as when classes are separable: penalise every column."
    if Status.SIGMA_FLOOR in failed:
        message += " The residual vanished, so sigma is only a floor: raise lam."
    warnings.warn(message, ConvergenceWarning, stacklevel=_first_frame_outside())


def _x64_advice(dtype: np.dtype, lead: str) -> str:
    advice = "pass float64 data with x64 on (jax.config.update('jax_enable_x64', True))"
    return lead + advice if dtype == np.float32 else ""


def _first_frame_outside() -> int:
    """The stack level of the user's call. Python 3.12's ``skip_file_prefixes`` does this."""
    frames = enumerate(traceback.walk_stack(inspect.currentframe()))
    return next(
        level
        for level, (frame, _) in frames
        if not frame.f_globals.get("__name__", "").startswith("jstructreg.")
    )
