"""The scores of a path on rows that it was not fitted to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose, divide, dot
from jstructreg.backend.implicit import differentiable
from jstructreg.design.raw import Raw
from jstructreg.estimators.repair import repair_program, unshrink
from jstructreg.fitting.estimates import Estimates, Prepared, Solved
from jstructreg.fitting.paths import Request, path_program, solve_request
from jstructreg.fitting.program import plan_for, run
from jstructreg.fitting.task import Task
from jstructreg.losses import Loss
from jstructreg.selection.folds import Folds
from jstructreg.selection.metrics import Metric, class_threshold
from jstructreg.selection.resampling import flagged_if_barren, is_barren, on_rows, worst
from jstructreg.solvers.certificate import Status


class Scores(NamedTuple):
    """For each fold or row, and then each value of ``relax`` and each lam."""

    score: Array
    weight: Array
    """Each fold's share of the rows' weight."""
    status: Array
    barren: Array | bool = False
    """Whether the other rows held nothing to fit."""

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
        status = worst(self.status)
        return jnp.where(status == Status.BAD_INPUT, jnp.nan, mean), size * jnp.sqrt(spread), status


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

    def added_loss(self, training: Array, eta: Array) -> Array:
        """What a fold adds to the loss of the training rows, for each unit of its own weight.

        This is Verweij and van Houwelingen's score. The predictions are for all the rows.
        """
        kept, held_out = jnp.sum(training), jnp.sum(self.weight - training)
        whole, part = (self.loss.risk(self.y, share) for share in (self.weight, training / kept))

        def one(eta: Array) -> Array:
            return (whole.mean(eta + self.known) - kept * part.mean(eta + self.known)) / held_out

        return jax.vmap(jax.vmap(one))(eta)

    @jax.jit
    def by_row(self, eta: Array) -> Scores:
        """Each row is a fold of its own."""

        def one(row: Array, eta: Array) -> Array:
            return self.score(row[None], jnp.ones(1, eta.dtype), eta[:, :, None])

        score = jax.vmap(one, (0, 2))(jnp.arange(len(self.y)), eta)
        return Scores(
            score, self.weight, jnp.zeros(score.shape, "int32"), jnp.zeros(len(score), bool)
        )

    @jax.jit
    def together(self, eta: Array) -> Scores:
        """All the rows are one fold."""
        score = self.score(jnp.arange(len(self.y)), self.weight, eta)[None]
        return Scores(score, jnp.ones(1, eta.dtype), jnp.zeros(score.shape, "int32"))


def mixtures(eta: Array, refitted: Array, relax: Array) -> Array:
    return choose(relax == 1, eta[None], jax.vmap(lambda r: refitted + r * (eta - refitted))(relax))


def mixture_statuses(status: Array, refitted: Array, relax: Array) -> Array:
    """(relaxes, lams). A refit that failed does not harm the fit itself."""
    return jnp.where(relax[:, None] == 1, status, refitted)


@partial(jax.jit, static_argnames="by_svd")
def fold_scores(
    task: Task, request: Request, folds: Folds, truth: Truth, relax: Array | None, by_svd: bool
) -> Scores:
    """``by_svd`` is for ridge with a fold for each row."""
    program = _left_out_scores if by_svd else partial(_each_fold, _score_in_solver)
    stand_in = partial(_each_fold, _score_of_estimates)
    return differentiable(program, stand_in)(task, request, folds, truth, relax)


class _Judge(NamedTuple):
    """Scores the predictions for some rows. A joint score takes all, and the training weights."""

    truth: Truth
    rows: Array
    weight: Array
    relax: Array | None

    def __call__(self, fitted: tuple, refitted: tuple | None) -> tuple[Array, Array]:
        """From predictions and statuses to scores and statuses, both (lams, relaxes)."""
        truth, rows, weight, relax = self
        eta, status = fitted[0][None], fitted[1][None]
        if refitted is not None and relax is not None:
            eta = mixtures(fitted[0], refitted[0], relax)
            status = mixture_statuses(fitted[1], refitted[1], relax)
        joint = truth.metric.is_joint(truth.loss)
        return (
            truth.added_loss(weight, eta) if joint else truth.score(rows, weight, eta)
        ).T, status.T


def _each_fold(
    score: Callable, task: Task, request: Request, folds: Folds, truth: Truth, relax: Array | None
) -> Scores:
    def one(fold: Array) -> Scores:
        rows, own = folds.rows(fold)
        weight, training = truth.weight[rows] * own, truth.weight * (folds.labels != fold)
        joint = truth.metric.is_joint(truth.loss)
        judge = _Judge(truth, rows, weight, relax)
        if joint:
            judge = judge._replace(rows=jnp.arange(len(training)), weight=training)
        part = on_rows(task, training)
        scores, status = score(part, request, judge)
        barren = is_barren(part)
        scores = jnp.where(barren, jnp.nan, scores.T)
        return Scores(scores, jnp.sum(weight), flagged_if_barren(status.T, barren), barren)

    return jax.vmap(one)(jnp.arange(folds.number))


def _score_in_solver(task: Task, request: Request, judge: _Judge) -> tuple[Array, Array]:
    """Each fold's path is scored and forgotten before the next is solved."""
    plan = plan_for(task, request.grid.size)

    def score(prepared: Prepared, own: tuple[Request, _Judge]) -> tuple[Array, Array]:
        request, judge = own

        def predict(solved: Solved) -> tuple[Array, Array]:
            identified = judge.truth.metric.is_users
            return _predictions(prepared, judge.rows, identified, solved), solved.status

        def then(solved: Solved) -> tuple[Array, Array]:
            if judge.relax is None:
                return judge(predict(solved), None)
            refitted = unshrink(plan, prepared, request.stopping, solved)[1]
            return judge(predict(solved), predict(refitted))

        return solve_request(plan, prepared, request, then)

    return run(task, plan, score, (request, judge))


def _score_of_estimates(task: Task, request: Request, judge: _Judge) -> tuple[Array, Array]:
    """The same from the paths themselves, which have derivatives."""
    X = Raw(None if task.settings.identity else task.rows.X)

    def predict(path: Estimates) -> tuple[Array, Array]:
        eta = jax.vmap(lambda fit: X.times(fit.coef)[judge.rows] + fit.intercept)(path)
        return eta, path.status

    if judge.relax is None:
        return judge(predict(path_program(task, request)), None)
    return judge(*map(predict, repair_program(task, request, judge.relax)[:2]))


def _left_out_scores(task: Task, request: Request, _: Folds, truth: Truth, __: None) -> Scores:
    return truth.by_row(_left_out_predictions(task, request.grid.lams))


def _predictions(prepared: Prepared, rows: Array, identified: bool, solved: Solved) -> Array:
    """(lams, rows[, q]). If ``identified``, even a shift that the loss ignores is as in a Fit."""
    units, coef = prepared.units, solved.solution.coef
    level = units.centre(solved.solution)
    if identified:
        intercept = level - dot(coef / units.scale, units.X_mean)
        level += units.loss.identified(intercept) - intercept
    return jnp.moveaxis(prepared.problem.model.design.at_rows(rows, coef) + level[..., None], -1, 1)


def _left_out_predictions(task: Task, lams: Array) -> Array:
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
