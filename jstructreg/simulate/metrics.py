"""The metrics that every study measures."""

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import dot
from jstructreg.simulate.scenario import Scenario

BUILT_IN = (
    "prediction_error",
    "estimation_error",
    "relative_risk",
    "false_discovery_proportion",
    "power",
    "n_selected",
    "lam",
)


@jax.jit
def built_in(scenario: Scenario, coef: Array, intercept: Array, lam: Array) -> list[Array]:
    """In the order of ``BUILT_IN``, for one fit or a path."""
    true = _support(scenario.coef)
    counters = jnp.stack([jnp.ones_like(true), true], axis=1)

    def of_fit(coef: Array, intercept: Array) -> list[Array]:
        squares = jnp.sum(scenario.coef_error(coef) ** 2)
        size, found = dot(_support(coef), counters).astype(coef.dtype)
        prediction = scenario.prediction_error(coef, intercept)
        relative = prediction / scenario.signal_variance
        false = (size - found) / jnp.maximum(size, 1)
        return [prediction, squares, relative, false, found / jnp.sum(true), size]

    return [*(jax.vmap(of_fit) if lam.ndim else of_fit)(coef, intercept), lam]


def _support(coef: Array) -> Array:
    """1 for each column that any response uses. As floats, since a product counts them fastest."""
    return jnp.any(coef.reshape(len(coef), -1) != 0, axis=1).astype("float32")
