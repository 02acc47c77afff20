"""cvxpy, for least squares with the penalties that no peer has."""

import cvxpy as cp
import numpy as np

from benchmarks.case import Case
from benchmarks.peers.timing import Fitter, centred, timed, uncapped, with_intercept
from benchmarks.penalties import Fused, Nuclear, Penalty

# Each solver's names for its tolerances, and for its cap on iterations.
SETTINGS = {
    "CLARABEL": (("tol_gap_abs", "tol_gap_rel", "tol_feas"), "max_iter"),
    "OSQP": (("eps_abs", "eps_rel"), "max_iter"),
    "SCS": (("eps_abs", "eps_rel"), "max_iters"),
}


@timed
def path(case: Case, solver: str) -> Fitter:
    """Compiled once for the path, and warm-started. A tall X is reduced to its triangle."""
    n, p = case.X.shape
    basis, design = np.linalg.qr(centred(case.X)) if n > p else (np.eye(n), centred(case.X))
    tolerances, cap = SETTINGS[solver]

    def fit(y: np.ndarray, tol: float | None = None) -> np.ndarray:
        options = uncapped(dict.fromkeys(tolerances, tol) if tol else {}, **{cap: 10**6})
        coef, lam = cp.Variable((p, *y.shape[1:])), cp.Parameter(nonneg=True)
        loss = cp.sum_squares((basis.T @ y - design @ coef) / np.sqrt(n)) / 2
        problem = cp.Problem(cp.Minimize(loss + lam * _norm(case.penalty, coef)))
        coefs = []
        for lam.value in case.lams:
            problem.solve(solver, warm_start=True, **options)
            coefs.append(coef.value)
        return np.array(coefs)

    return with_intercept(case, fit)


def _norm(penalty: Penalty, coef: cp.Variable) -> cp.Expression:
    match penalty:
        case Fused(l1_ratio):
            return l1_ratio * cp.norm1(coef) + (1 - l1_ratio) * cp.tv(coef)
        case Nuclear():
            return cp.normNuc(coef)
    raise NotImplementedError(penalty)
