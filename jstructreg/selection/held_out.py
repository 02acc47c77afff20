"""The scores of a path on rows that it was not fitted to."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide
from jstructreg.estimators.refit import unshrink
from jstructreg.fitting.paths import Request, solve_request
from jstructreg.fitting.program import Prepared, Solved, flagged, plan_for, run
from jstructreg.fitting.task import Task
from jstructreg.losses import Loss
from jstructreg.selection.folds import Folds
from jstructreg.selection.metrics import Metric, class_threshold
from jstructreg.solvers.certificate import Status


class Scores(NamedTuple):
    """For each fold or row, and then each value of ``relax`` and each lam."""

    score: Array
    weight: Array
    """Each fold's share of the rows' weight."""
    status: Array

    @jax.jit
    def summary(self) -> tuple[Array, Array, Array]:
        """The weighted mean, its standard error and the worst status.

        A fold that has no score at any lam, such as an AUC of one class, is left out.
        """
        counted = (self.weight > 0) & ~jnp.all(jnp.isnan(self.score), axis=(1, 2))
        weight = jnp.where(counted, self.weight, 0)[:, None, None]
        score, weight = choose(counted, self.score, 0.0), weight / jnp.sum(weight)
        mean = jnp.sum(weight * score, axis=0)
        size = jnp.where(mean == 0, 1, jnp.abs(mean))  # so that its square stays in range
        spread = jnp.sum(weight * ((score - mean) / size) ** 2, axis=0) / (jnp.sum(counted) - 1)
        valid = jnp.all(self.status != Status.BAD_INPUT, axis=0)
        return (
            jnp.where(valid, mean, jnp.nan),
            size * jnp.sqrt(spread),
            flagged(jnp.max(self.status, axis=0), valid),
        )


class Truth(NamedTuple):
    """What predictions are scored against."""

    metric: Metric
    loss: Loss
    y: Array
    weight: Array
    known: Array
    """The part of the linear predictor that is added to a fit's: offsets, and the origin of y."""
    threshold: Array

    @classmethod
    def of(cls, metric: Metric, loss: Loss, y: Array, weight: Array, known: Array) -> "Truth":
        return cls(metric, loss, y, weight, known, class_threshold(y, weight))

    def score(self, rows: Array, weight: Array, eta: Array) -> Array:
        """Of predictions (relaxes, lams, rows[, q]) for these rows."""

        def one(eta: Array) -> Array:
            full = eta + self.known[rows]
            return self.metric(
                self.loss, self.threshold, self.y[rows], full, divide(weight, jnp.sum(weight))
            )

        return jax.vmap(jax.vmap(one))(eta)

    @jax.jit
    def by_row(self, eta: Array) -> Scores:
        """Each row is a fold of its own."""

        def one(row: Array, eta: Array) -> Array:
            return self.score(row[None], jnp.ones(1, eta.dtype), eta[:, :, None])

        score = jax.vmap(one, (0, 2))(jnp.arange(len(self.y)), eta)
        return Scores(score, self.weight, jnp.zeros((1, score.shape[-1]), "int32"))

    @jax.jit
    def together(self, eta: Array) -> Scores:
        """All the rows are one fold."""
        score = self.score(jnp.arange(len(self.y)), self.weight, eta)[None]
        return Scores(score, jnp.ones(1, eta.dtype), jnp.zeros((1, score.shape[-1]), "int32"))


def mixtures(eta: Array, refitted: Array, relax: Array) -> Array:
    return jax.vmap(lambda relax: refitted + relax * (eta - refitted))(relax)


@jax.jit
def fold_scores(
    task: Task, request: Request, folds: Folds, truth: Truth, relax: Array | None
) -> Scores:
    """A fold is the task with no weight on its own rows, so X is shared and centred afresh."""
    plan = plan_for(task, request.grid.size)

    def score(prepared: Prepared, own: tuple) -> tuple[Array, Array]:
        request, truth, relax, rows, weight = own
        design, units = prepared.problem.model.design, prepared.units

        def predict(solved: Solved) -> Array:
            eta = (
                design.at_rows(rows, solved.solution.coef)
                + units.centre(solved.solution)[..., None]
            )
            return jnp.moveaxis(eta, -1, 1)

        def then(solved: Solved) -> tuple[Array, Array]:
            if relax is None:
                return truth.score(rows, weight, predict(solved)[None]).T, solved.status
            refitted = unshrink(plan, prepared, request.stopping, solved)[1]
            eta = mixtures(predict(solved), predict(refitted), relax)
            return truth.score(rows, weight, eta).T, refitted.status

        return solve_request(plan, prepared, request, then)

    def one(fold: Array) -> Scores:
        rows, own = folds.rows(fold)
        weight = truth.weight[rows] * own
        training = task.rows._replace(sample_weight=truth.weight * (folds.labels != fold))
        scores, status = run(
            task._replace(rows=training), plan, score, (request, truth, relax, rows, weight)
        )
        return Scores(scores.T, jnp.sum(weight), status)

    return jax.vmap(one)(jnp.arange(folds.number))


@jax.jit
def left_out_predictions(task: Task, lams: Array) -> Array:
    """Ridge's prediction for each row from all the others, by the one SVD: (1, lams, rows[, q])."""

    def predict(prepared: Prepared, lams: Array) -> Array:
        model, spectrum = prepared.problem.model, prepared.problem.spectrum
        assert spectrum is not None
        share, intercept = model.design.share, task.settings.intercept
        residuals = lax.map(
            partial(spectrum.left_out_residuals, share, model.response, intercept), lams
        )
        eta = divide(model.response - residuals, jnp.sqrt(share)) + prepared.units.y_mean[..., None]
        return jnp.moveaxis(jnp.where(share > 0, eta, 0), -1, 1)[None]

    return run(task, plan_for(task, len(lams)), predict, lams)
