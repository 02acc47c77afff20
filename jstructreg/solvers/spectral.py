"""Ridge at every lam from one singular value decomposition, and the span of its grid."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import divide, dot, epsilon, rarely
from jstructreg.design import Design
from jstructreg.design.products import gram_of
from jstructreg.solvers.term import Term

_LANCZOS_STEPS = 128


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
        stretch = _stretch(design, term)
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
        return _ends(self.penalised.values**2)


def estimated_span(design: Any, term: Term) -> tuple[Array, Array]:
    """``Spectrum.span`` from products alone, by Lanczos's method on the smaller Gram matrix.

    Past a rank of ``_LANCZOS_STEPS`` the weakest direction is overstated. Unpenalised columns are
    left out, not projected out.
    """
    (n, p), stretch = design.shape, _stretch(design, term)
    size = jnp.where(jnp.any(stretch > 0), jnp.max(stretch), 1)
    unit, steps = (stretch / size) ** 2, min(n, p, _LANCZOS_STEPS)

    def gram_times(vector: Array) -> Array:
        if n < p:
            return design.times(unit * design.correlate(vector))
        return unit**0.5 * design.gram_times(unit**0.5 * vector)

    def extend(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, small, vector = state
        before = jnp.linalg.norm(vector)
        for _ in range(2):
            vector -= dot(dot(basis, vector), basis)
        length = jnp.linalg.norm(vector)
        basis = basis.at[k].set(jnp.where(length > epsilon(unit) * before, vector / length, 0))
        vector = gram_times(basis[k])
        return basis, small.at[k].set(dot(basis, vector)), vector

    start = jnp.sin(jnp.arange(1, min(n, p) + 1, dtype=unit.dtype) ** 1.5)
    empty = jnp.zeros((steps, len(start)), unit.dtype), jnp.zeros((steps, steps), unit.dtype)
    small = lax.fori_loop(0, steps, extend, (*empty, start))[1]
    squares = jnp.linalg.eigvalsh(small, symmetrize_input=False)
    return _ends(size**2 * jnp.where(squares > 64 * epsilon(unit) * squares[-1], squares, 0)[::-1])


def _stretch(design: Any, term: Term) -> Array:
    return term.penalised(term.factor / jnp.sqrt(term.weights())) * (design.norm > 0)


def _ends(squares: Array) -> tuple[Array, Array]:
    """The first and the last of falling values that are not 0."""
    squares = jnp.where(squares[0] > 0, squares, 1)
    return squares[0], jnp.min(jnp.where(squares > 0, squares, jnp.inf))
