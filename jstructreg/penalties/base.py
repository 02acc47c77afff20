"""What the solvers ask of a penalty. Only ``value`` and ``prox`` have no default."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.rules import Rule
from jstructreg.penalties.subspace import Coordinates, Subspace


class Penalty(abc.ABC):
    """A term ``lam * penalty(coef)``, as a pytree whose numbers are leaves.

    ``coef`` is (p,) or (p, q). ``pull`` is minus the gradient of the loss, in the same shape.
    """

    separable: ClassVar[bool] = False
    """Whether it is a sum over coordinates, so that clipping its prox imposes bounds."""

    degree: ClassVar[int | None] = None
    """The d in ``penalty(t * coef) = t**d * penalty(coef)``, if there is one."""

    convex: ClassVar[bool] = True
    """If not, it is fitted through ``majorant``."""

    ties: ClassVar[bool] = False
    """Whether its ``subspace`` is more than a choice of coordinates."""

    polyhedral: ClassVar[bool] = False
    """Whether it is linear on its ``subspace``. If not, derivatives of a fit use its prox's."""

    calibrated: ClassVar[bool] = False
    """Whether its weights are quantiles of the noise, so that ``sigma / sqrt(n)`` is its lam."""

    @abc.abstractmethod
    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        """The whole term."""

    @abc.abstractmethod
    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        """The minimiser of ``sum((coef - point)**2 / step) / 2 + value(coef, lam)``.

        ``step`` is one number, or has the point's shape and varies no more than ``pool`` allows.
        """

    def pool(self, values: Array) -> Array:
        """For each column, the largest of these (p,) values among those that share its step."""
        return values if self.separable else jnp.max(values)

    def entry_levels(self, pull: Array) -> Array:
        """For each coefficient, the lam below which this pull moves it from 0.

        For a norm, the largest of them is the dual norm. A penalty that gives its own has a
        duality gap. This default finds the largest by bisection, which is too slow for that.
        """
        info = jnp.finfo(pull.dtype)
        size = jnp.max(jnp.abs(pull))

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.sqrt(ends[0]) * jnp.sqrt(ends[1])
            moves = jnp.any(self.prox(pull, 1.0, middle) != 0)
            return jnp.where(moves, middle, ends[0]), jnp.where(moves, ends[1], middle)

        highest = size * 1e12
        level = lax.fori_loop(0, info.nmant + 6, halve, (size * 1e-12, highest))[1]
        return jnp.full_like(pull, jnp.where((level < highest) | (size == 0), level, jnp.inf))

    def conjugate(self, pull: Array, lam: ArrayLike) -> Array:
        """An upper bound on ``max over coef of sum(pull * coef) - value(coef, lam)``.

        A norm needs none, because the certificate also tries a pull scaled into the dual ball.
        """
        return jnp.array(jnp.inf, pull.dtype)

    def restrict(self, columns: Array) -> "Penalty":
        """The penalty on these columns, with all others held at 0; it allows working sets.

        They come in any order. A column may be repeated, and its copies then stay at 0.
        """
        raise NotImplementedError

    def subspace(self, coef: Array) -> Subspace:
        """The directions that keep the structure of ``coef``: its zeros, its ties or its rank."""
        return Coordinates(coef != 0)

    def tangents(self, coef: Array) -> Subspace | None:
        """If the structure can turn, all the directions that keep it to first order.

        They keep rounding out of a fit's derivatives.
        """
        return None

    def majorant(self, coef: Array, lam: ArrayLike) -> "Penalty":
        """A convex penalty that, up to a constant, lies above this one and meets it at ``coef``."""
        return self

    def on(self, p: int, left_out: Array | None, dtype: Any) -> "Penalty":
        """The same penalty with its arrays laid out for p columns; the solvers use only this.

        The columns of the mask ``left_out`` reach its methods as zeros, and must not matter.
        """
        return self

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise if the penalty cannot apply to coefficients of this shape."""
        if (own := jnp.shape(self.column_weights())) not in ((), shape[:1]):
            raise ValueError(f"penalty.weights must be {shape[:1]}, one a column, not {own}")

    def rules(self) -> Iterator[Rule]:
        """Conditions on the penalty's own numbers."""
        return iter(())

    def column_weights(self) -> ArrayLike:
        """Each column's weight, or one for all: 0 leaves it unpenalised, ``inf`` excludes it."""
        return 1.0

    def may_be_flat(self) -> bool:
        """Whether ``subspace`` at 0 could hold a direction, which then costs nothing."""
        return False

    @property
    def has_dual(self) -> bool:
        return type(self).entry_levels is not Penalty.entry_levels

    @property
    def restricts(self) -> bool:
        return type(self).restrict is not Penalty.restrict


class Description(Penalty):
    """A penalty in the user's terms, such as labels or a rate, whose work is done by ``on``."""

    @abc.abstractmethod
    def on(self, p: int, left_out: Array | None, dtype: Any) -> Penalty: ...

    def value(self, coef: Array, lam: ArrayLike = 1.0) -> Array:
        return self._for(coef).value(_floats(coef), lam)

    def prox(self, point: Array, step: ArrayLike, lam: ArrayLike = 1.0) -> Array:
        return self._for(point).prox(_floats(point), step, lam)

    def entry_levels(self, pull: Array) -> Array:
        return self._for(pull).entry_levels(_floats(pull))

    def subspace(self, coef: Array) -> Subspace:
        return self._for(coef).subspace(_floats(coef))

    def _for(self, coef: Array) -> Penalty:
        coef = _floats(coef)
        self.check(coef.shape)
        return self.on(len(coef), None, coef.dtype)


def _floats(values: ArrayLike) -> Array:
    array = jnp.asarray(values)
    return array.astype(jnp.result_type(array, float))


def store_array(penalty: Penalty, name: str) -> None:
    """For ``__post_init__``: a list would be a pytree of scalars, and a series is no JAX type."""
    values = getattr(penalty, name)
    if isinstance(values, list | tuple | range) or hasattr(values, "to_numpy"):
        module = jnp if is_traced(values) else np
        object.__setattr__(penalty, name, module.asarray(values, dtype=float))
