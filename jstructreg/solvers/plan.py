"""Which method solves a problem, and in what sizes. Only shapes and the device decide."""

from typing import Literal, NamedTuple

from jstructreg.backend import device
from jstructreg.penalties import Penalty
from jstructreg.solvers.lasso_path import working_size

Method = Literal["fista", "homotopy", "spectral"]

SMALL_GRAM = 1024
"""A Gram matrix this wide is cheap enough to form even when it is larger than X."""


def exact_method(penalty: Penalty, bounded: bool) -> Method | None:
    if penalty.separable and penalty.degree == 1:
        return "homotopy"
    if penalty.separable and penalty.degree == 2 and not bounded:
        return "spectral"
    return None


def fastest_method(exact: Method | None, n: int, p: int) -> Method:
    """The exact methods cost the cube of the rank, so FISTA overtakes them on large problems."""
    if exact == "homotopy":
        return exact if min(n, p) <= (640 if p <= SMALL_GRAM else 256) else "fista"
    return exact if exact is not None and min(n, p) <= 2048 else "fista"


class Plan(NamedTuple):
    method: Method
    n: int
    p: int
    responses: int
    n_lams: int

    @property
    def workspace(self) -> int:
        """Roughly the bytes that one path needs, in float64."""
        rank = min(self.n, self.p)
        return 8 * (2 * self.p * (self.n + 2 * self.responses * self.n_lams) + 4 * rank**2)

    def forms_gram(self, uses: int) -> bool:
        """Whether the whole Gram matrix repays its cost over ``uses`` paths."""
        if self.method == "homotopy":
            return self.p <= max(SMALL_GRAM, working_size(self.n))
        fits = uses * self.n_lams * self.responses
        return self.p <= max(SMALL_GRAM, 2 * self.n) and self.p <= 8 * fits

    @property
    def window(self) -> int:
        """How many neighbouring lams FISTA takes together."""
        return min(self.n_lams, 10 if device.on_cpu() else 25)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The working-set sizes to compile. Fits in lockstep would run them all, so get one."""
        if self.method != "fista" or device.lockstep_width(self.workspace) > 1:
            return (self.p,)
        largest = min(3 * self.n // 2, 2 * self.p // 3)
        sizes = {16 * -(-largest // (16 * share)) for share in (1, 2, 6)}
        return (*sorted(size for size in sizes if 32 <= size <= 0.8 * self.p), self.p)
