import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jstructreg.backend.arrays import dot, epsilon
from jstructreg.backend.pytrees import register
from jstructreg.penalties.base import Description, Penalty

_RANK_ROUNDINGS = 16
"""A singular value counts if it is more than this many roundings of the whole matrix."""


@register
@dataclasses.dataclass(frozen=True)
class NuclearNorm(Description):
    """``lam`` times the sum of a (p, q) ``coef``'s singular values, which lowers its rank.

    >>> NuclearNorm().prox(jnp.array([[0.0, 4.0], [1.0, 0.0]]), step=2.0).tolist()
    [[0.0, 2.0], [0.0, 0.0]]
    """

    degree = 1
    ties = True

    def on(self, p: int, left_out: Array | None, dtype: Any) -> "SingularValueSum":
        rows = p if left_out is None else jnp.sum(jnp.logical_not(left_out))
        return SingularValueSum(jnp.asarray(rows, "int32"))

    def check(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                "NuclearNorm lowers the rank of a (p, q) coef, but this coef is a vector; "
                "give a y with several responses, or choose another penalty"
            )


@register
@dataclasses.dataclass(frozen=True)
class SingularValueSum(Penalty):
    """The nuclear norm as the solvers use it."""

    rows: Array
    """How many are penalised; the degrees of freedom count only these."""

    degree = 1
    ties = True

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        return jnp.sum(jnp.linalg.svdvals(coef)) * lam

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        threshold = jnp.asarray(jnp.max(step) * lam, point.dtype)
        if len(point) < point.shape[1]:
            return _shrink(point.T, threshold).T
        return _shrink(point, threshold)

    def entry_levels(self, pull: Array) -> Array:
        return jnp.full_like(pull, jnp.linalg.svdvals(pull)[0])

    def subspace(self, coef: Array) -> "LowRank":
        left, values, right = jnp.linalg.svd(coef, full_matrices=False)
        rounding = epsilon(coef) * values[0] * jnp.linalg.norm(values / values[0])
        kept = values > _RANK_ROUNDINGS * rounding
        rank = jnp.sum(kept, dtype="int32")
        used = jnp.any(coef != 0, axis=1, keepdims=True)  # or rounding would leak into zero rows
        return LowRank(
            jnp.where(used & kept, left, 0),
            jnp.where(kept, right.T, 0),
            rank * (self.rows + coef.shape[1] - rank),
        )

    def tangents(self, coef: Array) -> "SameRank":
        return SameRank(*self.subspace(coef))


class LowRank(NamedTuple):
    """The matrices with given column and row spaces, by orthonormal bases padded with zeros."""

    left: Array
    right: Array
    freedom: Array
    """The dimension of all matrices of this rank, because the fit chose the two spaces too."""

    def dimension(self) -> Array:
        return self.freedom

    def project(self, direction: Array) -> Array:
        core = dot(self.left.T, dot(direction, self.right))
        return dot(dot(self.left, core), self.right, transposed=True)

    def snap(self, coef: Array) -> Array:
        return coef


class SameRank(LowRank):
    """The tangents to the matrices of that rank."""

    def project(self, direction: Array) -> Array:
        outside = direction - dot(self.left, dot(self.left.T, direction))
        return direction - outside + dot(dot(outside, self.right), self.right, transposed=True)


@jax.custom_jvp
def _shrink(tall: Array, threshold: Array) -> Array:
    """Lower each singular value by the threshold, as far as 0.

    This needs no left singular vectors, so a QR factor will do. The Gram matrix would be faster
    still, but loses the singular values below the root of eps.
    """
    core = jnp.linalg.qr(tall, mode="r") if len(tall) >= 2 * tall.shape[1] else tall
    _, values, right = jnp.linalg.svd(core, full_matrices=False)
    shrunk = dot(tall, dot(right.T * _fraction_left(values, threshold), right))
    # A row or column of zeros stays so exactly, as does everything at a threshold of 0.
    return jnp.where(threshold == 0, tall, jnp.where(jnp.any(tall != 0, axis=0), shrunk, 0))


def _fraction_left(values: Array, threshold: Array) -> Array:
    return jnp.where(values > threshold, 1 - threshold / values, threshold == 0)


@_shrink.defjvp
def _shrink_tangent(primals: tuple[Array, Array], tangents: tuple) -> tuple[Array, Array]:
    """By divided differences; the SVD's own derivative is infinite where singular values tie."""
    (tall, threshold), (change, rise) = primals, tangents
    left, values, right = jnp.linalg.svd(tall, full_matrices=False)
    shrunk, kept = jnp.maximum(values - threshold, 0), (values > threshold) | (threshold == 0)

    def quotient(sign: int) -> Array:
        top, bottom = (x[:, None] + sign * x for x in (shrunk, values))
        plain = (bottom == 0) | ((sign < 0) & (kept[:, None] == kept))
        return jnp.where(plain, kept, top / bottom)

    turned = dot(change, right, transposed=True)
    inside = dot(left.T, turned)
    outside = (turned - dot(left, inside)) * _fraction_left(values, threshold)
    inside = (quotient(-1) * (inside + inside.T) + quotient(1) * (inside - inside.T)) / 2
    inside -= jnp.diag(jnp.where(values > threshold, rise, 0))
    return _shrink(tall, threshold), dot(dot(left, inside) + outside, right)
