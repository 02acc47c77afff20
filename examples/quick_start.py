"""A certified Lasso path on the diabetes data, then 400 replicates of it as one program."""

import time
from collections.abc import Callable

import jax
import numpy as np
from sklearn.datasets import load_diabetes

import jstructreg as jsr


def timed(title: str, call: Callable[[], jsr.Fit]) -> jsr.Fit:
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        fits = jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    print(f"{title}\n  {fits}")
    print(f"  {seconds[0]:.2f} s with compilation, then {1e3 * seconds[1]:.1f} ms")
    return fits


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    data = load_diabetes()
    X, y, names = data.data, data.target, np.array(data.feature_names)

    path = timed("The Lasso's path on the diabetes data (442 x 10)", lambda: jsr.path(X, y))
    entry = np.argmax(np.asarray(path.coef) != 0, axis=0)
    print("  variables enter in the order", ", ".join(names[np.argsort(entry, kind="stable")]))

    truth = path[30].predict(X)
    Y = truth + np.std(y - truth) * np.random.default_rng(0).normal(size=(400, len(y)))
    batch = jax.jit(jax.vmap(lambda y: jsr.path(X, y, lams=path.lam)))
    fits = timed("400 replicates, simulated from its 31st fit", lambda: batch(Y))
    risk = np.mean((fits.predict(X) - truth) ** 2, axis=(0, 2))
    print(
        f"  the prediction risk is least, {risk.min():.1f}, at lam = {path.lam[risk.argmin()]:.3f}"
    )


if __name__ == "__main__":
    main()
