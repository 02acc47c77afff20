"""``save`` and ``load``."""

import os
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jstructreg.backend.arrays import is_traced
from jstructreg.losses import Loss
from jstructreg.penalties import Penalty
from jstructreg.storage import archive
from jstructreg.storage.parts import Mismatch, Own
from jstructreg.storage.results import KINDS


def save(path: str | os.PathLike, result: Any) -> None:
    """Write a ``Fit``, ``ExactPath``, ``Selection``, ``Stability`` or ``Study`` to one ``.npz``.

    The file is exactly ``path``, with no suffix added. It appears whole or not at all, and a save
    that fails leaves an earlier file as it was. It holds numbers and text, and no pickle.

    >>> import tempfile
    >>> import jstructreg as jsr
    >>> X, y = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]], [4.0, -2.0, 1.0, 1.0]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/fit.npz", jsr.fit(X, y, lam=0.5))
    ...     print(load(f"{folder}/fit.npz").table())
    feature  coef
         x0     2
    """
    path = _checked_path(path)
    name = next((name for name, kind in KINDS.items() if isinstance(result, kind.record)), None)
    if name is None:
        records = ", ".join(kind.record.__name__ for kind in KINDS.values())
        raise TypeError(f"result must be one of {records}, not {type(result).__name__}")
    if is_traced(result):
        raise TypeError("result is traced; return it from jit or vmap, and save it outside")
    archive.write(path, {"kind": name, **KINDS[name].describe(result)})


def load(
    path: str | os.PathLike, *, penalty: Penalty | None = None, loss: Loss | None = None
) -> Any:
    """Read what ``save`` wrote. It runs no code from the file, and imports nothing that it names.

    A file that is damaged, is not one of ours, or has a newer format raises ``ValueError``.
    With x64 off, float64 arrays come back exact as NumPy's, with a warning.

    Args:
        penalty: If the fit used a class of your own: an instance, made as that one was. Its floats
            and arrays are replaced by the saved ones.
        loss: The same for a loss of your own.
    """
    path = _checked_path(path)
    content = archive.read(path)
    try:
        with jax.enable_x64(True):
            result = KINDS[content["kind"]].rebuild(content, Own(penalty, loss))
    except Mismatch as error:
        raise ValueError(f"{path} {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise archive.damaged(path, error) from error
    return result if content["kind"] == "study" else _on_device(path, result)


def _checked_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the first argument must be the file's path, not a {type(path).__name__}")
    return os.fsdecode(path)


def _on_device(path: str, result: Any) -> Any:
    """JAX's arrays, but NumPy's wherever JAX would round."""

    def would_round(leaf: Any) -> bool:
        return jax.dtypes.canonicalize_dtype(leaf.dtype) != leaf.dtype

    if any(would_round(leaf) and leaf.dtype.kind == "f" for leaf in jax.tree.leaves(result)):
        warnings.warn(
            f"{path} holds float64, but x64 is off. Its arrays are exact, as NumPy's, but predict "
            "and refit will round to float32; call jax.config.update('jax_enable_x64', True) first",
            stacklevel=3,
        )
    return jax.tree.map(lambda x: np.asarray(x) if would_round(x) else jnp.asarray(x), result)
