"""Seeded random problems, and changes to a problem that must not change its answer."""

import numpy as np
import pytest
from helpers import METHODS, PENALTIES, WIDE, Problem, assert_close, regression, sampled

N, P = WIDE
each_method = pytest.mark.parametrize(
    ("penalty", "solver"), sampled(METHODS[:2] + METHODS[3:], fast=METHODS[:2])
)


def random_arguments(seed):
    """A wide problem in which weights of 0 and inf, and bounds at 0, are common."""
    rng = np.random.default_rng(seed)
    X, y = regression(WIDE, seed=seed, rho=rng.choice([0, 0.7, 0.98]), noise=rng.choice([0, 1, 5]))
    rows = {"X": X, "y": y, "sample_weight": rng.choice([0, 0.1, 1, 1, 5], N)}
    columns = {
        "weights": rng.choice([0, np.inf, 0.2, 1, 3], P, p=[0.04, 0.06, 0.2, 0.5, 0.2]),
        "bounds": rng.choice([0, 0.1, 1, np.inf, np.inf], (2, P)) * [[-1], [1]],
    }
    return rows | columns


@each_method
@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 150), marks=pytest.mark.slow)])
def test_random_problems_agree_with_cvxpy(penalty, solver, seeds):
    for seed in seeds:
        problem = Problem(penalty=PENALTIES[penalty], **random_arguments(seed))
        problem.check(problem.path(solver=solver))


@each_method
@pytest.mark.parametrize("seed", range(4))
def test_order_signs_and_origin_do_not_matter(penalty, solver, seed):
    given, rng = random_arguments(seed), np.random.default_rng(seed)
    rows, columns = rng.permutation(N), rng.permutation(P)
    changed = {
        "X": given["X"][rows][:, columns] + 10 * rng.normal(size=P),
        "y": 7 - given["y"][rows],
        "sample_weight": 3 * given["sample_weight"][rows],
        "weights": given["weights"][columns],
        "bounds": -given["bounds"][::-1, columns],
    }
    first, second = (
        Problem(penalty=PENALTIES[penalty], **arguments).path(solver=solver, tol=1e-12)
        for arguments in (given, changed)
    )
    assert_close(second.objective, first.objective, 1e-10)
    assert_close(second.coef, -first.coef[:, columns], 1e-4)
