"""Structural risk minimisation over polynomial degree. An argument names the picture's file.

The class of degree d holds the Chebyshev series whose coefficients have an l1 norm of at most
1 + d / 2. That also bounds the predictions, and so the squared loss and its slope.
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
from numpy.polynomial.chebyshev import chebvander

import jstructreg as jsr

jax.config.update("jax_enable_x64", True)

FEW, MANY, NOISE = 30, 200_000, 0.5
DEGREES = np.arange(16)
RADII = 1 + DEGREES / 2
RESIDUALS = 1 + NOISE + RADII
CLASSES = {"radius": RADII, "n_columns": DEGREES + 1, "n_draws": 50}
CLASSES |= {"lipschitz": RESIDUALS, "loss_range": RESIDUALS**2 / 2}
rng = np.random.default_rng(0)


def signal(z):
    return np.sin(4 * z + 0.5)


def sample(n):
    z = rng.uniform(-1, 1, n)
    return chebvander(z, DEGREES[-1]), signal(z) + rng.uniform(-NOISE, NOISE, n)


grid = (2 * np.arange(MANY) + 1) / MANY - 1
population, least_risk = (chebvander(grid, DEGREES[-1]), signal(grid)), NOISE**2 / 6


def regret(fits):
    return np.mean((fits.predict(population[0]) - population[1]) ** 2, axis=-1) / 2


approximation = regret(jsr.theory.minimise_structural_risk(*population, **CLASSES).fits)
data = sample(FEW)
few = jsr.theory.minimise_structural_risk(*data, validation=sample(FEW), **CLASSES)
many = jsr.theory.minimise_structural_risk(*sample(MANY), **CLASSES)
true_few, true_many = least_risk + regret(few.fits), least_risk + regret(many.fits)
estimation = true_few - least_risk - approximation

print(f"{'':20}{f' n = {FEW} ':-^48}  {f' n = {MANY:,} ':-^34}")
titles = "estimation", "empirical", "held-out", "true", "empirical", "true", "bound"
print("degree approximation", *(f"{title:>11}" for title in titles))
columns = approximation, estimation, few.empirical_risk, few.score, true_few
for degree, row in enumerate(np.transpose([*columns, many.empirical_risk, true_many, many.score])):
    print(f"{degree:6}  ", *(f"{value:11.4f}" for value in row))
print(f"n = {FEW}: held-out risk chooses degree {few.index}")
print(f"  empirical risk plus the bound is at least {np.min(few.empirical_risk + few.bound):.1f}")
print(f"n = {MANY:,}: the bound chooses degree {many.index}")

plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
figure, axes = plt.subplots(2, 2, figsize=(10.5, 7.2), layout="constrained")
(fits, risks), (errors, bound) = axes
fits.plot(data[0][:, 1], data[1], ".", color="0.5", label="data")
shown = {f"degree {d}": few.fits[d] for d in (1, int(few.index), int(DEGREES[-1]))}
X, truth = (values[::400] for values in population)
jsr.plot.fitted_signal(shown, fits, X=X, positions=grid[::400], truth=truth)
fits.set(title=f"Three of the fits, n = {FEW}", xlabel="z", ylabel="y", ylim=(-1.5, 2))
fits.legend(ncols=3, frameon=False, fontsize="small")


def draw(ax, title, curves, choice=None):
    for (name, values), style in zip(curves.items(), ["o-", "x--", "s-"], strict=True):
        ax.plot(DEGREES, values, style, markersize=4, label=name)
    if choice is not None:
        ax.axvline(choice.index, color="0.3", linestyle=":", label="the choice")
    ax.set(title=title, xlabel="degree", ylabel="mean loss", xticks=DEGREES[::3])
    ax.set_ylim(bottom=-0.01)
    ax.legend(frameon=False, fontsize="small")


curves = {"true risk": true_few, "empirical risk": few.empirical_risk, "held-out risk": few.score}
draw(risks, f"Held-out risk chooses, n = {FEW}", curves, few)
curves = {"regret": true_few - least_risk, "approximation error": approximation}
draw(errors, f"The two parts of the regret, n = {FEW}", curves | {"estimation error": estimation})
curves = {"true risk": true_many, "empirical risk": many.empirical_risk}
draw(bound, f"The bound chooses, n = {MANY:,}", curves | {"bound, at 95%": many.score}, many)
file = sys.argv[1] if len(sys.argv) > 1 else "structural_risk.png"
figure.savefig(file, dpi=100)
print(f"Saved {file}")
