"""prox-tv."""

import numpy as np
from prox_tv import tv1_1d

from benchmarks.case import Case
from benchmarks.peers.timing import Fitter, timed


@timed
def path(case: Case, method: str) -> Fitter:
    def fit(y: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        return [tv1_1d(y, len(y) * lam, method) for lam in case.lams], np.zeros(len(case.lams))

    return fit
