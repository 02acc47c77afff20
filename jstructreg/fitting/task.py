"""Check a user's arguments and gather them into one pytree."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jstructreg.backend.arrays import is_traced, module_of
from jstructreg.backend.pytrees import as_pytree
from jstructreg.backend.rules import Rule, enforce, finite, non_negative
from jstructreg.backend.sparse import Compressed
from jstructreg.fitting.convert import (
    Names,
    Numbers,
    as_array,
    as_matrix,
    cast,
    far_origin,
    named_array,
    near_origin,
    working_dtype,
)
from jstructreg.losses import Loss
from jstructreg.penalties import Penalty
from jstructreg.solvers.plan import Method, exact_method, fastest_method, iterative_method


class Rows(NamedTuple):
    """What the design depends on."""

    X: Any
    """The identity has no columns here."""
    sample_weight: Any

    def rules(self) -> Iterator[Rule]:
        yield non_negative("sample_weight", self.sample_weight)
        yield Rule("sample_weight", self.sample_weight, lambda x: (x > 0).any(), "not be all 0")


class Columns(NamedTuple):
    """What the penalty's term depends on."""

    penalty: Penalty
    unpenalized: Any
    bounds: Any

    def rules(self) -> Iterator[Rule]:
        yield from self.penalty.rules()
        if self.bounds is not None:
            yield Rule("bounds[0]", self.bounds[0], lambda x: x <= 0, "be at most 0")
            yield Rule("bounds[1]", self.bounds[1], lambda x: x >= 0, "be at least 0")


class Response(NamedTuple):
    loss: Loss
    y: Any
    offset: Any

    def counted(self, weight: Any) -> Any:
        """y, with 0 in the rows that have no weight."""
        if weight is None:
            return self.y
        module = module_of(self.y, weight)
        return module.where(module.asarray(weight) == 0, 0, module.asarray(self.y).T).T

    def rules(self, weight: Any) -> Iterator[Rule]:
        y = self.counted(weight)
        counted = (
            np.ones(len(y), bool) if weight is None else module_of(weight).asarray(weight) != 0
        )
        yield from self.loss.rules()
        yield finite("y", y)
        yield finite("offset", self.offset)
        yield from self.loss.data_rules(y, counted)
        yield from self.loss.sample_rules(y, counted)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Settings:
    """The options that shape the compiled program."""

    intercept: bool
    standardize: bool
    method: Method
    has_free: bool
    """Whether any column could be unpenalised."""
    has_flat: bool
    """The same for any other direction."""
    identity: bool
    kinds: tuple[type, ...] = ()
    """The classes of the penalty and the loss, which JAX may confuse if a user registered them."""

    def remembered(self) -> "Settings":
        """As a result keeps them, so that the fits of different solvers are the same pytree."""
        return dataclasses.replace(self, method="fista", kinds=())


class Task(NamedTuple):
    rows: Rows
    columns: Columns
    response: Response
    settings: Settings

    @property
    def dtype(self) -> np.dtype:
        return self.rows.X.dtype

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.rows.X, Compressed)

    @property
    def shape(self) -> tuple[int, int]:
        """The design's."""
        n, p = self.rows.X.shape
        return n, n if self.settings.identity else p

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return self.shape[1], *self.response.loss.responses(self.response.y.shape)

    def refuse_weights(self, what: str) -> None:
        if self.rows.sample_weight is not None:
            raise ValueError(f"{what} counts rows, so it cannot take sample_weight")


class Context(NamedTuple):
    """What the program does not see, and its result gets back."""

    X: Any
    """As it was given, for naming a bad value."""
    names: Names | None
    used_offset: bool
    X_origin: np.ndarray | None
    y_origin: np.ndarray | None


