"""adelie."""

from typing import Any

import adelie as ad
import numpy as np

from benchmarks.case import Case
from benchmarks.losses import Cox, Logistic, Loss, Poisson, Squared
from benchmarks.peers.timing import Fitter, centred, centred_gram, timed, uncapped, with_intercept
from benchmarks.penalties import Groups


@timed
def path(case: Case, gram: bool = False, cores: int = 1) -> Fitter:
    n, p = case.X.shape
    groups = np.arange(0, p, case.penalty.size) if isinstance(case.penalty, Groups) else None

    def solve(method: Any, *data: Any, accuracy: dict[str, float], **options: Any) -> Any:
        options |= uncapped(accuracy, max_iters=10**7)
        if accuracy and case.loss != Squared():
            options["irls_tol"] = accuracy["tol"]
        options |= {"early_exit": False, "progress_bar": False, "n_threads": cores}
        return method(*data, groups=groups, lmda_path=case.lams, **options)

    if gram:
        A = ad.matrix.dense(centred_gram(case.X).T / n, method="cov")
        return with_intercept(
            case, lambda y, **tol: solve(ad.gaussian_cov, A, y @ case.X / n, accuracy=tol).betas
        )
    if case.is_batch and case.loss == Squared():
        X = ad.matrix.dense(centred(case.X))
        return with_intercept(
            case,
            lambda y, **tol: (
                solve(ad.grpnet, X, ad.glm.gaussian(y), accuracy=tol, intercept=False).betas
            ),
        )

    def fit(y: np.ndarray, **tol: float) -> tuple[Any, np.ndarray]:
        family = _family(case.loss, y)
        state = solve(ad.grpnet, case.X, family, accuracy=tol, intercept=case.intercept)
        return state.betas, state.intercepts

    return fit


def _family(loss: Loss, y: np.ndarray) -> Any:
    match loss:
        case Logistic():
            return ad.glm.binomial(y)
        case Poisson():
            return ad.glm.poisson(y)
        case Cox():
            time, event = y.T.copy()
            return ad.glm.cox(np.zeros(len(y)), time, event, tie_method="breslow")
        case _:
            return ad.glm.gaussian(y)
