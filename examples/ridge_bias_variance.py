"""Ridge's bias and variance, formula against simulation. An argument names the picture's file."""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jstructreg as jsr

jax.config.update("jax_enable_x64", True)

LAMS, SIGMA, REPLICATES = np.geomspace(100, 1e-3, 101), 1.5, 4000
TESTED = LAMS[::10]


def simulated(X, coef):
    """The squared bias, variance and risk of simulated fits, each with its standard error."""
    scenario = jsr.simulate.Scenario(X=X, coef=coef, sigma=SIGMA)

    def error(key):
        path = jsr.path(*scenario.sample(key), jsr.Ridge(), lams=TESTED)
        return jnp.where(path.converged[:, None], path.coef - coef, jnp.nan)

    # Two independent errors have the squared bias as their mean product.
    first, second = jax.jit(jax.vmap(jax.vmap(error)))(
        jax.random.split(jax.random.key(0), (2, REPLICATES // 2))
    )
    products = first * second, (first - second) ** 2 / 2, (first**2 + second**2) / 2
    parts = np.asarray(jnp.stack(products).sum(axis=-1))
    return parts.mean(axis=1), parts.std(axis=1, ddof=1) / np.sqrt(parts.shape[1])


plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
figure, axes = plt.subplots(1, 2, figsize=(10, 3.9), sharey=True, layout="constrained")
rng = np.random.default_rng(0)
for ax, (n, p) in zip(axes, [(60, 40), (60, 90)], strict=True):
    X, coef = rng.normal(size=(n, p)), np.full(p, 2 / np.sqrt(p))
    exact = jsr.theory.ridge_bias_variance(X, coef, SIGMA, LAMS)
    formula = np.array([exact.squared_bias, exact.variance, exact.risk])[:, ::10]
    mean, se = simulated(X, coef)
    best = formula[2].argmin()
    print(f"n = {n}, p = {p}: formula, then {REPLICATES} simulated fits")
    for k in (best, -1):
        cells = zip(("bias²", "variance", "risk"), formula.T[k], mean.T[k], se.T[k], strict=True)
        row = "; ".join(f"{name} {f:.3f}, {m:.3f} ± {s:.3f}" for name, f, m, s in cells)
        print(f"  lam = {TESTED[k]:.3g}: {row}")
    print(f"  the largest difference is {np.max(np.abs(mean - formula) / se):.1f} standard errors")

    ax.plot(np.tile(TESTED, 3), mean.ravel(), "ko", markersize=3.5, label="simulated", zorder=3)
    jsr.plot.risk_curve(exact, ax, metric="estimation_error")
    ax.set(title=f"n = {n}, p = {p}", ylabel="squared error of the coefficients")
    ax.label_outer()
file = sys.argv[1] if len(sys.argv) > 1 else "ridge_bias_variance.png"
figure.savefig(file, dpi=110)
print(f"Saved {file}")
