"""Turn what users pass into arrays, on the host and without losing precision."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jax import Array

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.rules import enforce, finite
from jstructreg.backend.sparse import Compressed
from jstructreg.fitting.compress import compressed, is_sparse

Numbers = np.ndarray | Array
Names = tuple[str, ...]


def named_array(
    name: str, values: Any, wanted: Names | None = None
) -> tuple[Numbers, Names | None]:
    """Real numbers as an array, with the column names if they came as a data frame.

    Of a data frame, only the ``wanted`` columns are taken, in that order.
    """
    if nw.dependencies.is_pandas_dataframe(values) and (plain := _plain_pandas(values, wanted)):
        return plain
    if not isinstance(values, Array | np.ndarray | numbers.Number):
        frame = nw.from_native(values, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            frame = frame if wanted is None else _select(name, frame, wanted)
            return _from_frame(name, frame), tuple(map(str, frame.columns))
    array = values if isinstance(values, Array) else _from_other(name, values)
    if not (array.dtype.kind in "biu" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise TypeError(
            f"{name} must hold real numbers, but it is a {type(values).__name__} of "
            f"{array.dtype}; convert or encode it first"
        )
    return array, None


def as_array(name: str, values: Any) -> Numbers:
    return named_array(name, values)[0]


def one_or_several(name: str, values: Any) -> Numbers:
    array = as_array(name, values)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be one number or a list, not of shape {array.shape}")
    return array


def as_matrix(X: Any, wanted: Names | None) -> tuple[Any, Names | None]:
    """``named_array`` for X, which alone may be sparse."""
    return (compressed(X), None) if is_sparse(X) else named_array("X", X, wanted)


def require_finite(X: Any, names: Names | None) -> None:
    if isinstance(X, Compressed):
        enforce([finite("X", X.values)._replace(places=(X.rows, X.columns))], names)
    else:
        enforce([finite("X", X)], names)


def _from_other(name: str, values: Any) -> Numbers:
    if is_sparse(values):
        raise TypeError(f"{name} is a sparse matrix, but only X may be; make it a dense array")
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    if isinstance(values, list | tuple) and is_traced(values):
        return jnp.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype != object or array.ndim == 0 or any(isinstance(x, str) for x in array.flat):
        return array
    try:
        return array.astype(float)
    except TypeError as error:
        raise TypeError(f"{name} must hold real numbers, none missing: {error}") from None


def _select(name: str, frame: nw.DataFrame, wanted: Names) -> nw.DataFrame:
    given = tuple(map(str, frame.columns))
    if given == wanted:
        return frame
    position = {column: j for j, column in enumerate(given)}
    if missing := [column for column in wanted if column not in position]:
        raise ValueError(f"{name} lacks the column {missing[0]!r}, which the fit used")
    for names in (given, wanted):  # labels such as 1 and "1" differ, but their names do not
        if len(set(names)) < len(names):
            twice = next(column for column in names if names.count(column) > 1)
            raise ValueError(f"two columns are named {twice!r}, so {name} cannot be matched")
    return frame[:, [position[column] for column in wanted]]


def _plain_pandas(frame: Any, wanted: Names | None) -> tuple[np.ndarray, Names] | None:
    """A frame that needs no conversion. If it is wide, wrapping it would cost a third of a fit."""
    dtypes, names = frame.dtypes.unique(), tuple(map(str, frame.columns.tolist()))
    numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    if numeric and wanted in (None, names) and frame.columns.is_unique:
        return frame.to_numpy(np.result_type(bool, *dtypes)), names
    return None


def _from_frame(name: str, frame: nw.DataFrame) -> np.ndarray:
    """Plain numbers are taken whole: narwhals's schema of a wide frame costs several fits."""
    if frame.implementation.is_pandas():
        if plain := _plain_pandas(frame.to_native(), None):
            return plain[0]
    elif not frame.select(~(nw.selectors.numeric() | nw.selectors.boolean())).columns:
        values = frame.to_numpy()
        if values.dtype != object:
            return values
    return np.column_stack([_from_column(name, column) for column in frame.iter_columns()])


def _from_column(name: str, column: Any) -> Numbers:
    """A missing value becomes NaN."""
    name, dtype = f"column {column.name!r} of {name}", column.dtype
    if dtype == nw.Object or (dtype == nw.Unknown and column.implementation.is_pandas()):
        return as_array(name, column.to_numpy())
    if not (dtype.is_numeric() or dtype == nw.Boolean):
        raise TypeError(f"{name} holds {dtype}, not numbers; encode or drop it")
    values = column.to_numpy()
    return column.cast(nw.Float64).to_numpy() if values.dtype == object else values


def working_dtype(*arrays: Numbers) -> np.dtype:
    """The float type of the inputs as JAX sees them, and at least float32."""
    floats = [array.dtype for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    wide = not floats or any(dtype.itemsize > 4 for dtype in floats)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def cast(array: Numbers, dtype: np.dtype) -> Numbers:
    if array.dtype == dtype and not getattr(array, "weak_type", False):
        return array
    with np.errstate(over="ignore"):  # reported later, as a value that is not finite
        return array.astype(dtype)


def far_origin(array: Numbers, row: int, dtype: np.dtype) -> np.ndarray | None:
    """What to subtract from columns that a cast would blur, such as 1.7e9 + noise; else None.

    A few rows are enough to tell: at worst a column is shifted needlessly, which is harmless.
    """
    if not isinstance(array, np.ndarray) or np.can_cast(array.dtype, dtype) or dtype.itemsize > 4:
        return None
    anchor = np.nan_to_num(array[row].astype(float), posinf=0, neginf=0)
    sample = np.nan_to_num(array[:: max(len(array) // 16, 1)] - anchor, posinf=0, neginf=0)
    far = np.abs(anchor) / 64 > np.median(np.abs(sample), axis=0)
    far &= np.abs(anchor) != np.clip(np.round(np.abs(anchor)), 1, 64)  # counts and indicators
    return np.where(far, anchor, 0) if far.any() else None


def near_origin(X: Any, row: int, dtype: np.dtype) -> tuple[Any, np.ndarray | None]:
    """X less its ``far_origin``, and that. A sparse X's far columns are among its full ones."""
    if not isinstance(X, Compressed):
        origin = far_origin(X, row, dtype)
        return X if origin is None else X - origin, origin
    if is_traced(X) or not len(full := np.flatnonzero(np.diff(X.starts) == X.n)):
        return X, None
    own = far_origin(X.values[X.starts[full] + np.arange(X.n)[:, None]], row, dtype)
    if own is None:
        return X, None
    origin = np.zeros(len(X.starts))
    origin[full] = own
    return X.holding(X.values - origin[X.columns]), origin[:-1]


def split(array: Numbers, dtype: np.dtype) -> Array:
    """A number of higher precision as the sum of two in ``dtype``, along a new first axis."""
    high = cast(array, dtype)
    return jnp.stack([high, cast(array - high, dtype)])
