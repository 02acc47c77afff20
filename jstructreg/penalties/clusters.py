"""SLOPE's active subspace."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.routine import routine
from jstructreg.backend.sorting import Ranking, largest_first
from jstructreg.penalties.runs import Runs


class Clusters(NamedTuple):
    """Non-zero coefficients of one magnitude move together, each with its own sign."""

    signs: Array
    ranking: Ranking
    runs: Runs

    def dimension(self) -> Array:
        return jnp.sum(self.runs.opens() & self.ranking.filled(), dtype="int32")

    @routine
    def project(self, direction: Array) -> Array:
        return self._signed(self.runs.means(self._ranked(direction))).reshape(direction.shape)

    @routine
    def snap(self, coef: Array) -> Array:
        return self._signed(self.runs.firsts(self._ranked(coef))).reshape(coef.shape)

    def _ranked(self, values: Array) -> Array:
        return self.ranking.sort(self.signs * values.ravel())

    def _signed(self, ranked: Array) -> Array:
        return self.signs * self.ranking.unsort(ranked, jnp.zeros_like(ranked))


@routine
def clusters_of(coef: Array) -> Clusters:
    sizes = jnp.abs(coef)
    ranking = largest_first(sizes, coef != 0)
    ranked = ranking.sort(sizes)
    runs = Runs.of_ties(ranked, ranked, ~ranking.filled(), ranking.size)
    return Clusters(jnp.sign(coef), ranking, runs)
