"""Add rows without weight, so that the folds of a search share one compiled program."""

from typing import Any

import numpy as np
import scipy.sparse

from jstructreg.backend.arrays import extended

_FREE_ENTRIES = 4096
"""So many more entries of X cost no time that could be noticed."""

_sizes: dict[int, list[int]] = {}
"""For each number of columns, the numbers of rows that have been used. Any fixed rounding would
have edges, and folds of n and n + 1 rows would at times fall on both sides of one."""


def padded(X: Any, y: np.ndarray, weight: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray]:
    """The same problem, with a number of rows that similar problems share."""
    n, p = X.shape
    size = _shared_size(n, p)
    weight = np.ones(n) if weight is None else weight
    if scipy.sparse.issparse(X):
        X = X.copy()
        X.resize(size, p)
    else:
        X = extended(X, size)
    return X, extended(y, size), extended(weight, size)


def _shared_size(n: int, p: int) -> int:
    """Up to half as many rows again for a small problem, and about 1% more for a large one."""
    room = max(min(n // 2 + 1, _FREE_ENTRIES // p), n // 128 + 1)
    sizes = _sizes.setdefault(p, [])
    if not (fitting := [size for size in sizes if n <= size <= n + 2 * room + 1]):
        sizes.append(n + room)
    return fitting[0] if fitting else n + room
