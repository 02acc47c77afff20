"""Whether linear classifiers can give a set of points every labelling."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.rules import enforce, finite
from jstructreg.fitting.convert import named_array
from jstructreg.simulate.checks import densified

_BALANCINGS = 100


class Shattering(NamedTuple):
    """Whether a set is shattered, and if it is not, a proof.

    Attributes:
        shattered: Whether every labelling is within reach.
        witness: (n,) labels of -1 and +1 that no classifier gives; ``None`` if there are none.
    """

    shattered: bool
    witness: np.ndarray | None


def shatters(points: Any, *, intercept: bool = False) -> Shattering:
    """Whether for all labels y of -1 and +1 some ``f = points @ coef`` has ``y * f > 0``.

    That is so just when the (n, p) points are linearly independent, or with an intercept,
    affinely. Otherwise the signs of a dependence are out of reach. Points that are dependent
    up to their own rounding count as dependent, whatever the scales of the rows and columns.

    >>> shatters([[0, 0], [0, 1], [1, 0], [1, 1]], intercept=True).witness.tolist()
    [1, -1, -1, 1]
    """
    given, names = named_array("points", densified("points", points))
    if is_traced(given):
        raise TypeError("points must be concrete: call shatters outside jit and vmap")
    if given.ndim != 2:
        raise ValueError(f"points must be (n, p), not {given.shape}; on a line, points[:, None]")
    enforce([finite("points", given)], names)
    if len(given) == 0:
        return Shattering(True, None)
    eps = float(jnp.finfo(given.dtype if given.dtype.kind not in "biu" else float).eps)

    # One more point than there are dimensions is already dependent.
    rows = np.asarray(given[: given.shape[1] + bool(intercept) + 1], float)
    rows, blur = _lifted(rows) if intercept else (rows, 1.0)
    rows = _balanced(rows)
    padded = np.pad(rows, ((0, 0), (0, max(len(rows) - rows.shape[1], 0))))
    left, values, _ = np.linalg.svd(padded, full_matrices=False)
    rounding = min(2 * eps * np.linalg.norm(rows * blur), eps**0.5)
    if values[-1] > rounding + 4 * len(rows) * np.finfo(float).eps * values[0]:
        return Shattering(True, None)
    dependence = left[:, -1] * np.copysign(1, left[0, -1])
    witness = np.ones(len(given), int)
    witness[: len(rows)] = np.where(dependence < 0, -1, 1)
    return Shattering(False, witness)


def _lifted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points near 0 with a column of ones, and how much the shift magnifies their rounding."""
    moved = rows - np.take_along_axis(rows, np.argmin(np.abs(rows), axis=0)[None], axis=0)
    blur = np.divide(rows, moved, out=np.ones_like(rows), where=moved != 0)
    return np.insert(moved, 0, 1, axis=1), np.insert(blur, 0, 0, axis=1)


def _balanced(rows: np.ndarray) -> np.ndarray:
    """Rows and columns scaled to like lengths, which keeps the signs of every dependence."""
    for step in range(_BALANCINGS):
        for axis in (0, 1):
            sizes = np.linalg.norm(rows, 2 if step else np.inf, axis=axis, keepdims=True)
            rows = rows / np.where(sizes == 0, 1, sizes)
        if step and np.all((sizes == 0) | (sizes > 0.9 * sizes.max())):
            break
    return rows
