"""Losses and structured penalties refuse what has no meaning, and say why."""

import numpy as np
import pytest
from oracle import TALL, labels, sample

import jstructreg as jsr

N, P = TALL
X, REAL = sample("squared")
MATRIX, SURVIVAL = sample("squared matrix")[1], sample("cox")[1]
LABELS, CLASSES = np.arange(N) % 2, np.arange(N) % 3

ENTRIES = {
    "fit": lambda *given, **options: jsr.fit(*given, lam=0.1, **options),
    "path": jsr.path,
    "lambda_max": jsr.lambda_max,
    "fit_constrained": lambda *given, **options: jsr.fit_constrained(*given, radius=1, **options),
}
every_entry = pytest.mark.parametrize("entry", ENTRIES.values(), ids=list(ENTRIES))


def changed(y, place, value):
    y = np.array(y, float)
    y[place] = value
    return y


@every_entry
@pytest.mark.parametrize(
    ("loss", "y", "weight", "message"),
    [
        (jsr.Logistic(), LABELS + 1, None, r"y\[1\] is 2.*recode"),
        (jsr.Hinge(), changed(LABELS, 4, 0.5), None, r"y\[4\] is 0.5.*recode"),
        (jsr.Logistic(), CLASSES - 1, None, "recode"),
        (jsr.Logistic(), np.array(["no", "yes"])[LABELS], None, "y"),
        (jsr.Logistic(), np.ones(N, bool), None, "one class"),
        (jsr.Hinge(), LABELS, LABELS, "one class"),
        (jsr.Logistic(), changed(LABELS, 4, np.nan), None, r"y\[4\] is nan"),
        (jsr.Multinomial(3), CLASSES + 1, None, r"y\[2\] is 3.*recode"),
        (jsr.Multinomial(4), CLASSES, None, "each of the 4 classes"),
        (jsr.Multinomial(3), np.eye(3)[CLASSES], None, "one class a row"),
        (jsr.Poisson(), changed(CLASSES, 5, -1), None, r"y\[5\] is -1.*at least 0"),
        (jsr.Poisson(), np.zeros(N), None, "a count above 0"),
        (jsr.Cox(), SURVIVAL[:, 0], None, r"\(60, 2\).*time, event"),
        (jsr.Cox(), SURVIVAL[:, ::-1], None, "the time, then 1 for an event"),
        (jsr.Cox(), changed(SURVIVAL, (3, 1), 2), None, r"y\[3, 1\] is 2"),
        (jsr.Cox(), changed(SURVIVAL, (3, 0), np.nan), None, r"y\[3, 0\] is nan"),
        (jsr.Cox(), SURVIVAL, 1 - SURVIVAL[:, 1], "an event"),
        (jsr.Quantile(1.0), REAL, None, "q.*between 0 and 1"),
        (jsr.Huber(0.0), REAL, None, "delta.*positive"),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_bad_responses(entry, loss, y, weight, message):
    with pytest.raises((ValueError, TypeError), match=message):
        entry(X, y, loss=loss, sample_weight=weight)


@every_entry
@pytest.mark.parametrize(
    ("penalty", "y", "options", "message"),
    [
        (jsr.NuclearNorm(), REAL, {}, "this coef is a vector"),
        (jsr.GroupLasso(), REAL, {}, "this coef is a vector"),
        (jsr.FusedLasso(), MATRIX, {}, "FusedLasso.*chain"),
        (jsr.Slope(), CLASSES, {"loss": jsr.Multinomial(3)}, "Slope.*ranks"),
        (jsr.Slope(np.arange(P)), REAL, {}, "weights.*not rise"),
        (jsr.GroupLasso(labels(P - 1)), REAL, {}, "one label a column"),
        (jsr.GroupLasso(labels(P)), REAL, {"bounds": (0, np.inf)}, "bounds"),
        (jsr.FusedLasso(), REAL, {"bounds": (-1, 1)}, "bounds"),
        (jsr.Slope(), REAL, {"solver": "exact"}, "exact"),
        (jsr.Lasso(), LABELS, {"loss": jsr.Logistic(), "solver": "exact"}, "exact"),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_penalties_that_do_not_apply(entry, penalty, y, options, message):
    if entry is jsr.lambda_max and "solver" in options:
        entry = jsr.path
    with pytest.raises(ValueError, match=message):
        entry(X, y, penalty, **options)


@pytest.mark.parametrize("penalty", [jsr.MCP(), jsr.SCAD()], ids=["mcp", "scad"])
def test_a_concave_penalty_has_no_ball(penalty):
    with pytest.raises((ValueError, TypeError), match="ball|convex"):
        jsr.fit_constrained(X, REAL, penalty, radius=1.0)


def test_bad_fields():
    with pytest.raises(ValueError, match="'efron' or 'breslow'"):
        jsr.Cox("exact")
    with pytest.raises(ValueError, match="n_classes"):
        jsr.Multinomial(1)
