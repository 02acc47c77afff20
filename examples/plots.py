"""One picture of each kind in ``jsr.plot``. An argument names the file."""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np

import jstructreg as jsr

jax.config.update("jax_enable_x64", True)

key, coef = jax.random.key(0), jsr.simulate.sparse_coef(200, 4, [2, -2, 1.5, 1])
X, y = jsr.simulate.Scenario(X=jsr.simulate.Independent(80, 200), coef=coef).draw(key)
cv = jsr.cross_validate(X, y)
stable = jsr.stability_selection(X, y, key=key, n_lams=30)

steps = jsr.simulate.piecewise_coef(200, [0, 2, -1, 1])
signal, lams = jsr.simulate.Scenario(X=None, coef=steps, sigma=0.6), np.geomspace(0.1, 1e-3, 30)
estimators = {
    "fused": lambda X, y: jsr.path(X, y, jsr.FusedLasso(), lams=lams),
    "mean of 9": lambda X, y: jsr.simulate.Estimate(jax.numpy.convolve(y, np.ones(9) / 9, "same")),
}
study, noisy = jsr.simulate.risk_study(key, signal, estimators), signal.draw(key)[1]

plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
figure, axes = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
top, foot = axes
jsr.plot.coefficient_path(cv.path, top[0], n_labels=4).set_title("coefficient_path")
jsr.plot.selection_curve(cv, top[1]).set_title("selection_curve")
jsr.plot.stability_path(stable, top[2], threshold=0.75).set_title("stability_path")
fit = estimators["fused"](None, noisy)[12]
jsr.plot.fitted_signal(fit, foot[0], y=noisy, truth=steps).set_title("fitted_signal")
jsr.plot.risk_curve(study, foot[1]).set_title("risk_curve")
jsr.plot.study_comparison(study, foot[2]).set_title("study_comparison")
file = sys.argv[1] if len(sys.argv) > 1 else "plots.png"
figure.savefig(file, dpi=100)
print(f"Saved {file}")
