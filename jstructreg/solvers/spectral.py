"""Ridge at every lam, and least squares of minimum norm, from singular value decompositions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, dot, epsilon
from jstructreg.design import Design
from jstructreg.solvers.term import Term


class Factors(NamedTuple):
    """``matrix = left @ diag(values) @ right.T``, with values at rounding level set to 0."""

    left: Array
    values: Array
    right: Array

    @classmethod
    def of(cls, matrix: Array) -> "Factors":
        n, p = matrix.shape
        if n < p:  # LAPACK is several times faster on the tall orientation
            right, values, left = cls.of(matrix.T)
            return cls(left, values, right)
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
        kept = values > 4 * n**0.5 * epsilon(matrix) * values[0]
        return cls(left * kept, values * kept, right.T * kept)

    def solve(self, response: Array, lam: Array | float = 0.0) -> Array:
        """Ridge's coefficients; at lam = 0, those of least squares with minimum norm."""
        gain = divide(self.values, self.values**2 + lam)
        return dot(dot(response, self.left) * gain, self.right, transposed=True)


class Spectrum(NamedTuple):
    """The penalised columns, scaled to weight 1 and made orthogonal to the unpenalised ones."""

    penalised: Factors
    stretch: Array
    free: Factors | None

    @classmethod
    def of(cls, design: Design, term: Term) -> "Spectrum":
        stretch = term.penalised(term.factor / jnp.sqrt(term.weights())) * (design.norm > 0)
        matrix, free = design.matrix * stretch, None
        if term.free is not None:
            free = Factors.of(design.matrix * term.free)
            matrix -= dot(free.left, dot(free.left.T, matrix))
        return cls(Factors.of(matrix), stretch, free)

    def ridge(self, design: Design, term: Term, response: Array, lam: Array) -> Array:
        coef = self.stretch * self.penalised.solve(response, lam)
        if self.free is None:
            return coef
        rest = self.free.solve(response - design.times(coef))
        return jnp.where(term.free & (design.norm > 0), rest, coef)  # type: ignore[operator]

    def effective_df(self, lam: Array) -> Array:
        """The trace of ridge's hat matrix, without the intercept."""
        squares = self.penalised.values**2
        free = 0 if self.free is None else jnp.sum(self.free.values > 0)
        return jnp.sum(divide(squares, squares + lam)) + free

    def left_out_residuals(
        self, share: Array, response: Array, intercept: bool, lam: Array
    ) -> Array:
        """Each row's residual under ridge on the other rows, on the weighted scale.

        Leaving a row out renormalises the weights, which scales lam by ``1 - share``.
        """
        left, squares = self.penalised.left, self.penalised.values**2
        basis = left if self.free is None else jnp.hstack([left, self.free.left])
        unexplained = response - dot(dot(response, basis), basis, transposed=True)
        room = 1 - intercept * share - jnp.sum(basis**2, axis=1)
        saturated = room < 100 * epsilon(room)

        own_lam = (lam * (1 - share))[:, None]
        shrunk = left * divide(own_lam, squares + own_lam)
        residual = jnp.where(saturated, 0, unexplained) + dot(
            dot(response, left), shrunk, transposed=True
        )
        return residual / (jnp.where(saturated, 0, room) + jnp.sum(left * shrunk, axis=1))

    def span(self) -> tuple[Array, Array]:
        """The lams at which ridge halves its strongest and its weakest direction."""
        values = self.penalised.values
        values = jnp.where(values[0] > 0, values, 1)
        return values[0] ** 2, jnp.min(jnp.where(values > 0, values, jnp.inf)) ** 2


def least_squares(matrix: Array, factor: Array, included: Array, response: Array) -> Array:
    """The fit on the included columns for which ``coef / factor`` has the least norm.

    The rank is read from the unit columns, so that no column is lost for being small.
    """
    # Without the barrier, XLA copies X into LAPACK's layout before it knows that this will run.
    flat = lax.optimization_barrier((matrix * included).ravel())
    factors = Factors.of(flat.reshape(matrix.shape))
    coef = factors.solve(response)
    kept = factors.values > 0
    basis = jnp.linalg.qr((included * factor)[:, None] * factors.right)[0] * kept
    shortest = dot(dot(coef / factor, basis), basis, transposed=True) * factor
    return jnp.where(included, jnp.where(jnp.sum(kept) < jnp.sum(included), shortest, coef), 0)
