"""A penalty's proximal step as an optax gradient transformation, for models of your own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jstructreg.backend.rules import enforce, non_negative
from jstructreg.penalties import Penalty

__all__ = ["ProximalState", "proximal"]


class ProximalState(NamedTuple):
    """The number of steps taken, at which the schedules are read."""

    count: Array  # type: ignore[assignment]


def proximal(
    penalty: Any,
    learning_rate: optax.ScalarOrSchedule,
    lam: optax.ScalarOrSchedule = 1.0,
    *,
    mask: Any = None,
) -> optax.GradientTransformation:
    """Change the updates so that they lead to ``penalty.prox(params + updates, rate, lam)``.

    Put it last in a chain, and pass ``params`` to ``update``. After ``optax.sgd`` at the same rate
    it is proximal gradient descent on ``loss + lam * penalty``; leave the penalty out of the loss.
    Zeros are exact after ``optax.apply_updates``, and tied values are equal to rounding.

    Args:
        penalty: One for all the leaves, or a prefix of the parameters' tree that holds penalties,
            and ``None`` for none. Each leaf is a ``coef`` of its own: its first axis is the columns
            that weights and groups refer to, and its other axes are taken together.
        learning_rate: The optimiser's: a number or a schedule.
        lam: The penalty's level: a number or a schedule.
        mask: Which leaves to penalise, as in ``optax.masked``: a prefix of the tree that holds
            booleans, or a function of the parameters that gives one.

    >>> from jstructreg import Lasso
    >>> optimiser = optax.chain(optax.sgd(0.5), proximal(Lasso(), 0.5, lam=2.0))
    >>> params, grads = jnp.array([3.0, 0.7]), jnp.array([-2.0, 1.0])
    >>> updates, _ = optimiser.update(grads, optimiser.init(params), params)
    >>> optax.apply_updates(params, updates).tolist()
    [3.0, 0.0]
    """
    for own in jax.tree.leaves(penalty, is_leaf=_is_penalty):
        if not isinstance(own, Penalty | None):
            raise TypeError(
                "penalty must be an instance such as jsr.Lasso(), or a tree of those and None, "
                f"but it holds {own!r}"
            )
        enforce(() if own is None else own.rules())
    for name, value in (("learning_rate", learning_rate), ("lam", lam)):
        if not callable(value):
            if np.ndim(value) or value is None:
                raise ValueError(f"{name} must be one number or a schedule, not {value!r}")
            enforce([non_negative(name, value)])

    def init(params: optax.Params) -> ProximalState:
        return ProximalState(jnp.zeros((), "int32"))

    def update(
        updates: optax.Updates, state: ProximalState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, ProximalState]:
        if params is None:
            raise ValueError("proximal needs the parameters: call update(grads, state, params)")
        step, level = (x(state.count) if callable(x) else x for x in (learning_rate, lam))

        def branch(root: tuple, own: Penalty | None, updates: Any, params: Any) -> Any:
            def leaf(place: tuple, update: Array, param: Array) -> Array:
                name = "params" + jax.tree_util.keystr(root + place)
                return update if own is None else _proximal(name, own, update, param, step, level)

            return jax.tree.map_with_path(leaf, updates, params)

        updates = jax.tree.map_with_path(branch, penalty, updates, params, is_leaf=_is_penalty)
        return updates, ProximalState(optax.safe_increment(state.count))

    transformation = optax.GradientTransformation(init, update)
    return transformation if mask is None else optax.masked(transformation, mask)


def _is_penalty(node: Any) -> bool:
    return isinstance(node, Penalty | None)


def _proximal(
    name: str, penalty: Penalty, update: Array, param: Array, step: Any, lam: Any
) -> Array:
    """Where the prox is 0 this is ``-param``, which any float type holds and adds exactly."""
    given = jnp.result_type(param, update)
    if not jnp.issubdtype(given, jnp.floating):
        raise TypeError(f"{name} holds {given}, not real floats; leave it out with mask=")
    dtype = given if given.itemsize >= 4 else np.dtype("float32")
    start = jnp.asarray(param, dtype)
    point = jnp.atleast_1d(start + jnp.asarray(update, dtype))
    point = point if point.ndim <= 2 else point.reshape(len(point), -1)
    try:
        penalty.check(point.shape)
    except ValueError as error:
        raise ValueError(
            f"{name}, of shape {start.shape}, does not suit its penalty: {error}. "
            "Give a penalty for each leaf, or a mask"
        ) from None
    moved = penalty.prox(point, jnp.asarray(step, dtype), jnp.asarray(lam, dtype))
    return (moved.reshape(start.shape).astype(dtype) - start).astype(given)
