"""What each picture draws, read back from its axes."""

import dataclasses
import io

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import assert_close, regression, stack
from matplotlib.figure import Figure
from matplotlib.text import Text

import jstructreg as jsr
from jstructreg import plot

X, Y = regression()
LAMS = np.array([0.1, 0.0, 1.0, 0.01, 0.3])
ORDER = np.argsort(-LAMS)
NAMES = ["_first", r"$\nonsense$", "a$b$c", r"\$", *"efghijkl"]
STATUS = np.array([0, 0, 0, jsr.Status.MAX_STEPS, 0])


@pytest.fixture(scope="module")
def path():
    return jax.device_get(jsr.path(X, Y, lams=LAMS))


@pytest.fixture
def ax():
    return Figure(figsize=(4, 3), dpi=50).subplots()


@pytest.fixture
def study():
    errors = np.random.default_rng(0).exponential(size=(50, 5)) + [2, 9, 7, 5, 4]
    status = np.zeros((50, 5), int)
    status[7, 3], errors[7, 3] = jsr.Status.MAX_STEPS, np.nan
    metrics = {
        NAMES[0]: {"prediction_error": errors, "lam": np.tile(LAMS, (50, 1))},
        NAMES[1]: {"prediction_error": errors[:, 0] + 1, "lam": np.ones(50)},
    }
    statuses = {NAMES[0]: status, NAMES[1]: status[:, 0]}
    return jsr.simulate.Study(metrics, statuses, np.arange(50), np.zeros(2), np.zeros(1))


def texts(ax):
    """Drawing raises if a name is taken for TeX."""
    ax.figure.savefig(io.BytesIO(), format="raw")
    return {text.get_text() for text in ax.findobj(Text)}


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label().startswith(label))
    return np.array(found.get_data(), float)


def test_a_path_is_sorted_named_and_reaches_zero(path, ax):
    flagged = dataclasses.replace(path, status=STATUS)
    assert plot.coefficient_path(flagged, ax=ax, feature_names=NAMES, n_labels=12) is ax
    assert set(NAMES) <= texts(ax)
    for label, drawn in zip(
        ax.texts, sorted(ax.lines[2:], key=lambda x: x.get_ydata()[-1]), strict=True
    ):
        assert_close(
            drawn.get_data(), [LAMS[ORDER], path.coef[ORDER, NAMES.index(label.get_text())]]
        )
    assert np.all(np.diff([label.xyann[1] for label in ax.texts]) > 0.049)
    assert ax.get_xlim()[0] > 1 and ax.get_xlim()[1] < 0 and ax.get_xscale() == "symlog"
    assert line(ax, "not converged")[0].tolist() == [0.01]


def test_a_wide_path_has_few_artists_that_cover_every_line(path, ax):
    coef = np.random.default_rng(0).normal(size=(5, 50_000))
    plot.coefficient_path(dataclasses.replace(path, coef=coef), ax, n_labels=0)
    assert len(ax.collections[1].get_segments()) == 1000 and not ax.texts
    assert ax.get_ylim()[0] < coef.min() and ax.get_ylim()[1] > coef.max()


@pytest.mark.parametrize(("response", "factor"), [(None, 5), (1, 4)])
def test_a_path_of_several_responses(path, ax, response, factor):
    coef = np.abs(path.coef)
    both = dataclasses.replace(path, coef=coef[..., None] * [3, 4])
    plot.coefficient_path(both, ax, response=response, n_labels=1)
    assert_close(ax.lines[-1].get_ydata(), factor * coef[ORDER, coef.max(axis=0).argmax()])


def test_a_path_with_nothing_in_it_on_a_new_figure(path):
    for value in (0.0, np.nan):
        ax = plot.coefficient_path(dataclasses.replace(path, coef=np.full((5, 12), value)))
        assert "coefficient" in texts(ax) and not ax.texts
        plt.close(ax.figure)


@pytest.mark.slow
def test_an_exact_path_is_exact_between_its_knots(ax):
    exact = jsr.exact_path(X, Y)
    lams, values = plot.coefficient_path(exact, ax, n_labels=1).lines[-1].get_data()
    assert len(lams) > 100
    assert_close(values, exact.at(lams).coef[:, np.abs(exact.coef).max(axis=0).argmax()])
    norms = plot.coefficient_path(exact, ax, against="norm").lines[-1].get_xdata()
    assert_close(norms, np.abs(exact.coef).sum(axis=1))


