import dataclasses

from jax.typing import ArrayLike

from jstructreg.backend.pytrees import register
from jstructreg.penalties.concave import FoldedConcave


@register
@dataclasses.dataclass(frozen=True)
class SCAD(FoldedConcave):
    """``sum(lam * t - maximum(t - lam, 0)**2 / (2 * (gamma - 1)))``, with ``t`` as for ``MCP``.

    The smoothly clipped absolute deviation is the Lasso up to ``lam`` and flat beyond
    ``gamma * lam``, for a ``gamma`` above 2. A fit is a stationary point, reached from the Lasso's.

    >>> import jax.numpy as jnp
    >>> SCAD(3.0).prox(jnp.array([0.5, 1.5, 2.5, 4.0]), step=1.0).tolist()
    [0.0, 0.5, 2.0, 4.0]
    """

    gamma: ArrayLike = 3.7

    bend = 1
