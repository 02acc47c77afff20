"""adelie."""

from typing import Any

import adelie as ad
import numpy as np

from benchmarks.cases import Case
from benchmarks.peers.timing import Fitter, centred, centred_gram, timed, uncapped, with_intercept


@timed
def path(case: Case, gram: bool = False, cores: int = 1) -> Fitter:
    n = len(case.X)

    def solve(method: Any, *data: Any, accuracy: dict[str, float], **options: Any) -> Any:
        options |= uncapped(accuracy, max_iters=10**7)
        options |= {"early_exit": False, "progress_bar": False, "n_threads": cores}
        return method(*data, lmda_path=case.lams, **options)

    if gram:
        A = ad.matrix.dense(centred_gram(case.X).T / n, method="cov")
        return with_intercept(
            case, lambda y, **tol: solve(ad.gaussian_cov, A, y @ case.X / n, accuracy=tol).betas
        )
    if case.is_batch:
        X = ad.matrix.dense(centred(case.X))
        return with_intercept(
            case,
            lambda y, **tol: (
                solve(ad.grpnet, X, ad.glm.gaussian(y), accuracy=tol, intercept=False).betas
            ),
        )

    def fit(y: np.ndarray, **tol: float) -> tuple[Any, np.ndarray]:
        state = solve(ad.grpnet, case.X, ad.glm.gaussian(y), accuracy=tol)
        return state.betas, state.intercepts

    return fit
