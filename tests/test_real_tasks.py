"""Each public data set with its own task, under default settings and on its raw scales."""

import numpy as np
import pytest
from helpers import assert_close, may_fall_short, sampled
from oracle import Oracle, entries
from statsmodels.duration.hazard_regression import PHReg

import jstructreg as jsr


def grouped(data):
    return jsr.GroupLasso(data["groups"])


def survival(data):
    return np.column_stack([data["time"], data["status"]])


TASKS = {
    "bardet": (jsr.Squared(), grouped),
    "birthwt": (jsr.Squared(), lambda data: jsr.SparseGroupLasso(data["groups"])),
    "birthwt low": (jsr.Logistic(), grouped),
    "colon_grouped": (jsr.Logistic(), grouped),
    "leukemia": (jsr.Logistic(), lambda _: jsr.Lasso()),
    "prostate_singh": (jsr.Logistic(), lambda _: jsr.ElasticNet()),
    "saheart": (jsr.Logistic(), lambda _: jsr.Lasso()),
    "saheart machine": (jsr.Hinge(), lambda _: jsr.Ridge()),
    "spam": (jsr.Logistic(), lambda _: jsr.Lasso()),
    "srbct": (jsr.Multinomial(4), lambda _: jsr.GroupLasso()),
    "yeast": (jsr.Squared(), lambda _: jsr.GroupLasso()),
    "yeast rank": (jsr.Squared(), lambda _: jsr.NuclearNorm()),
    "gasoline": (jsr.Squared(), lambda _: jsr.FusedLasso(0.5)),
    "cgh_gbm": (jsr.Squared(), lambda _: jsr.FusedLasso(0.1)),
    "eyedata": (jsr.Squared(), lambda _: jsr.Slope()),
    "riboflavin": (jsr.Squared(), lambda _: jsr.MCP()),
    "prostate": (jsr.Huber(0.5), lambda _: jsr.SCAD()),
    "veteran": (jsr.Cox(), grouped),
    "quine": (jsr.Poisson(), grouped),
    "barro": (jsr.Quantile(0.25), lambda _: jsr.Lasso()),
}
RESPONSES = {
    "birthwt low": lambda data: data["low"],
    "srbct": lambda data: data["y"] - 1,
    "veteran": survival,
}
IN_FLOAT64_TOO = "bardet", "leukemia", "saheart machine", "gasoline", "barro"
TOO_LARGE_FOR_CVXPY = (
    "leukemia",
    "prostate_singh",
    "spam",
    "srbct",
    "yeast",
    "riboflavin",
    "eyedata",
)


@pytest.mark.parametrize(
    ("task", "dtype"),
    sampled(
        [(task, "float32") for task in TASKS] + [(task, "float64") for task in IN_FLOAT64_TOO],
        fast=[("leukemia", "float64")],
    ),
)
def test_default_path_converges(data_set, task, dtype):
    data, (loss, penalty) = data_set(task.split()[0]), TASKS[task]
    X = data["X"].astype(dtype) if "X" in data else None
    y = RESPONSES.get(task, lambda data: data["y"])(data).astype(dtype)
    # Past this, bardet's splines are too nearly dependent for float32; see the next test.
    short = {"lam_min_ratio": 5e-3} if (task, dtype) == ("bardet", "float32") else {}
    fits = jsr.path(X, y, penalty(data), loss=loss, **short)
    assert fits.converged.all() and np.isfinite(fits.coef).all()
    assert not fits.penalty.convex or np.all(np.diff(fits.objective) <= 1e-4 * fits.objective[0])
    if not task.startswith(TOO_LARGE_FOR_CVXPY):
        Oracle(X, y, penalty(data), loss=loss).check(fits[33::33])


@pytest.mark.slow
def test_where_float32_runs_out_on_bardet_the_fits_are_flagged_and_their_gaps_hold(data_set):
    data = data_set("bardet")
    X, y = data["X"].astype("float32"), data["y"].astype("float32")
    with may_fall_short():
        fits = jsr.path(X, y, grouped(data))
    Oracle(X, y, grouped(data)).check(fits[84::5], converged=False)


@pytest.mark.slow
def test_cox_on_the_veterans_agrees_with_statsmodels(data_set):
    data = data_set("veteran")
    (fit,) = entries(jsr.fit(data["X"], survival(data), loss=jsr.Cox(), lam=0, tol=1e-9))
    peer = PHReg(data["time"], data["X"], status=data["status"], ties="efron").fit()
    assert_close(fit.coef, peer.params, 1e-6)
    assert_close(fit.objective, -peer.llf / len(data["X"]))
