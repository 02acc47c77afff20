"""Structural risk minimisation: fit each of some nested classes, and choose among them."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.rules import Rule, enforce, finite, non_negative
from jstructreg.estimators.constrained import checked_radii, fit_constrained
from jstructreg.fitting.convert import one_or_several
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit
from jstructreg.fitting.task import Task, make_task, shaped
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty
from jstructreg.selection.folds import checked_key
from jstructreg.selection.result import eligible_scores
from jstructreg.simulate.checks import densified, matrix
from jstructreg.theory.bounds import delta_rule, deviation_bound
from jstructreg.theory.complexity import rademacher


class StructuralRisk(NamedTuple):
    """The empirical minimiser of each class, and the choice among them.

    Attributes:
        fits: One a class, in the order given.
        empirical_risk: The mean loss of each on the rows that it was fitted to.
        bound: What its true risk may exceed that by; ``None`` without ``lipschitz``.
        score: The held-out risk if there is a validation set, else ``empirical_risk + bound``.
        index: The first place of the least score among the fits that converged.
        best: ``fits[index]``.
    """

    fits: Fit
    empirical_risk: Array
    bound: Array | None
    score: Array
    index: Array  # type: ignore[assignment]
    best: Fit


class _Classes(NamedTuple):
    X: Array
    penalty: Penalty
    radii: Any
    masks: Any
    """(classes, p), the columns of each; ``None`` if all have every column."""

    def each(self, function: Callable[..., Any]) -> Any:
        """``function(X, radius)``, which takes a grid of radii too, for each class."""
        if self.masks is None:
            return function(self.X, self.radii)
        return lax.map(lambda own: function(self.X * own[0], own[1]), (self.masks, self.radii))


@partial(jax.jit, static_argnames="n_draws")
def _complexities(classes: _Classes, key: Array, n_draws: int) -> Array:
    return classes.each(
        lambda X, radius: rademacher(key, X, classes.penalty, radius=radius, n_draws=n_draws).value
    )


@jax.jit
def _minimisers(classes: _Classes, loss: Loss, y: Array) -> tuple[Fit, Array]:
    """The fits, and their empirical risks."""
    fit = partial(fit_constrained, loss=loss, intercept=False)
    fits = classes.each(lambda X, radius: fit(X, y, classes.penalty, radius=radius))
    return fits, _mean_losses(loss, y, fits.predict(classes.X))


def minimise_structural_risk(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    radius: Any = np.inf,
    n_columns: Any = None,
    loss: Loss = Squared(),
    validation: Any = None,
    lipschitz: Any = None,
    loss_range: Any = None,
    delta: Any = 0.05,
    key: Any = None,
    n_draws: int = 1000,
) -> StructuralRisk:
    """Choose among classes of linear predictors, by held-out risk or by a bound on the risk.

    Class k holds the ``X @ coef`` that use only the first ``n_columns[k]`` columns and have
    ``penalty(coef) <= radius[k]``. Either may be one number for all. There is no intercept, which
    no ball would hold: give X a column of ones.

    Args:
        validation: ``(X, y)``, to choose by the mean loss on these rows.
        lipschitz: The loss's constant in its prediction, for each class or for all. With
            ``loss_range``, the length of an interval that holds every loss, it gives the bound
            ``deviation_bound(lipschitz * rademacher, delta=delta / classes)``. With probability
            ``1 - delta``, no true risk in any class exceeds its empirical risk by more.
        key: Of ``rademacher``. The default is fixed.
        n_draws: Of ``rademacher``.
    """
    matrix("X", X := densified("X", X))
    task, context = make_task(X, y, penalty, loss=loss, intercept=False)
    if not loss.additive or len(task.coef_shape) > 1:
        raise ValueError("the risks here are means over rows of a loss of one prediction each")
    radii, masks = _classes(task, radius, n_columns)
    penalty, loss, y = task.columns.penalty, task.response.loss, task.response.y
    classes = _Classes(task.rows.X, penalty, radii, masks)

    bound = None
    if lipschitz is not None or loss_range is not None or validation is None:
        lipschitz, loss_range, delta = _constants(radii, lipschitz, loss_range, delta)
        key = jax.random.key(0) if key is None else key
        complexity = _complexities(classes, checked_key(key), n_draws)
        if validation is None and not is_traced(complexity) and np.isinf(complexity).all():
            raise ValueError(
                "every class is unbounded, so the bound cannot choose: give a finite radius and "
                "penalise every direction, or give validation"
            )
        # One side of the deviation needs neither the factor 2 of contraction_bound, nor centring.
        bound = deviation_bound(
            lipschitz * complexity, delta=delta / len(radii), n=len(y), loss_range=loss_range
        ).astype(task.dtype)

    fits, empirical = _minimisers(classes, loss, y)
    report(fits, task, context)
    model = dataclasses.replace(fits._model, feature_names=context.names)
    fits = dataclasses.replace(fits, _model=model)
    score = empirical + bound if validation is None else _held_out(fits, loss, validation)
    index = jnp.argmin(eligible_scores(score, fits.status))
    return StructuralRisk(fits, empirical, bound, score, index, fits[index])


def _classes(task: Task, radius: Any, n_columns: Any) -> tuple[Any, Any]:
    """A radius for each class, and a mask of its columns."""
    radii, p = checked_radii(radius, task.dtype), task.shape[1]
    if n_columns is None:
        if radii.ndim == 0:
            raise ValueError("give the classes: a list for radius, for n_columns, or for both")
        return radii, None
    counts = one_or_several("n_columns", n_columns)
    demand = f"be whole numbers from 0 to X's {p} columns"
    enforce([Rule("n_columns", counts, lambda x: (x >= 0) & (x <= p) & (x % 1 == 0), demand)])
    if counts.ndim and radii.ndim and len(counts) != len(radii):
        raise ValueError(f"n_columns gives {len(counts)} classes, but radius gives {len(radii)}")
    penalty = task.columns.penalty
    if not penalty.on(p, None, task.dtype).restricts:
        raise ValueError(f"{type(penalty).__name__} cannot leave columns out; vary only the radius")
    radii, counts = jnp.broadcast_arrays(jnp.atleast_1d(radii), counts)
    return radii, np.arange(p) < counts[:, None]


def _constants(radii: Any, lipschitz: Any, loss_range: Any, delta: Any) -> tuple[Any, Any, Any]:
    if lipschitz is None or loss_range is None:
        raise ValueError(
            "give validation=(X, y), or both lipschitz and loss_range for the bound: "
            "empirical risk alone would always choose the largest class"
        )
    lipschitz = shaped("lipschitz", lipschitz, radii.dtype, radii.shape, ())
    loss_range = shaped("loss_range", loss_range, radii.dtype, radii.shape, ())
    delta = shaped("delta", delta, radii.dtype, ())
    enforce([non_negative("lipschitz", lipschitz), delta_rule(delta)])
    return lipschitz, loss_range, delta


def _held_out(fits: Fit, loss: Loss, validation: Any) -> Array:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a pair (X, y)")
    try:
        eta = fits.predict(validation[0])
        y = shaped("y", validation[1], eta.dtype, eta.shape[1:])
        filled = Rule("y", y, lambda y: y.size > 0, "have rows")
        enforce([filled, finite("y", y), *loss.data_rules(y, np.ones(len(y), bool))])
    except (TypeError, ValueError) as error:
        raise type(error)(f"in validation: {error}") from None
    return _mean_losses(loss, y, eta)


@jax.jit
def _mean_losses(loss: Loss, y: Array, eta: Array) -> Array:
    return jax.vmap(lambda eta: jnp.mean(loss.value(y, eta)))(eta)
