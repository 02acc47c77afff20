import dataclasses

from jax.typing import ArrayLike

from jstructreg.backend.pytrees import register
from jstructreg.penalties.concave import FoldedConcave


@register
@dataclasses.dataclass(frozen=True)
class MCP(FoldedConcave):
    """``sum(lam * t - t**2 / (2 * gamma))``, where ``t = minimum(abs(coef), gamma * lam)``.

    The minimax concave penalty selects like the Lasso, but does not shrink coefficients beyond
    ``gamma * lam``, for a ``gamma`` above 1. A fit is a stationary point, reached from the Lasso's.

    >>> import jax.numpy as jnp
    >>> MCP(3.0).prox(jnp.array([0.5, 2.0, 4.0]), step=1.0).tolist()
    [0.0, 1.5, 4.0]
    """

    gamma: ArrayLike = 3.0

    bend = 0
