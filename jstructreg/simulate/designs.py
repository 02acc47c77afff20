"""What a scenario asks of a design, and the designs that are made of given rows."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import dot
from jstructreg.fitting.grid import require_count
from jstructreg.simulate.checks import concrete, matrix


class Design(abc.ABC):
    """A law for the n rows of X. As a scenario's ``X`` it is drawn afresh in each replicate.

    Its float and array attributes are data to the compiled study, and the others are static.
    """

    def __init__(self, n: int, p: int) -> None:
        require_count("n", n)
        require_count("p", p)
        self.shape = int(n), int(p)

    @abc.abstractmethod
    def draw(self, key: Array, dtype: Any = float) -> Array:
        """One X, of shape (n, p). Give that to a scenario for a fixed design."""

    @abc.abstractmethod
    def mean_square(self, coef: Array, intercept: Array) -> Array:
        """``E (x @ coef + intercept)**2``, for ``coef`` (..., p) and ``intercept`` (...)."""

    def mean(self, coef: Array) -> Array:
        """``E x @ coef``, for ``coef`` (..., p). By default the columns have mean 0."""
        return jnp.zeros(coef.shape[:-1], coef.dtype)

    def variance(self, coef: Array) -> Array:
        return self.mean_square(coef, -self.mean(coef))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.shape}"


class Moments(NamedTuple):
    """The columns' means, and any matrix with ``root.T @ root`` as their covariance."""

    centre: Any
    root: Any

    @classmethod
    def of_rows(cls, X: np.ndarray, share: np.ndarray | None = None) -> "Moments":
        """Many rows are reduced to a triangle, so that a fit's error never costs n."""
        share = np.full(len(X), 1 / len(X)) if share is None else share
        centre = share @ X
        root = (X - centre) * np.sqrt(share)[:, None]
        return cls(centre, np.linalg.qr(root, "r") if len(X) > X.shape[1] else root)


class Summarised(Design):
    """A design whose moments have no structure."""

    moments: Moments

    def mean(self, coef: Array) -> Array:
        return dot(coef, jnp.asarray(self.moments.centre, coef.dtype))

    def variance(self, coef: Array) -> Array:
        root = jnp.asarray(self.moments.root, coef.dtype)
        return jnp.sum(dot(coef, root, transposed=True) ** 2, axis=-1)

    def mean_square(self, coef: Array, intercept: Array) -> Array:
        return self.variance(coef) + (self.mean(coef) + intercept) ** 2


class Fixed(Summarised):
    """The same X in every replicate. Its rows are the population."""

    def __init__(self, X: Any) -> None:
        self.X = concrete("X", matrix("X", X))
        self.moments = Moments.of_rows(self.X)
        super().__init__(*self.X.shape)

    def draw(self, key: Array, dtype: Any = float) -> Array:
        return jnp.asarray(self.X, dtype)


class Resampled(Fixed):
    """n rows drawn with replacement from those of a real X, which are the population."""

    def __init__(self, X: Any, n: int | None = None) -> None:
        super().__init__(X)
        Design.__init__(self, len(self.X) if n is None else n, self.X.shape[1])

    def draw(self, key: Array, dtype: Any = float) -> Array:
        rows = jax.random.randint(key, self.shape[:1], 0, len(self.X), "int32")
        return super().draw(key, dtype)[rows]


class Signal(Design):
    """``X=None``: the identity, which is never formed."""

    def draw(self, key: Array, dtype: Any = float) -> Any:
        return None

    def mean(self, coef: Array) -> Array:
        return jnp.mean(coef, axis=-1)

    def mean_square(self, coef: Array, intercept: Array) -> Array:
        return jnp.mean((coef + intercept[..., None]) ** 2, axis=-1)


class SideBySide(Design):
    """The columns of several random designs, each independent of the others.

    >>> from jstructreg.simulate import Autoregressive, Independent
    >>> SideBySide([Autoregressive(50, 8, rho=0.5), Independent(50, 92)]).shape
    (50, 100)
    """

    def __init__(self, designs: Sequence[Design]) -> None:
        self.designs = tuple(designs)
        if not self.designs or not all(isinstance(design, Design) for design in self.designs):
            raise TypeError("designs must be a list of random designs, such as Independent(n, p)")
        rows, columns = zip(*(design.shape for design in self.designs), strict=True)
        if len(set(rows)) > 1:
            raise ValueError(f"designs must all have the same n, not {list(rows)}")
        super().__init__(rows[0], sum(columns))

    def draw(self, key: Array, dtype: Any = float) -> Array:
        keys = jax.random.split(key, len(self.designs))
        return jnp.hstack([design.draw(keys[i], dtype) for i, design in enumerate(self.designs)])

    def mean(self, coef: Array) -> Array:
        return sum((design.mean(part) for design, part in self._parts(coef)), super().mean(coef))

    def mean_square(self, coef: Array, intercept: Array) -> Array:
        variances = (design.variance(part) for design, part in self._parts(coef))
        return sum(variances, (self.mean(coef) + intercept) ** 2)

    def __repr__(self) -> str:
        return f"SideBySide({list(self.designs)})"

    def _parts(self, coef: Array) -> list[tuple[Design, Array]]:
        ends = np.cumsum([design.shape[1] for design in self.designs])
        return list(zip(self.designs, jnp.split(coef, ends[:-1], axis=-1), strict=True))
