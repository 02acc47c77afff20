"""Grids of lams: the user's, in any order, or the default one."""

import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import epsilon, is_traced, rarely
from jstructreg.backend.rules import Rule, enforce, non_negative
from jstructreg.fitting.convert import as_array, cast
from jstructreg.fitting.task import Task, shaped
from jstructreg.solvers.problem import Problem
from jstructreg.solvers.spectral import Spectrum, estimated_span

RIDGE_MARGIN = 100
"""Ridge's grid reaches this factor past each end of the spectrum."""


@jax.tree_util.register_static
class Count(int):
    """A count that shapes the compiled program."""


class Grid(NamedTuple):
    """Given lams, or what is needed to make the default ones."""

    size: Count
    lams: Any = None
    min_ratio: Any = None
    zeros: Count = Count(0)
    """At least 1 if a lam may be 0. That fit needs an SVD, which is slow to compile."""

    @classmethod
    def of(cls, task: Task, lams: Any, n_lams: int = 100, lam_min_ratio: Any = None) -> "Grid":
        if lams is not None:
            lams = checked_lams(lams, task.dtype)
            return cls(
                Count(len(lams)), lams, zeros=Count(is_traced(lams) or not np.all(np.asarray(lams)))
            )
        require_count("n_lams", n_lams)
        if lam_min_ratio is not None:
            lam_min_ratio = shaped("lam_min_ratio", lam_min_ratio, task.dtype, ())
            rule = Rule(
                "lam_min_ratio", lam_min_ratio, lambda x: (x > 0) & (x <= 1), "be in (0, 1]"
            )
            enforce([rule])
        return cls(Count(n_lams), None, lam_min_ratio)

    @classmethod
    def of_lam(cls, task: Task, lam: Any) -> "Grid":
        """For a ``lam`` that may be one number or a grid.

        One number is ready for 0, unless that would compile a second Newton's method.
        """
        lam = as_array("lam", lam)
        grid = cls.of(task, lam if lam.ndim else lam[None])
        return (
            grid if lam.ndim or task.settings.method == "newton" else grid._replace(zeros=Count(1))
        )

    def resolve(self, problem: Problem) -> Array:
        """The default grid is geometric from ``lambda_max``, or spans the spectrum without one."""
        if self.lams is not None:
            return self.lams
        design = problem.model.design
        n, p = design.shape
        top = jnp.where(problem.top > 0, problem.top, 1)
        ends = top, jnp.full_like(top, 1e-2 if n < p else 1e-4)

        def from_spectrum(_: Any) -> tuple[Array, Array]:
            if design.is_sparse:
                high, low = estimated_span(design, problem.term)
            else:
                high, low = (problem.spectrum or Spectrum.of(design, problem.term)).span()
            if n < p:  # near interpolation, a smaller lam is lost in the rounding of the residual
                low = jnp.maximum(low, RIDGE_MARGIN * 4 * epsilon(high) * high)
            step = problem.model.gauge(problem.null).step
            return high * RIDGE_MARGIN / step, low / high / RIDGE_MARGIN**2

        def from_identity(_: Any) -> tuple[Array, Array]:
            return jnp.full_like(top, RIDGE_MARGIN / n), jnp.full_like(top, RIDGE_MARGIN**-2)

        penalty = problem.term.penalty
        if penalty.convex and (penalty.degree != 1 or not penalty.has_dual):
            ends = rarely(
                jnp.isinf(top), from_identity if design.is_identity else from_spectrum, ends
            )
        ratio = ends[1] if self.min_ratio is None else self.min_ratio
        return ends[0] * ratio ** np.linspace(0, 1, self.size, dtype=top.dtype)


def checked_lams(lams: Any, dtype: np.dtype) -> Any:
    lams = cast(as_array("lams", lams), dtype)
    if lams.ndim != 1 or len(lams) == 0:
        raise ValueError(f"lams must be a list of at least one number, not of shape {lams.shape}")
    enforce([non_negative("lams", lams)])
    return lams


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
