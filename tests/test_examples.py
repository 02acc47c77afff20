"""The examples that draw a picture, run as a user would, against what they set out to show."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    def example(name):
        script = Path(__file__).parent.parent / "examples" / f"{name}.py"
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(script)])
        with plt.rc_context():
            variables = runpy.run_path(str(script), run_name="__main__")
        plt.close("all")
        assert plt.imread(tmp_path / f"{name}.png").std() > 0
        return variables

    return example


def test_quick_start(run):
    study = run("quick_start")["study"]
    assert not any(study.failed.values())
    assert study.average("Gauss-Lasso").mean.min() < study.average("Lasso").mean.min()


def test_shrinkage_bias(run):
    found = run("shrinkage_bias")
    expected = {"Lasso": 1 - 2 * found["lam"], "Gauss-Lasso": 1}  # the columns are orthogonal
    for name, amplitude in expected.items():
        mean, se, _ = found["study"].average(name, "amplitude")
        assert abs(mean - amplitude) < 4 * se


def test_diabetes_path(run):
    found = run("diabetes_path")
    assert list(map(int, found["events"])) == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1, -7, 7]
    assert round(np.abs(found["coef"][-1]).sum()) == 3460


def test_ridge_bias_variance(run):
    found = run("ridge_bias_variance")
    assert np.all(np.abs(found["mean"] - found["formula"]) < 4 * found["se"])


def test_structural_risk(run):
    found = run("structural_risk")
    assert np.all(np.diff(found["few"].empirical_risk) < 1e-9)
    assert np.all(found["estimation"] >= 0) and np.all(found["true_many"] < found["many"].score)
    assert 0 < found["many"].index <= found["few"].index < 15


def test_plots(run):
    assert all(ax.has_data() for ax in run("plots")["axes"].flat)
