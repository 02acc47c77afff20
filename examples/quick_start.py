"""A Monte-Carlo study of the Lasso and its repairs. An argument names the picture's file."""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np

import jstructreg as jsr

jax.config.update("jax_enable_x64", True)

design = jsr.simulate.Autoregressive(100, 500, 0.5)
coef = np.zeros(500)
coef[[10, 80, 150, 220, 290, 360]] = 3.0, -2.5, 2.0, -1.5, 1.2, 0.8
scenario = jsr.simulate.Scenario(X=design, coef=coef, sigma=1.0)
lams = np.geomspace(4, 0.04, 60)
estimators = {
    "Lasso": lambda X, y: jsr.path(X, y, lams=lams),
    "Gauss-Lasso": lambda X, y: jsr.gauss_lasso(X, y, lam=lams),
    "5-fold CV Lasso": lambda X, y: jsr.cross_validate(X, y, lams=lams, folds=5),
}
print("Compiling, then fitting 200 replicates of 100 rows and 500 columns")
study = jsr.simulate.risk_study(jax.random.key(0), scenario, estimators, replicates=200)
for name in estimators:
    mean, se, _ = np.reshape(study.average(name, "prediction_error"), (3, -1))
    where = f", at lam = {lams[mean.argmin()]:.2f}" if len(mean) > 1 else ""
    print(f"{name:>16}: risk {mean.min():.3f} ± {se[mean.argmin()]:.3f}{where}")

plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
figure, axes = plt.subplots(1, 3, figsize=(13, 3.9), layout="constrained")
figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)
path = jsr.path(*scenario.draw(jax.random.key(0)), lams=lams)
jsr.plot.coefficient_path(path, axes[0], n_labels=6).set_title("One draw: 6 of 500 columns matter")
jsr.plot.risk_curve(study, axes[1]).set(title="200 draws: the risk at each lam", yscale="log")
jsr.plot.study_comparison(study, axes[2]).set(title="The error in each draw", xscale="log")
for axis in (axes[1].yaxis, axes[2].xaxis):
    axis.set_major_formatter("{x:g}")
axes[1].set_yticks([0.2, 0.5, 1, 2, 5, 10, 20])
file = sys.argv[1] if len(sys.argv) > 1 else "quick_start.png"
figure.savefig(file, dpi=120)
print(f"Saved {file}")
