"""What the penalties on groups of columns have in common."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jstructreg.backend.arrays import is_traced, module_of
from jstructreg.backend.rules import Rule
from jstructreg.backend.scans import take
from jstructreg.backend.segments import segment_max, segment_sum
from jstructreg.penalties.base import Description, store_array


class Labels:
    """One label a column, as the static part of a pytree.

    Every call of a jitted function hashes and compares it, so both go through a string of bytes.
    """

    def __init__(self, labels: Any) -> None:
        self._labels = _as_labels(labels)
        self._labels.flags.writeable = False
        try:
            if np.any(missing := (self._labels != self._labels) | (self._labels == None)):  # noqa: E711
                raise ValueError(f"groups[{missing.argmax()}] is missing; {_OWN_LABEL}")
            names, first, codes = np.unique(self._labels, return_index=True, return_inverse=True)
        except TypeError:
            raise ValueError(
                f"groups holds missing labels, or labels of mixed types; {_OWN_LABEL}"
            ) from None
        self.count = len(names)
        self.codes = codes.astype("int32")
        """Each column's place among the sorted labels."""
        self.leaders = first[codes].astype("int32")
        """The first column of each column's group."""
        self._key = self.codes.tobytes() + repr(names.tolist()).encode()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self._key == other._key

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        return self._labels[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._labels, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<{len(self)} columns in {self.count} groups>"


_OWN_LABEL = "give a column that is in no group a label of its own, of the others' type"


def _as_labels(labels: Any) -> np.ndarray:
    if is_traced(labels):
        raise TypeError("groups must be concrete: close over it, or pass the penalty as a whole")
    # NumPy would turn a list of text and numbers into text, and a NaN into the label "nan".
    array = np.array(labels, object) if isinstance(labels, list | tuple) else np.array(labels)
    if array.ndim != 1 or any(isinstance(first, list | range | np.ndarray) for first in array[:1]):
        raise ValueError(
            "groups must hold one label a column, such as [0, 0, 1], not sizes or lists of columns"
        )
    return array


class Groups(NamedTuple):
    """A partition of the rows of ``coef``, in which a group is known by one row, its leader.

    An array with a number for each group is (p,), and has it in the leader's place. So no shape
    depends on the number of groups, and a working set costs only its own size.
    """

    leaders: Array | None
    """For each row, its leader. ``None`` promises that each is alone."""

    def sum(self, values: Array) -> Array:
        values = values if values.ndim == 1 else jnp.sum(values, axis=1)
        return values if self.leaders is None else segment_sum(values, self.leaders)

    def max(self, values: Array) -> Array:
        """For values that are not negative."""
        values = values if values.ndim == 1 else jnp.max(values, axis=1)
        return values if self.leaders is None else segment_max(values, self.leaders)

    def spread(self, values: Array, like: Array) -> Array:
        """Each group's value for all of its rows, shaped to multiply ``like``."""
        values = values if self.leaders is None else take(values, self.leaders)
        return values if like.ndim == 1 else values[:, None]

    def rescale(self, values: Array) -> tuple[Array, Array]:
        """The values over their group's largest magnitude, so safe to square; and that unit."""
        largest = self.max(jnp.abs(lax.stop_gradient(values)))
        unit = jnp.where(largest == 0, 1, largest)
        return values / self.spread(unit, values), unit

    def norms(self, values: Array) -> Array:
        """Euclidean, with a gradient of 0 at 0."""
        values, unit = self.rescale(values)
        return unit * root(self.sum(values * values))

    def restrict(self, columns: Array) -> "Groups":
        if self.leaders is None:
            return self
        former, places = self.leaders[columns], jnp.arange(len(columns), dtype="int32")
        return Groups(jnp.zeros_like(self.leaders).at[former].max(places)[former])


def root(squares: Array) -> Array:
    """The square root, with a gradient of 0 at 0."""
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


class Grouped(Description):
    """A norm described by a label for each column and a weight for each label."""

    groups: Any
    weights: ArrayLike | None

    degree = 1

    def __post_init__(self) -> None:
        if not isinstance(self.groups, Labels | None):
            object.__setattr__(self, "groups", Labels(self.groups))
        store_array(self, "weights")

    def check(self, shape: tuple[int, ...]) -> None:
        if self.groups is None and len(shape) < 2:
            raise ValueError(
                "with groups=None each row of a (p, q) coef is a group, but this coef is a vector; "
                "give groups, one label a column of X, or a y with several responses"
            )
        if self.groups is not None and len(self.groups) != shape[0]:
            raise ValueError(
                f"groups must hold one label a column, {shape[0]}, not {len(self.groups)}"
            )
        count = shape[0] if self.groups is None else self.groups.count
        if (own := np.shape(self.weights)) not in ((), (count,)):  # type: ignore[arg-type]
            raise ValueError(f"penalty.weights must be ({count},), one a group, not {own}")

    def rules(self) -> Iterator[Rule]:
        yield Rule("penalty.weights", self.weights, lambda x: x >= 0, "be 0, positive or inf")

    def group_weights(self, left_out: Array | None = None) -> Any:
        """The weight of each column's group, or one for all."""
        if self.groups is None:
            return 1.0 if self.weights is None else self.weights
        codes = self.groups.codes
        if self.weights is not None:
            weights = module_of(self.weights).asarray(self.weights)
            return weights[codes] if weights.ndim else weights
        if left_out is None:
            return np.sqrt(np.bincount(codes))[codes]
        sizes = jnp.bincount(codes, jnp.where(left_out, 0.0, 1.0), length=self.groups.count)
        return jnp.sqrt(sizes)[codes]

    def lay_out(self, p: int, left_out: Array | None, dtype: Any) -> tuple[Groups, Array]:
        """The groups, and the weight of each column's."""
        leaders = None if self.groups is None else jnp.asarray(self.groups.leaders)
        return Groups(leaders), jnp.broadcast_to(
            jnp.asarray(self.group_weights(left_out), dtype), p
        )
