"""Ridge at every lam, and least squares of minimum norm, from singular value decompositions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, dot, epsilon, rarely
from jstructreg.design import Design
from jstructreg.design.products import gram_of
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
        # Without the barrier, XLA copies X into LAPACK's layout before it knows that this will run.
        matrix = lax.optimization_barrier(matrix.ravel()).reshape(n, p)
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
        kept = values > 4 * n**0.5 * epsilon(matrix) * values[0]
        return cls(left * kept, values * kept, right.T * kept)

    @classmethod
    def quickly(cls, matrix: Array) -> "Factors":
        """The same from the smaller Gram matrix's eigenvectors, which is several times faster.

        That loses the weak directions, so the SVD takes over if a column has any part in them.
        """
        wide, eps = len(matrix) < matrix.shape[1], epsilon(matrix)
        size = jnp.max(jnp.abs(matrix))
        scaled = matrix / jnp.where(size > 0, size, 1)
        tall = scaled.T if wide else scaled
        squares, short = (x[..., ::-1] for x in jnp.linalg.eigh(gram_of(tall)))
        kept = squares > eps**0.33 * squares[0]
        values, short = jnp.sqrt(squares * kept), short * kept
        long = dot(tall, short * jnp.where(kept, 1 / values, 0))
        found = cls(short, values, long) if wide else cls(long, values, short)

        lengths = dot(jnp.ones(len(matrix), matrix.dtype), scaled**2)
        lost = jnp.abs(dot(found.right**2, values**2) - lengths) > eps**0.75 * lengths
        found = found._replace(values=values * size)
        return rarely(jnp.any(lost), lambda _: cls.of(matrix), found)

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
        return cls(Factors.quickly(matrix), stretch, free)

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
    factors = Factors.of(matrix * included)
    coef = factors.solve(response)
    kept = factors.values > 0
    basis = jnp.linalg.qr((included * factor)[:, None] * factors.right)[0] * kept
    shortest = dot(dot(coef / factor, basis), basis, transposed=True) * factor
    return jnp.where(included, jnp.where(jnp.sum(kept) < jnp.sum(included), shortest, coef), 0)
