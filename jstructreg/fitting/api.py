"""``fit``, ``path`` and ``lambda_max``."""

from typing import Any

from jax import Array

from jstructreg.backend.rules import enforce, finite, non_negative
from jstructreg.fitting.grid import Grid
from jstructreg.fitting.paths import (
    MAX_STEPS,
    TOL,
    Request,
    path_program,
    stopping_rule,
)
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import make_task, shaped
from jstructreg.fitting.top import top_program
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import Lasso, Penalty


def fit(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    lam: Any,
    init: Any = None,
    loss: Loss = Squared(),
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    unpenalized: Any = None,
    bounds: Any = None,
    tol: Any = TOL,
    max_steps: Any = MAX_STEPS,
    solver: str = "auto",
) -> Fit:
    """Minimise ``mean(loss(y, X @ coef + intercept + offset)) + lam * penalty(coef)``.

    Args:
        X: (n, p): an array, a pandas or polars frame, or a SciPy or BCOO sparse matrix.
            ``None`` is the identity, with no intercept, which approximates the signal y.
        y: (n,), or (n, q) for several responses. It may be NaN where its weight is 0.
        penalty: Such as ``Lasso()``, ``Ridge()`` or ``ElasticNet(0.5)``.
        lam: The penalty's level; with the Lasso, scikit-learn's ``alpha``.
        init: A ``Fit`` or coefficients for FISTA to start from. Exact methods need none.
        loss: Such as ``Squared()``, ``Logistic()`` or ``Quantile(0.9)``.
        intercept: Whether to fit one. It is never penalised.
        sample_weight: (n,): the weights of the mean, which are normalised to sum to 1.
        offset: A known part of the linear predictor: (n,), or the shape of y.
        standardize: Penalise on the unit-variance scale. ``coef`` stays on X's scale.
        unpenalized: Columns that the penalty leaves out: a mask, indices or names.
        bounds: ``(lower, upper)`` on X's scale, around 0. Each is a number, (p,) or ``None``.
        tol: A fit converges when ``gap <= tol * objective``, and no coefficient at 0 violates
            optimality by more than ``tol * lam``.
        max_steps: The most steps for each lam.
        solver: ``"auto"``, ``"fista"``, or ``"exact"`` (the Lasso's homotopy, ridge's SVD).

    >>> X = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]]
    >>> print(fit(X, [4.0, -2.0, 1.0, 1.0], lam=0.5).table())
    feature  coef
         x0     2
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
    )  # fmt: skip
    lam = shaped("lam (jsr.path takes several)", lam, task.dtype, ())
    if init is not None:
        init = shaped(
            "init", init.coef if isinstance(init, Fit) else init, task.dtype, task.coef_shape
        )
    enforce([non_negative("lam", lam), finite("init", init)])
    request = Request(Grid.of_lam(task, lam), stopping_rule(task, tol, max_steps), init)
    estimates = path_program(task, request, single=True)
    report(estimates, task, context)
    return Fit.of(estimates, Model.of(task, context), is_path=False)


def path(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    lams: Any = None,
    n_lams: int = 100,
    lam_min_ratio: Any = None,
    loss: Loss = Squared(),
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    unpenalized: Any = None,
    bounds: Any = None,
    tol: Any = TOL,
    max_steps: Any = MAX_STEPS,
    solver: str = "auto",
) -> Fit:
    """``fit`` at each of many lams. Each field of the result has the lams on its leading axis.

    Args:
        lams: In any order, which the result keeps. The default grid is geometric and falls from
            ``lambda_max``; ridge's reaches 100 times past each end of X's spectrum.
        n_lams: The length of the default grid.
        lam_min_ratio: Its last lam over its first: by default 1e-2 when n < p, else 1e-4.

    The other arguments are those of ``fit``. Batch over anything else with ``jax.vmap``.

    >>> X = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]]
    >>> path(X, [4.0, -2.0, 2.0, 0.0], lams=[2.0, 1.0, 0.1]).df.tolist()
    [0, 1, 2]
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds, solver=solver,
    )  # fmt: skip
    request = Request(
        Grid.of(task, lams, n_lams, lam_min_ratio), stopping_rule(task, tol, max_steps)
    )
    estimates = path_program(task, request)
    report(estimates, task, context)
    return Fit.of(estimates, Model.of(task, context), is_path=True)


def lambda_max(
    X: Any,
    y: Any,
    penalty: Penalty = Lasso(),
    *,
    loss: Loss = Squared(),
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    unpenalized: Any = None,
    bounds: Any = None,
) -> Array:
    """The least lam at which every penalised coefficient is 0; ``inf`` if there is none.

    The arguments are those of ``fit``. For a loss with a kink it is an upper bound. Under a
    transformation, bad input gives NaN.

    >>> print(f"{lambda_max([[1.0], [-1.0]], [3.0, -1.0]):.1f}")
    2.0
    """
    task, context = make_task(
        X, y, penalty, loss=loss, intercept=intercept, sample_weight=sample_weight, offset=offset,
        standardize=standardize, unpenalized=unpenalized, bounds=bounds,
    )  # fmt: skip
    top = top_program(task)
    report(top, task, context)
    return top.lam
