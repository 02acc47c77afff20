"""The metrics that every study measures."""

import jax
import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import reduce_together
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
    """In the order of ``BUILT_IN``, for one fit or a path. A column counts once for all responses."""

    def of_fit(coef: Array, intercept: Array) -> list[Array]:
        error = scenario.coef_error(coef).reshape(len(coef), -1)
        selected, true = (jnp.any(x.reshape(len(x), -1) != 0, axis=1) for x in (coef, scenario.coef))
        terms = jnp.sum(error**2, axis=1), selected, selected & true
        squares, size, found = reduce_together([term.astype(error.dtype) for term in terms])
        prediction = scenario.prediction_error(coef, intercept)
        relative = prediction / scenario.signal_variance
        false = (size - found) / jnp.maximum(size, 1)
        return [prediction, squares, relative, false, found / jnp.sum(true), size]

    return [*(jax.vmap(of_fit) if lam.ndim else of_fit)(coef, intercept), lam]
