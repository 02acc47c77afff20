"""The refits of a path, and their mixtures with it."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose
from jstructreg.backend.implicit import differentiable, moving_like, not_differentiable
from jstructreg.backend.rules import Rule
from jstructreg.fitting.derivatives import Balance, usable
from jstructreg.fitting.estimates import Estimates, Prepared, Solved, worse
from jstructreg.fitting.paths import (
    Request,
    follow_path,
    solve_request,
)
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.task import Task
from jstructreg.solvers.certificate import Certificate, Status
from jstructreg.solvers.model import Point
from jstructreg.solvers.plan import Plan
from jstructreg.solvers.refine import Solution, Stopping
from jstructreg.solvers.refits import refit_subspaces


class Repair(NamedTuple):
    """A path and its refit, from which any mixture of the two follows."""

    fitted: Estimates
    refitted: Estimates
    relax: Array
    losses: Array
    """(lams, relaxes), as is ``relax``: the mean loss of each mixture."""

    @classmethod
    def of(
        cls, plan: Plan, prepared: Prepared, stopping: Stopping, relax: Array, solved: Solved
    ) -> "Repair":
        refitted = unshrink(plan, prepared, stopping, solved)[1]
        far, near = ((fits.solution.coef, fits.solution.intercept) for fits in (refitted, solved))
        mix = partial(_mixture, far, near)
        losses = lax.map(lambda relax: prepared.problem.model.losses(*mix(relax)), relax)
        relaxes = jnp.broadcast_to(relax, losses.T.shape)
        return cls(prepared.estimates(solved), prepared.estimates(refitted), relaxes, losses.T)

    def relaxed(self, index: Array | int) -> Estimates:
        """The mixture at one of the values of ``relax``."""
        fitted, refitted, relax = self.fitted, self.refitted, self.relax[0, index]
        coef, intercept = _mixture(refitted[:2], fitted[:2], relax)
        objective = jnp.where(jnp.isnan(refitted.objective), jnp.nan, self.losses[:, index])
        mixture = refitted._replace(coef=coef, intercept=intercept, objective=objective)
        return choose(relax == 1, fitted._replace(multiplier=mixture.multiplier), mixture)

    def following(self, task: Task, fitted: Estimates, relax: Array) -> "Repair":
        """With derivatives, from those of the path."""
        balance, inputs = Balance(task), (task, fitted, relax)
        if task.columns.penalty.ties and not balance.penalty.polyhedral:
            not_differentiable(inputs, "a refit of low rank has no derivative")
        refitted = balance.follow(self.refitted, fitted.lam, refitted=True)

        def losses(relax: Array) -> Array:
            coef, intercept = _mixture(refitted[:2], usable(fitted)[:2], relax)
            return jax.vmap(balance.mean_loss)(refitted._replace(coef=coef, intercept=intercept))

        failed = self.refitted.status != Status.CONVERGED
        return Repair(
            fitted,
            balance.finish(self.refitted, refitted, inputs, refitted=True),
            jnp.broadcast_to(relax, self.relax.shape),
            moving_like(self.losses, jax.vmap(losses)(relax).T, failed, inputs),
        )


def _mixture(refitted: Any, fitted: Any, relax: Array) -> Any:
    return jax.tree.map(lambda far, near: far + relax * (near - far), refitted, fitted)


def unshrink(
    plan: Plan, prepared: Prepared, stopping: Stopping, solved: Solved
) -> tuple[Point, Solved]:
    """Refit each support, in the order given. A refit is no better than the fit it stands on."""
    valid = solved.status != Status.BAD_INPUT
    coef = choose(valid, solved.solution.coef, 0.0)
    points, excess = refit_subspaces(prepared.problem, plan, stopping.unless(~jnp.any(valid)), coef)
    unbounded = jax.vmap(lambda point: prepared.problem.model.gauge(point).unbounded)(points)
    certificate = Certificate(points.loss, jnp.full_like(excess, jnp.nan), excess, unbounded)
    solution = Solution.at(points, certificate, solved.solution.n_steps)
    return points, Solved(solved.lams, solution, worse(solved.status, solution.status(stopping)))


def relax_rule(relax: Any) -> Rule:
    return Rule("relax", relax, lambda x: (x >= 0) & (x <= 1), "lie in [0, 1]")


def _repair_path(task: Task, request: Request, relax: Array) -> Repair:
    plan = plan_for(task, request.grid.size)

    def path(prepared: Prepared, own: tuple[Request, Array]) -> Repair:
        request, relax = own
        then = partial(Repair.of, plan, prepared, request.stopping, relax)
        return solve_request(plan, prepared, request, then)

    return run(task, plan, path, (request, relax))


def _follow_repair(task: Task, request: Request, relax: Array) -> Repair:
    found = _repair_path(*lax.stop_gradient((task, request, relax)))
    return found.following(task, follow_path(task, request.grid, found.fitted), relax)


@jax.jit
def repair_program(task: Task, request: Request, relax: Array) -> Repair:
    """A path and its refit."""
    return differentiable(_repair_path, _follow_repair)(task, request, relax)
