"""Rademacher complexity: how well a class of functions can follow random signs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import divide, dot, epsilon
from jstructreg.backend.rules import Rule, all_hold, finite
from jstructreg.estimators.constrained import checked_radii, radius_rule
from jstructreg.fitting.convert import cast, working_dtype
from jstructreg.fitting.grid import require_count
from jstructreg.fitting.task import make_task
from jstructreg.losses import Squared
from jstructreg.penalties import Penalty
from jstructreg.selection.folds import checked_key
from jstructreg.simulate.checks import matrix
from jstructreg.simulate.designs import Design
from jstructreg.theory.support import require_support, support

_NUMBERS_AT_ONCE = 2**22
_DRAWS_AT_ONCE = 256


class Complexity(NamedTuple):
    """A mean over random signs, and its Monte-Carlo standard error."""

    value: Array
    se: Array


class _Ball(NamedTuple):
    """The functions ``x @ coef`` with ``penalty(coef) <= radius``, for each of the radii."""

    penalty: Penalty
    radius: Any

    def rules(self) -> list[Rule]:
        return [*self.penalty.rules(), radius_rule(self.radius)]

    def supremum(self, X: Array, responses: tuple[int, ...], flat: bool) -> Callable:
        """The function from a key to the supremum at its signs. ``flat`` is ``may_be_flat``."""
        penalty = jax.tree.map(jnp.asarray, self.penalty).on(X.shape[1], None, X.dtype)
        unbounded = flat and _sees_flat_direction(penalty, X)

        def draw(key: Array) -> Array:
            signs = jax.random.rademacher(key, (*responses, len(X)), X.dtype)
            pull = dot(signs / len(X), X).T
            both = jax.vmap(partial(support, penalty), (0, None))
            reach = jax.vmap(both, (None, 0))(jnp.stack([pull, -pull]), self.radius.ravel())
            return jnp.where(unbounded, jnp.inf, reach.max(axis=1)).reshape(self.radius.shape)

        return draw


class _Finite(NamedTuple):
    """One function for each row of a matrix."""

    def rules(self) -> list[Rule]:
        return []

    def supremum(self, predictions: Array) -> Callable:
        def draw(key: Array) -> Array:
            n = predictions.shape[1]
            signs = jax.random.rademacher(key, (n,), predictions.dtype)
            return jnp.max(jnp.abs(dot(signs / n, predictions, transposed=True)))

        return draw


def rademacher(
    key: Any,
    X: Any,
    penalty: Penalty,
    *,
    radius: Any,
    n_draws: int = 1000,
    n_responses: int | None = None,
) -> Complexity:
    """``E sup abs(mean(signs * (X @ coef)))`` over the ball ``penalty(coef) <= radius``.

    For a norm it is ``radius`` times the mean dual norm of ``X.T @ signs / n``. Each supremum is
    exact. A direction that is unpenalised, and along which X varies, makes it ``inf``.

    Args:
        X: The sample, for the empirical complexity. For the population's, a ``Design`` or a JAX
            function from a key to such an X: every draw then has a fresh sample.
        penalty: Any convex one. A user's own needs ``degree = 1`` or a ``conjugate``.
        radius: One number, or a grid whose entries share their signs.
        n_responses: For a (p, q) ``coef``, as of ``NuclearNorm``: q. Each has its own signs.

    >>> import jstructreg as jsr
    >>> rademacher(jax.random.key(0), np.eye(4), jsr.Lasso(), radius=2.0).value.item()
    0.5
    """
    X = X.draw if isinstance(X, Design) else X
    sample = _first("X", X, key, "(rows, columns)")
    responses = () if n_responses is None else (n_responses,)
    require_count("n_responses", 1 if n_responses is None else n_responses)
    stand_in = np.zeros((len(sample), *responses), bool)
    try:
        task = make_task(sample, stand_in, penalty, loss=Squared(), intercept=False)[0]
    except ValueError as error:
        remedy = str(error).replace("a y with several responses", "n_responses")
        raise ValueError(remedy) from None
    require_support(penalty)
    ball = _Ball(task.columns.penalty, checked_radii(radius, task.dtype))
    options = responses, task.settings.has_flat
    copies = 2 * ball.radius.size * (n_responses or 1)
    return _estimate(key, X if callable(X) else None, task.rows.X, ball, options, n_draws, copies)


def rademacher_finite(key: Any, predictions: Any, *, n_draws: int = 1000) -> Complexity:
    """``E max abs(predictions @ signs) / n``, the complexity of a finite class.

    ``predictions`` is (functions, rows), like a path's ``predict``. For the population's
    complexity it is a JAX function from a key to such a matrix on a fresh sample.

    >>> rademacher_finite(jax.random.key(0), [[1.0, 1.0], [1.0, -1.0]]).value.item()
    1.0
    """
    sample = _first("predictions", predictions, key, "(functions, rows)")
    fresh = predictions if callable(predictions) else None
    return _estimate(key, fresh, cast(sample, working_dtype(sample)), _Finite(), (), n_draws, 1)


def _first(name: str, source: Any, key: Any, axes: str) -> Any:
    """The matrix, or one sample of it to check."""
    checked_key(key)
    return matrix(name, source(key) if callable(source) else source, axes)


def _estimate(
    key: Array, fresh: Any, sample: Any, functions: Any, options: tuple, n_draws: int, copies: int
) -> Complexity:
    require_count("n_draws", n_draws, least=2)
    numbers = copies * sum(sample.shape) + (0 if fresh is None else sample.size)
    counts = int(n_draws), max(min(_NUMBERS_AT_ONCE // numbers, _DRAWS_AT_ONCE, n_draws), 1)
    if fresh is None:
        return _empirical(key, sample, functions, options, counts)

    def draw(key: Array) -> Array:
        for_sample, for_signs = jax.random.split(key)
        rows = jnp.asarray(fresh(for_sample), sample.dtype)
        return _checked(functions.supremum(rows, *options)(for_signs), rows, functions)

    return _average(draw, key, *counts)


@partial(jax.jit, static_argnames=("options", "counts"))
def _empirical(
    key: Array, sample: Array, functions: Any, options: tuple, counts: tuple[int, int]
) -> Complexity:
    complexity = _average(functions.supremum(sample, *options), key, *counts)
    return _checked(complexity, sample, functions)


def _checked(result: Any, sample: Array, functions: Any) -> Any:
    valid = all_hold([finite("X", sample), *functions.rules()])
    return jax.tree.map(lambda x: jnp.where(valid, x, jnp.nan), result)


def _sees_flat_direction(penalty: Penalty, X: Array) -> Array:
    """Whether a row has a part, beyond rounding, along a direction that costs nothing."""
    flat = penalty.subspace(jnp.zeros_like(X[0]))

    def sees(row: Array) -> Array:
        return jnp.max(jnp.abs(flat.project(row))) > 16 * epsilon(row) * jnp.max(jnp.abs(row))

    return jnp.any(lax.map(sees, X))


class _Moments(NamedTuple):
    """Of the draws so far, in units of the first ones, so that no square overflows."""

    drawn: Array
    unit: Array
    mean: Array
    squares: Array
    infinite: Array


def _average(draw: Callable[[Array], Array], key: Array, n_draws: int, chunk: int) -> Complexity:
    """A chunk at a time, by Chan's update. Each draw depends on the key and its index alone."""
    chunks = -(-n_draws // chunk)
    chunk = -(-n_draws // chunks)
    draws = jax.vmap(lambda index: draw(jax.random.fold_in(key, index)), out_axes=-1)

    def add(past: _Moments, _: None) -> tuple[_Moments, None]:
        indices = past.drawn + jnp.arange(chunk, dtype="uint32")
        values, counted = draws(indices), indices < n_draws
        infinite = past.infinite | jnp.any(jnp.isinf(values) & counted, axis=-1)
        values = jnp.where(counted & ~jnp.isinf(values), values, 0)
        unit = jnp.where(past.unit == 0, jnp.max(values, axis=-1), past.unit)
        values, count = divide(values, unit[..., None]), jnp.minimum(past.drawn + chunk, n_draws)
        before = jnp.where(counted, values - past.mean[..., None], 0)
        mean = past.mean + jnp.sum(before, axis=-1) / count.astype(values.dtype)
        own = jnp.sum(before, axis=-1) / (count - past.drawn).astype(values.dtype)
        spread = jnp.sum(jnp.where(counted, before - own[..., None], 0) ** 2, axis=-1)
        shift = own * (mean - past.mean) * past.drawn.astype(values.dtype)
        return _Moments(count, unit, mean, past.squares + spread + shift, infinite), None

    zero = jnp.zeros_like(jax.eval_shape(draw, key))
    start = _Moments(jnp.uint32(0), zero, zero, zero, zero.astype(bool))
    end = lax.scan(add, start, length=chunks)[0]
    se = end.unit * jnp.sqrt(end.squares / (n_draws - 1.0) / n_draws)
    return Complexity(
        jnp.where(end.infinite, jnp.inf, end.unit * end.mean), jnp.where(end.infinite, 0, se)
    )
