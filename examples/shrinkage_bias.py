"""The Lasso's shrinkage on the cosine basis. An argument names the picture's file."""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np

import jstructreg as jsr

jax.config.update("jax_enable_x64", True)

N, P, KEY = 100, 50, jax.random.key(0)
basis, z = jsr.simulate.Cosine(N, P), (np.arange(N) + 0.5) / N
X, coef = basis.at(z), np.pad(jsr.simulate.sparse_coef(15, 5, key=KEY), (0, P - 15))
scenario = jsr.simulate.Scenario(X=X, coef=coef, sigma=1.0)
lam = np.sqrt(np.log(P) / N)  # the universal level, for noise of 1 and columns of variance 1/2
estimators = {
    "Lasso": lambda X, y: jsr.fit(X, y, lam=lam),
    "Gauss-Lasso": lambda X, y: jsr.gauss_lasso(X, y, lam=lam),
    "adaptive Lasso": lambda X, y: jsr.adaptive_lasso(
        X, y, pilot=jsr.gauss_lasso(X, y, lam=lam), sigma=1.0
    ),
}


def amplitude(fit, scenario):
    """The share of the signal that the fit keeps."""
    return fit.coef @ scenario.coef / (scenario.coef @ scenario.coef)


study = jsr.simulate.risk_study(
    KEY, scenario, estimators, replicates=1000, metrics={"amplitude": amplitude}
)
print(study.summary("amplitude", "prediction_error", "n_selected"))

plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
figure, axes = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[2, 1], layout="constrained")
typical = np.argsort(study.metrics["Gauss-Lasso"]["prediction_error"])[500]
y, fine = scenario.draw(KEY, typical)[1], np.linspace(0, 1, 600)
axes[0].plot(z, y, ".", color="0.7", markersize=4, label="data")
rows, fits = basis.at(fine), {name: fit(X, y) for name, fit in estimators.items()}
jsr.plot.fitted_signal(fits, axes[0], X=rows, positions=fine, truth=rows @ coef)
axes[0].set(title="The draw with the median error of the Gauss-Lasso", xlabel="z", ylabel="y")
jsr.plot.study_comparison(study, axes[1], metric="amplitude").set_title("1,000 draws")
axes[1].axvline(1, color="black", linestyle="--", linewidth=1)
axes[1].set_xlabel("share of the signal that the fit keeps")
file = sys.argv[1] if len(sys.argv) > 1 else "shrinkage_bias.png"
figure.savefig(file, dpi=110)
print(f"Saved {file}")