def make_task(
    X: Any,
    y: Any,
    penalty: Penalty,
    *,
    loss: Loss,
    intercept: bool = True,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    unpenalized: Any = None,
    bounds: Any = None,
    solver: str = "auto",
    names: Names | None = None,
    exact_supports: bool = False,
) -> tuple[Task, Context]:
    """Raise for a wrong shape, option or concrete value; X's values are left to ``report``.

    ``names`` are those of an earlier fit, to which a data frame's columns are matched.
    ``exact_supports`` prefers the homotopy to a FISTA that would have to go so far.
    """
    _check_kinds(penalty, loss, intercept=intercept, standardize=standardize)
    (y, y_names), identity = named_array("y", y), X is None
    if identity:
        if standardize:
            raise ValueError("X=None has no columns to standardise; pass standardize=False")
        X, intercept = np.zeros((len(y) if y.ndim else 0, 0), bool), False
    X, own_names = as_matrix(X, names)
    names = names or own_names
    n, p = _checked_shape(X, y, identity)
    responses = loss.responses(y.shape)
    y = loss.encode(y)
    dtype = working_dtype(X, y)
    if sample_weight is not None:
        sample_weight = shaped("sample_weight", sample_weight, dtype, (n,))
    if offset is not None:
        offset = shaped("offset", offset, None, (n,), (n, *responses), ())
    penalty, loss = _with_arrays("penalty", penalty, dtype), _with_arrays("loss", loss, dtype)
    penalty.check((p, *responses))

    rows = Rows(X, sample_weight)
    columns = Columns(
        penalty, column_mask(unpenalized, p, names), _bounds(bounds, penalty, p, dtype)
    )
    enforce([*rows.rules(), *columns.rules()])
    enforce(Response(loss, y, offset).rules(sample_weight), y_names)

    used_offset = offset is not None
    if loss.location and isinstance(y, np.ndarray) and isinstance(offset, np.ndarray):
        y, offset = (y.T.astype(float) - offset.T).T, None  # before a cast blurs them
    given, X_origin, y_origin = X, None, None
    intercept = bool(intercept or not (loss.has_intercept or identity))  # centring is then free
    if intercept:
        row = 0 if sample_weight is None or is_traced(sample_weight) else np.argmax(sample_weight)
        X, X_origin = near_origin(X, int(row), dtype)
        y_origin = far_origin(y, int(row), dtype) if loss.location else None
    context = Context(given, names, used_offset, X_origin, y_origin)
    y = y if y_origin is None else y - y_origin

    weights, has_flat = penalty.column_weights(), penalty.may_be_flat()
    has_free = unpenalized is not None or is_traced(weights) or not np.all(np.asarray(weights))
    sparse, weighted = isinstance(X, Compressed), sample_weight is not None
    exact = exact_method(loss, penalty, bounds is not None, identity, weighted, sparse)
    fastest = exact and fastest_method(exact, n, p, sparse, exact_supports)
    method = _method(solver, exact, fastest, iterative_method(loss, penalty, identity))
    task = Task(
        rows._replace(X=cast(X, dtype)),
        columns,
        Response(loss, cast(y, dtype), None if offset is None else cast(offset, dtype)),
        Settings(
            intercept,
            bool(standardize),
            method,
            has_free or has_flat,
            has_flat,
            identity,
            (type(penalty), type(loss)),
        ),
    )
    return task, context


def shaped(name: str, values: Any, dtype: np.dtype | None, *shapes: tuple[int, ...]) -> Numbers:
    """The values as an array of one of these shapes."""
    array = as_array(name, values)
    if array.shape not in shapes:
        allowed = " or ".join(
            str(shape) if shape else "one number" for shape in dict.fromkeys(shapes)
        )
        raise ValueError(f"{name} must be {allowed}, but its shape is {array.shape}")
    return array if dtype is None else cast(array, dtype)


