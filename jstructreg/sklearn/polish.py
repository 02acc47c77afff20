"""Small classifiers go on past their tolerance, as far as rounding allows.

scikit-learn's checks require the scores from weighted and from repeated rows to agree to 1e-7. A
smaller ``tol`` would get there too, but would flag the sound fits that cannot reach it.
"""

from typing import Any

from jstructreg.backend.rules import enforce, non_negative
from jstructreg.fitting.grid import Grid
from jstructreg.fitting.paths import EVERY_FIT, Request, path_program, stopping_rule
from jstructreg.fitting.report import report
from jstructreg.fitting.result import Fit, Model
from jstructreg.fitting.task import make_task, shaped
from jstructreg.losses import Logistic, Loss, Multinomial
from jstructreg.penalties import Penalty

SMALL = 4096
"""Polishing about doubles a fit's steps, which goes unnoticed if X has no more entries."""


def is_worth_polishing(X: Any, loss: Loss) -> bool:
    return isinstance(loss, Logistic | Multinomial) and X.shape[0] * X.shape[1] <= SMALL


def polished_fit(
    X: Any, y: Any, penalty: Penalty, *, lam: Any, tol: Any, max_steps: Any, **options: Any
) -> Fit:
    """``jsr.fit``, polished as before a refit. ``tol`` still decides whether it has converged."""
    task, context = make_task(X, y, penalty, **options)
    enforce([non_negative("lam", lam := shaped("lam", lam, task.dtype, ()))])
    request = Request(Grid.of_lam(task, lam), stopping_rule(task, tol, max_steps, EVERY_FIT))
    estimates = path_program(task, request, single=True)
    report(estimates, task, context)
    return Fit.of(estimates, Model.of(task, context, polished=True), is_path=False)
