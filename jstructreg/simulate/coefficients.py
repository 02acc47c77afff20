"""True coefficients. With a key, their places and signs are random; without, they come first."""

from typing import Any

import numpy as np

from jstructreg.fitting.convert import as_array
from jstructreg.fitting.grid import require_count
from jstructreg.fitting.task import shaped
from jstructreg.penalties.groups import Labels
from jstructreg.simulate.checks import concrete
from jstructreg.simulate.draws import words_of


def sparse_coef(p: int, n_nonzero: int, size: Any = 1.0, *, key: Any = None) -> np.ndarray:
    """(p,), zero but for ``n_nonzero`` entries. ``size`` is one number, or one for each.

    >>> sparse_coef(5, 2, size=[3, 1.5]).tolist()
    [3.0, 1.5, 0.0, 0.0, 0.0]
    """
    require_count("p", p)
    return _scattered(p, "columns", n_nonzero, size, key)


def grouped_coef(groups: Any, n_nonzero: int, size: Any = 1.0, *, key: Any = None) -> np.ndarray:
    """Constant within ``n_nonzero`` groups, and zero in the others.

    ``groups`` has a label for each column, as in ``GroupLasso``; groups follow the sorted labels.

    >>> grouped_coef(["b", "a", "c", "a"], 1).tolist()
    [0.0, 1.0, 0.0, 1.0]
    """
    labels = Labels(groups)
    return _scattered(labels.count, "groups", n_nonzero, size, key)[labels.codes]


def piecewise_coef(p: int, levels: Any, *, key: Any = None) -> np.ndarray:
    """(p,), in runs at these levels. The runs are equally long, or with a key cut at random.

    >>> piecewise_coef(6, [0, 2, -1]).tolist()
    [0.0, 0.0, 2.0, 2.0, -1.0, -1.0]
    """
    require_count("p", p)
    levels = concrete("levels", as_array("levels", levels))
    if levels.ndim != 1 or not 1 <= len(levels) <= p:
        raise ValueError(
            f"levels must be a list of 1 to p={p} numbers, not of shape {levels.shape}"
        )
    if key is None:
        return levels[np.arange(p) * len(levels) // p]
    last = np.sort(_generator(key).choice(p - 1, len(levels) - 1, replace=False))
    return levels[np.searchsorted(last, np.arange(p))]


def _scattered(total: int, what: str, n_nonzero: int, size: Any, key: Any) -> np.ndarray:
    require_count("n_nonzero", n_nonzero, least=0)
    if n_nonzero > total:
        raise ValueError(f"n_nonzero={n_nonzero} is more than the {total} {what}")
    values = np.zeros(total)
    values[:n_nonzero] = concrete("size", shaped("size", size, None, (), (n_nonzero,)))
    if key is None:
        return values
    generator = _generator(key)
    values[:n_nonzero] *= generator.choice([-1, 1], n_nonzero)
    return generator.permutation(values)


def _generator(key: Any) -> np.random.Generator:
    return np.random.default_rng(np.asarray(words_of(key)))
