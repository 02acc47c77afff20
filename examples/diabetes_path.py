"""The Lasso's path on the diabetes data (Efron et al.). An argument names the picture's file."""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import jstructreg as jsr

jax.config.update("jax_enable_x64", True)

data = load_diabetes()  # its columns are centred, and of unit norm
path = jsr.exact_path(data.data, data.target)
coef = np.asarray(path.coef)
on_pieces = coef[:-1] + coef[1:] != 0
changes = np.diff(on_pieces.astype(int), axis=0, prepend=0)
events = [f"{changes[step, j] * (j + 1):+d}" for step, j in np.argwhere(changes)]
print("variables enter (+) and leave (-):", " ".join(events))
print(f"{path.n_knots} knots, so {path.n_knots - 1} steps")
print(f"the l1 norm ends at {np.abs(coef[-1]).sum():.2f}")

names = [f"{j + 1} {name}" for j, name in enumerate(data.feature_names)]
jsr.plot.coefficient_path(path, against="norm", feature_names=names)
file = sys.argv[1] if len(sys.argv) > 1 else "diabetes_path.png"
plt.savefig(file, dpi=110)
print(f"Saved {file}")