def _checked_shape(X: Numbers, y: Numbers, identity: bool) -> tuple[int, int]:
    if X.ndim != 2:
        raise ValueError(f"X must be (rows, columns), not {X.shape}; one column is X[:, None]")
    if identity and (y.ndim not in (1, 2) or y.size == 0):
        raise ValueError(f"y must be a signal, (n,) or (n, responses), not {y.shape}")
    n, p = (len(X), len(X)) if identity else X.shape
    if n == 0 or p == 0:
        raise ValueError(f"X has no {'rows' if n == 0 else 'columns'}: its shape is {X.shape}")
    if y.ndim not in (1, 2) or len(y) != n or y.size == 0:
        raise ValueError(f"y must be ({n},) or ({n}, responses) to match X's rows, not {y.shape}")
    return n, p


def _with_arrays(name: str, tree: Any, dtype: np.dtype) -> Any:
    """A penalty or a loss whose numbers are floats of the data's type.

    The integer arrays of a user's own class may be indices, so only weights are converted.
    """

    def convert(place: tuple, leaf: Any) -> Numbers:
        where = name + jax.tree_util.keystr(place)
        array = as_array(where, leaf)
        is_index = array.ndim > 0 and array.dtype.kind in "biu" and not where.endswith(".weights")
        return array if is_index else cast(array, dtype)

    return jax.tree.map_with_path(convert, as_pytree(tree, (Penalty, Loss)))


def _check_kinds(penalty: Any, loss: Any, **switches: Any) -> None:
    if not isinstance(penalty, Penalty):
        raise TypeError(f"penalty must be an instance such as jsr.Lasso(), not {penalty!r}")
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be an instance such as jsr.Logistic(), not {loss!r}")
    for name, value in switches.items():
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}")


def _method(solver: str, exact: Method | None, fastest: Method | None, iterative: Method) -> Method:
    if solver == "auto":
        return fastest or iterative
    if solver == "fista":
        return iterative
    if solver != "exact":
        raise ValueError(f"solver must be 'auto', 'fista' or 'exact', not {solver!r}")
    if exact is None:
        raise ValueError(
            "solver='exact' exists under the squared loss: for the Lasso, for ridge on a "
            "dense X without bounds, and for X=None without weights; use 'auto'"
        )
    return exact


def column_mask(unpenalized: Any, p: int, names: Names | None) -> Any:
    """A mask of columns, from a mask, indices or names."""
    if unpenalized is None:
        return None
    if isinstance(unpenalized, set | frozenset):
        unpenalized = list(unpenalized)
    module = module_of(unpenalized)
    chosen = module.atleast_1d(module.asarray(unpenalized))
    if chosen.dtype == bool:
        return shaped("unpenalized, as a mask,", chosen, None, (p,))
    if chosen.dtype.kind in "UO":
        for name in chosen.tolist():
            if name not in (names or ()):
                reason = "X has no such column" if names else "only a data frame has names"
                raise ValueError(f"unpenalized names {name!r}, but {reason}")
        return np.isin(names or (), chosen)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise TypeError("unpenalized must be a boolean mask, or a list of indices or of names")
    if len(chosen) == p > 2 and module is np and np.isin(chosen, (0, 1)).all():
        raise ValueError("unpenalized holds only 0 and 1; if it is a mask, make it boolean")
    enforce([Rule("unpenalized", chosen, lambda x: (x >= -p) & (x < p), f"index {p} columns")])
    return module.isin(module.arange(p), module.where(chosen < 0, chosen + p, chosen))


def _bounds(bounds: Any, penalty: Penalty, p: int, dtype: np.dtype) -> Any:
    if bounds is None:
        return None
    if not penalty.separable:
        raise ValueError(f"bounds need a penalty that separates by coordinate, not {penalty!r}")
    outer = (len(bounds),) if isinstance(bounds, list | tuple) else np.shape(bounds)[:1]
    if outer != (2,):
        raise ValueError("bounds must be a pair (lower, upper), such as (0, None)")
    return tuple(
        shaped(f"bounds[{i}]", side * np.inf if bounds[i] is None else bounds[i], dtype, (), (p,))
        for i, side in enumerate((-1, 1))
    )
