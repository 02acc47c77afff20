"""A path with a score for each lam, and the choice that follows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.implicit import differentiable, moving_like
from jstructreg.backend.pytrees import register
from jstructreg.fitting.convert import Names
from jstructreg.fitting.estimates import Estimates
from jstructreg.fitting.paths import Request, follow_path
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import Task
from jstructreg.solvers.certificate import Status


@register
@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """The outcome of a rule for choosing lam.

    Attributes:
        path: The fits on all the data. A status also covers the fits behind that lam's score.
        score: (lams,), lower is better; ``inf`` where the rule does not apply.
        index: The place of the least score among the fits that converged; ties go to the larger
            lam. If none converged it is chosen among all, and ``best`` says so.
        best: ``path[index]``.
        at_boundary: Whether it is the largest or the smallest lam that could have been chosen.
        score_se: Cross-validation's standard error of each score.
        one_se: The fit at the largest lam whose score is within one standard error of the best.
        relax: The chosen value of a ``relax`` grid, to which the fields above belong.
        score_grid: (relaxes, lams), the scores of the whole grid.
    """

    path: Fit
    score: Array
    index: Array
    best: Fit
    at_boundary: Array
    score_se: Array | None = None
    one_se: Fit | None = None
    relax: Array | None = None
    score_grid: Array | None = None

    @classmethod
    def of(
        cls, estimates: Estimates, model: Model, score: Array, score_se: Array | None = None
    ) -> "Selection":
        index, best, at_boundary, cautious = _choose(estimates, score, score_se)
        one_se = None if cautious is None else Fit.of(cautious, model, is_path=False)
        fits = Fit.of(estimates, model, is_path=True), Fit.of(best, model, is_path=False)
        return cls(fits[0], score, index, fits[1], at_boundary, score_se, one_se)

    @property
    def feature_names(self) -> Names | None:
        return self.path.feature_names

    def __repr__(self) -> str:
        edge = (
            isinstance(self.at_boundary, Array) and not is_traced(self) and self.at_boundary.any()
        )
        return f"Selection(best={self.best!r}{', at the boundary of the grid' if edge else ''})"


def with_path_derivatives(program: Callable, refitted: bool = False) -> Callable:
    """For a program from a task and a request to a path and a score, whose derivatives are NaN."""

    def follow(task: Task, request: Request, *more: Any) -> tuple[Estimates, Array]:
        found, score = program(*lax.stop_gradient((task, request.polished(), *more)))
        score = moving_like(score, score, True, (task, request, more))
        return follow_path(task, request.grid, found, refitted), score

    return differentiable(program, follow)


def eligible_scores(score: Array, status: Array) -> Array:
    """The scores, with ``inf`` for the fits that failed, unless all that have a score did."""
    score = jnp.where(jnp.isnan(score), jnp.inf, score)
    sound = jnp.where(status == Status.CONVERGED, score, jnp.inf)
    return jnp.where(jnp.any(sound < jnp.inf), sound, score)


@jax.jit
def _choose(
    estimates: Estimates, score: Array, score_se: Array | None
) -> tuple[Array, Estimates, Array, Estimates | None]:
    lams, score = estimates.lam, eligible_scores(score, estimates.status)

    def sparsest_within(limit: Array) -> tuple[Array, Estimates]:
        index = jnp.argmax(jnp.where(score <= limit, lams, -jnp.inf)).astype("int32")
        return index, jax.tree.map(lambda x: x[index], estimates)

    index, best = sparsest_within(jnp.min(score))
    open_to_choice = score < jnp.inf
    inside = jnp.any(open_to_choice & (lams > best.lam)) & jnp.any(
        open_to_choice & (lams < best.lam)
    )
    if score_se is None:
        return index, best, ~inside, None
    return index, best, ~inside, sparsest_within(score[index] + jnp.nan_to_num(score_se[index]))[1]
