import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import divide
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.penalties.lasso import Lasso
from jstructreg.penalties.ridge import Ridge
from jstructreg.penalties.separable import Separable


@register
@dataclasses.dataclass(frozen=True)
class ElasticNet(Separable):
    """``lam * sum(weights * (l1_ratio * abs(coef) + (1 - l1_ratio) * coef**2 / 2))``.

    >>> ElasticNet(0.5).prox(jnp.array([3.0, -0.5]), step=2.0).tolist()
    [1.0, 0.0]
    """

    l1_ratio: ArrayLike = 0.5
    weights: ArrayLike | None = None

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        sparse = Lasso(self.weights).value(coef, lam * self.l1_ratio)
        return sparse + Ridge(self.weights).value(coef, lam * (1 - self.l1_ratio))

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        sparse = Lasso(self.weights).prox(point, step, lam * self.l1_ratio)
        return Ridge(self.weights).prox(sparse, step, lam * (1 - self.l1_ratio))

    def entry_levels(self, pull: Array) -> Array:
        return divide(jnp.abs(pull), self.strength(self.l1_ratio, pull))

    def conjugate(self, pull: Array, lam: ArrayLike) -> Array:
        beyond = Lasso(self.weights).prox(pull, 1.0, lam * self.l1_ratio)
        return Ridge(self.weights).conjugate(beyond, lam * (1 - self.l1_ratio))

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("l1_ratio", self.l1_ratio, lambda x: jnp.ndim(x) == 0, "be one number")
        yield Rule("l1_ratio", self.l1_ratio, lambda x: (x >= 0) & (x <= 1), "lie in [0, 1]")