def test_a_selection_curve(path, ax):
    score = np.array([1.0, np.inf, 3.0, 0.5, 1.1])
    grid, flagged = np.stack([score + 1, score]), dataclasses.replace(path, status=STATUS)
    chosen = jsr.Selection(flagged, score, 0, path[0], False, np.full(5, 0.2), path[4], 0.5, grid)
    plot.selection_curve(chosen, ax, relax=[0, 0.5])
    shown = np.where(score < np.inf, score, np.nan)[ORDER]
    np.testing.assert_array_equal(line(ax, "relax = 0.5"), [LAMS[ORDER], shown])
    assert_close(np.ptp(ax.collections[0].get_paths()[0].vertices[:, 1]), 2.5 + 0.4)
    marks = [line(ax, label)[0, 0] for label in ("best", "one SE", "not converged")]
    assert marks == [0.1, 0.3, 0.01] and "relax = 0" in texts(ax)


def test_risk_curves_share_their_axes(study, ax):
    exact = jsr.theory.ridge_bias_variance(X, np.ones(12), 1.0, LAMS + 1)
    plot.risk_curve(exact, plot.risk_curve(study, ax))
    mean = np.nanmean(study.metrics[NAMES[0]]["prediction_error"], axis=0)
    assert_close(line(ax, NAMES[0]), [LAMS[ORDER], mean[ORDER]])
    assert_close(line(ax, NAMES[1])[1], [mean[0] + 1] * 2)
    assert_close(line(ax, "variance")[1], np.asarray(exact.prediction_variance)[ORDER])
    assert {"_first (1 of 250 fits failed)", NAMES[1], "squared bias"} <= texts(ax)
    assert_close(line(ax, "not converged")[0], [0.01])
    assert ax.get_xlim()[1] < 0


def test_a_comparison_pairs_the_replicates_at_a_paths_best_lam(study, ax):
    plot.study_comparison(study, ax, baseline=NAMES[1])
    assert_close(ax.collections[0].get_offsets()[:, 0], -np.ones(50))
    assert "_first\n(1 of 250 fits failed)\nat its best lam" in texts(ax)
    assert NAMES[1] in texts(plot.study_comparison(study, ax))


def test_a_stability_path_names_the_selected(ax):
    frequency = np.outer(1 / (1 + LAMS), np.linspace(1, 0, 12))
    stable = jsr.Stability(LAMS, frequency, frequency.max(axis=0) > 0.75, 1, STATUS, tuple(NAMES))
    assert texts(plot.stability_path(stable, ax, threshold=0.75)) & set(NAMES) == set(NAMES[:3])
    assert_close(ax.lines[-1].get_ydata(), frequency[ORDER, 2])


def test_fitted_signals_follow_their_positions(path, ax):
    fits = dataclasses.replace(path, status=STATUS)
    plot.fitted_signal({NAMES[0]: fits[0], NAMES[1]: fits[3]}, ax, X=X, y=Y, positions=X[:, 0])
    rows = X[X[:, 0].argsort()]
    assert_close(line(ax, NAMES[0]), [rows[:, 0], rows @ path.coef[0] + path.intercept[0]])
    assert {NAMES[0], f"{NAMES[1]} (MAX_STEPS)", "data"} <= texts(ax)


def test_a_legend_keeps_a_name_that_is_like_matplotlibs_own(path, ax):
    ax.plot([0, 1])
    plot.fitted_signal({"_children": path[1]}, ax, X=X)
    assert [text.get_text() for text in ax.get_legend().texts] == ["_children"]


def test_refusals(path, study):
    batch = stack([path, path])
    calls = {
        r"batch of shape \(2,\)": lambda: plot.coefficient_path(batch),
        "single fit": lambda: plot.coefficient_path(path[0]),
        "12 names": lambda: plot.coefficient_path(path, feature_names=NAMES[:3]),
        "response must be below": lambda: plot.coefficient_path(path, response=1),
        "one matplotlib Axes": lambda: plot.coefficient_path(path, Figure().subplots(2)),
        "result of jsr.cross_validate": lambda: plot.selection_curve(path),
        "no metric 'risk'": lambda: plot.study_comparison(study, metric="risk"),
        "returns a path": lambda: plot.risk_curve(study, estimators=NAMES[1]),
        "holds a path": lambda: plot.fitted_signal(path, X=X),
        "give X": lambda: plot.fitted_signal(path[0]),
    }
    for message, call in calls.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not plt.get_fignums()
