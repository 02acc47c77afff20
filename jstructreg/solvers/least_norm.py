"""Least squares of minimum norm: by an SVD, or by conjugate gradients if X is sparse."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import dot, epsilon
from jstructreg.penalties import Lasso
from jstructreg.solvers.spectral import Factors
from jstructreg.solvers.term import Term
from jstructreg.solvers.unpenalised import conjugate_gradients


def least_norm_fit(
    design: Any, factor: Array, included: Array, response: Array, room: int | None = None
) -> Array:
    """The fit on the included columns for which ``coef / factor`` has the least norm.

    It is quicker if they are no more than ``room``.
    """
    if design.is_sparse:
        return _by_products(design, factor, included, response)
    matrix = design.matrix

    def on_all() -> Array:
        return _by_svd(matrix, factor, included, response)

    def on_few(room: int) -> Array:
        columns = lax.top_k(included.astype("float32"), room)[1]
        own = _by_svd(matrix[:, columns], factor[columns], included[columns], response)
        return jnp.zeros_like(factor).at[columns].set(own)

    if room is None or len(factor) <= 2 * room:
        return on_all()
    return lax.cond(jnp.sum(included) <= room, partial(on_few, room), on_all)


def _by_svd(matrix: Array, factor: Array, included: Array, response: Array) -> Array:
    """The rank is read from the unit columns, so that no column is lost for being small."""
    factors = Factors.of(matrix * included)
    coef = factors.solve(response)
    kept = factors.values > 0
    basis = jnp.linalg.qr((included * factor)[:, None] * factors.right)[0] * kept
    shortest = dot(dot(coef / factor, basis), basis, transposed=True) * factor
    return jnp.where(included, jnp.where(jnp.sum(kept) < jnp.sum(included), shortest, coef), 0)


def _by_products(design: Any, factor: Array, included: Array, response: Array) -> Array:
    """From 0, the search stays in the row space. A second, on unit columns, serves small ones."""
    term, size = Term(Lasso(), factor, included, None), jnp.sqrt(jnp.sum(response**2))

    def search(coef: Array, unit: Array) -> tuple[Array, None]:
        def allowed(move: Array) -> Array:
            return 4 * epsilon(size) * (size + jnp.sqrt(jnp.sum((coef + unit * move) ** 2)))

        pull = unit * design.correlate(response - design.times(coef))
        end = conjugate_gradients(
            lambda move: unit * design.gram_times(unit * move),
            term, term.directions(), jnp.zeros_like(coef), pull, allowed,
        )  # fmt: skip
        return coef + unit * end.coef, None

    relative = factor / jnp.max(jnp.where(included, factor, jnp.min(factor)))
    units = jnp.stack([jnp.minimum(relative, 1), jnp.ones_like(factor)])
    return lax.scan(search, jnp.zeros((*response.shape[:-1], len(factor)), factor.dtype), units)[0]
