"""skglm."""

import numpy as np
from skglm import Lasso

from benchmarks.cases import Case
from benchmarks.peers.timing import Fitter, centred, timed, uncapped, with_intercept


@timed
def path(case: Case) -> Fitter:
    X = centred(case.X)

    def fit(y: np.ndarray, **accuracy: float) -> np.ndarray:
        model = Lasso(fit_intercept=False, **uncapped(accuracy, max_iter=200))
        return model.path(X, y, case.lams)[1].T

    return with_intercept(case, fit)
