"""celer."""

import numpy as np
from celer import celer_path

from benchmarks.case import Case
from benchmarks.peers.timing import Fitter, centred, timed, uncapped, with_intercept


@timed
def path(case: Case) -> Fitter:
    X = centred(case.X)

    def fit(y: np.ndarray, **accuracy: float) -> np.ndarray:
        options = uncapped(accuracy, max_iter=200)
        return celer_path(X, y, "lasso", alphas=case.lams, prune=True, **options)[1].T

    return with_intercept(case, fit)
