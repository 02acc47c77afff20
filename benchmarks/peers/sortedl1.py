"""sortedl1."""

import numpy as np
from sortedl1 import Slope

from benchmarks.case import Case
from benchmarks.peers.timing import Fitter, timed


@timed
def path(case: Case, sweep: str = "cyclical") -> Fitter:
    p = case.X.shape[1]
    weights = case.penalty.weights(p)
    whole_path = {"tol_dev_change": 0.0, "tol_dev_ratio": 1.0, "max_clusters": p + 1}

    def fit(y: np.ndarray, **accuracy: float) -> tuple[np.ndarray, np.ndarray]:
        model = Slope(weights, hybrid_cd_type=sweep, **accuracy)
        result = model.path(case.X, y, alphas=case.lams, **whole_path)
        return np.reshape(result.coefs, (p, -1)).T, np.ravel(result.intercepts)

    return fit
