"""Which method solves a problem, and in what sizes. Only shapes and the device decide."""

import math
from typing import Literal, NamedTuple

from jstructreg.backend import device
from jstructreg.losses import Loss
from jstructreg.penalties import Penalty

Method = Literal["fista", "homotopy", "hybrid", "spectral", "prox", "newton"]
"""The hybrid takes FISTA down the Lasso's path, and turns to the homotopy if that gets slow.
Newton's method runs FISTA on a new quadratic in each round."""

SMALL_GRAM = 1024
"""A Gram matrix this wide is cheap enough to form even when it is larger than X."""


def iterative_method(loss: Loss, penalty: Penalty, identity: bool) -> Method:
    """Plain FISTA needs one quadratic and one penalty for the whole path."""
    return "fista" if loss.quadratic and penalty.convex and not identity else "newton"


def exact_method(
    loss: Loss, penalty: Penalty, bounded: bool, identity: bool, weighted: bool, sparse: bool
) -> Method | None:
    if not (loss.quadratic and penalty.convex):
        return None
    if identity:
        return None if weighted else "prox"
    if penalty.separable and penalty.degree == 1:
        return "homotopy"
    if penalty.separable and penalty.degree == 2 and not (bounded or sparse):
        return "spectral"
    return None


def fastest_method(exact: Method, n: int, p: int, sparse: bool, exact_supports: bool) -> Method:
    """The exact methods cost the cube of the rank, so FISTA overtakes them on large problems.

    On a CPU it does not if it would have to go on until every support is exact.
    """
    if exact == "homotopy":
        small = min(n, p) <= (SMALL_GRAM if p <= SMALL_GRAM else 400)
        if small or (exact_supports and device.on_cpu()):
            return exact
        return "hybrid" if device.on_cpu() and not sparse else "fista"
    return exact if exact == "prox" or min(n, p) <= 2048 else "fista"


class Plan(NamedTuple):
    method: Method
    n: int
    p: int
    responses: int
    n_lams: int
    degree: int | None
    """The penalty's. The Lasso keeps at most about n columns, and ridge keeps all."""
    separable: bool = True
    convex: bool = True
    restricts: bool = True
    """Whether the penalty allows a working set."""
    identity: bool = False
    entries: int | None = None
    """How many a sparse X stores."""

    @property
    def size(self) -> int:
        """The entries that a product with X reads."""
        return self.entries or self.n * self.p

    @property
    def is_exact(self) -> bool:
        return self.method in ("homotopy", "spectral", "prox")

    @property
    def is_iterative(self) -> bool:
        return self.method in ("fista", "newton")

    @property
    def workspace(self) -> int:
        """Roughly the bytes that one path needs, in float64."""
        if self.identity:
            return 8 * self.p * self.responses * (4 * self.n_lams + 20)
        rank = 0 if self.method == "newton" else min(self.n, self.p)
        if self.entries:
            rank = min(rank, self.support_room) if self.is_exact else 0
        return 8 * (2 * self.size + 4 * self.p * self.responses * self.n_lams + 4 * rank**2)

    @property
    def window(self) -> int:
        """How many lams FISTA takes together on a Gram matrix."""
        return 1 if device.on_cpu() and self.degree != 2 else self.dense_window

    @property
    def dense_window(self) -> int:
        """The same where its products read all of X."""
        return min(self.n_lams, 10)

    @property
    def slots(self) -> int:
        """The size of the working set; 0 for none, where dense products are no dearer."""
        if self.is_iterative and not (self._gains_by_zeros and self.convex):
            return 0
        if self.method == "newton" and self.p < 3 * self.support_room:
            return 0
        if self.entries and self.is_iterative:  # a slot is then only an index
            return max(self.support_room, self.p // 16)
        return self.support_room

    @property
    def block_gram(self) -> bool:
        """Whether products on the working set go through its Gram matrix."""
        if self.entries:
            return self.is_exact
        return self.method != "newton" and (self.separable or self.slots <= 2 * self.n)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of the smaller sets that a Newton step may choose.

        Each costs compilation, and none pays where the products are dwarfed by the rest of a step.
        """
        columns = self.slots or self.p
        if not self._gains_by_zeros or self.identity or self.entries or columns * self.n < 30_000:
            return ()
        largest = min(columns // 2, self.support_room)
        sizes = (math.ceil(largest / part / 16) * 16 for part in (4, 1.8, 1))
        return tuple(size for size in sizes if size >= 32 and size * self.n >= 9000)

    @property
    def rungs(self) -> tuple[int, ...]:
        """The sizes of the sets of active columns on which derivatives are solved."""
        if not self.restricts or self.degree == 2 or self.identity:
            return ()
        by_rank = self.separable and self.degree == 1 and self.responses == 1
        largest = min(self.support_room, 5 * self.p // 8, 9 * self.n // 8 if by_rank else self.p)
        return tuple(size for size in (largest // 8, largest // 3, largest) if size >= 24)

    @property
    def _gains_by_zeros(self) -> bool:
        return self.restricts and self.degree != 2 and device.on_cpu()

    @property
    def support_room(self) -> int:
        """How many columns to allow for the supports of neighbouring lams."""
        if not self.separable:
            room = 5 * self.n + 96
        elif self.degree == 1 or not self.convex:
            room = 3 * self.n // 2 + 96
        else:
            room = min(2 * self.n, self.n + 2048) + 384
        affordable = max(4096, math.isqrt(self.size // 8))
        return min(room, affordable, self.p)

    @property
    def stretch(self) -> int:
        """How many lams are solved on the working set before they are checked on all columns.

        A sparse product with 16 vectors is quicker than one with 10, as its loop vectorises.
        """
        return min(self.n_lams, 16 if self.entries and self.slots < self.p else 10)

    def forms_gram(self, uses: int) -> bool:
        """Whether the whole Gram matrix repays its cost over ``uses`` paths."""
        if self.p > max(SMALL_GRAM, 0 if self.entries else 2 * self.n) or self.n_lams == 0:
            return False
        if self.method in ("hybrid", "newton"):
            return False
        fits = uses * self.n_lams * self.responses
        if self.method == "spectral":  # it would serve only to evaluate each fit
            return self.p < min(2 * self.n, 2 * fits)
        return self.n * self.p**2 <= 2**31 or uses >= 8 or self.p <= 12 * fits

    def stores_design(self, uses: int) -> bool:
        """Whether the centred X is needed for more than one product."""
        if self.method == "newton":
            return False
        only_gram = self.forms_gram(uses) and self.p < 2 * self.n and self.method != "spectral"
        return uses > 1 or not (only_gram or self.n_lams == 0)
