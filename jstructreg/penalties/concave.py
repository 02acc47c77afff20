"""What MCP and SCAD have in common, which is all but one number."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.penalties.base import Penalty
from jstructreg.penalties.lasso import Lasso


class FoldedConcave(Penalty):
    """A sum over coordinates of one function of ``abs(coef)``.

    Its slope is ``lam`` up to ``bend * lam``, and then falls linearly, to 0 at ``gamma * lam``.
    """

    gamma: ArrayLike
    bend: ClassVar[int]

    separable = True
    convex = False

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        size = jnp.minimum(jnp.abs(coef), self.gamma * lam)
        bent = jnp.maximum(size - self.bend * lam, 0)
        return jnp.sum(lam * size - bent * (bent / (2 * (self.gamma - self.bend))))

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        size, width = jnp.abs(point), self.gamma - self.bend
        soft = jnp.maximum(size - step * lam, 0)

        # A short step outweighs the concavity, and the minimiser moves continuously.
        short = jnp.less(step, width)
        firm = size - (self.gamma * lam - size) * (step / jnp.where(short, width - step, jnp.inf))
        shrunk = jnp.where(short, jnp.maximum(soft, firm), soft)

        # After a long one it jumps to the flat part, where that costs as much as the Lasso's prox.
        height = self.gamma + self.bend
        jump = jnp.where(
            jnp.less(step, height), (step + height) / 2, jnp.sqrt(step) * jnp.sqrt(height)
        )
        flat = size > lam * jnp.where(short, self.gamma, jump)
        return jnp.where(
            flat | (lam == 0), point, jnp.where(shrunk == 0, 0, jnp.sign(point) * shrunk)
        )

    def entry_levels(self, pull: Array) -> Array:
        return jnp.abs(pull)

    def majorant(self, coef: Array, lam: ArrayLike) -> "Tangent":
        slopes = (self.gamma - divide(jnp.abs(coef), lam)) / (self.gamma - self.bend)
        return Tangent(jnp.clip(slopes, 0, 1))

    def restrict(self, columns: Array) -> Self:
        return self

    def rules(self) -> Iterator[Rule]:
        least = self.bend + 1
        yield Rule("gamma", self.gamma, lambda x: jnp.ndim(x) == 0, "be one number")
        yield Rule(
            "gamma",
            self.gamma,
            lambda x: (x > least) & (x < np.inf),
            f"be finite and above {least}",
        )


@register
@dataclasses.dataclass(frozen=True)
class Tangent(Lasso):
    """A Lasso with one finite weight a coefficient, so that a column's responses may differ."""

    weights: Array

    def strength(self, level: ArrayLike, coef: Array) -> Array:
        return jnp.where(self.weights == 0, 0, level * self.weights)  # the level may overflow

    def column_weights(self) -> Array:
        return self.weights if self.weights.ndim == 1 else jnp.max(self.weights, axis=1)
