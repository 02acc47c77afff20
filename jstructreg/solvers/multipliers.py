"""The method of multipliers, which reduces a kinked loss to smooth ones.

It solves a smooth loss that depends on a multiplier, makes the residual the next multiplier, and
repeats. Each residual is a true dual point of the kinked loss, which alone the certificate sees.
The smoothing narrows as it goes, but need not vanish.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jstructreg.backend.arrays import choose
from jstructreg.solvers.model import Gauge, Point
from jstructreg.solvers.smooth import Smooth
from jstructreg.solvers.term import Term

FIRST_WIDTH = 0.2
NARROWING, NARROWEST = 0.85, 1e-3
"""Each update narrows the smoothing so. Faster takes fewer updates, but makes each far harder."""
FEW_STEPS, QUICK_NARROWING = 3, 0.5
"""After an easy problem it goes faster, and further."""
LEEWAY, RIDGE_LEEWAY = 10, 300
"""How far the smooth problem's gap may pass the kink's at an update. Ridge forgives errors."""


class Multiplier(NamedTuple):
    residual: Array
    width: Array
    """Relative to the scales of eta and of the residual."""
    anchor: Array
    """Where a concave penalty was last reweighted: the method needs a problem that stays put."""

    @classmethod
    def at(cls, point: Point) -> "Multiplier":
        return cls(point.rows.residual, jnp.full_like(point.loss, FIRST_WIDTH), point.coef)

    def smooth(self, kinked: Smooth) -> Smooth:
        width = self.width * kinked.scales.step
        return kinked._replace(risk=kinked.risk.smoothed(self.residual, width))

    def change(self, kinked: Smooth, point: Point) -> Array:
        return kinked.size(kinked.per_share(point.rows.residual - self.residual))

    def updated(
        self, kinked: Smooth, point: Point, wider: Array | bool = False, easy: Array | bool = False
    ) -> "Multiplier":
        """A narrow smoothing magnifies eta's rounding, so it widens if that is what changes."""
        wider |= self.change(kinked, point) <= 32 * point.rows.noise
        slowly = jnp.maximum(NARROWING * self.width, jnp.minimum(self.width, NARROWEST))
        narrower = jnp.where(easy, QUICK_NARROWING * self.width, slowly)
        width = jnp.where(wider, jnp.minimum(2 * self.width, 2), narrower)
        return Multiplier(point.rows.residual, width, self.anchor)

    def reconsidered(
        self,
        kinked: Smooth,
        gauge: Gauge,
        term: Term,
        lam: Array,
        point: Point,
        solved: Array,
        n_steps: Array,
    ) -> tuple["Multiplier", Array]:
        """The next multiplier, and whether the kinked problem is solved as well as the smooth one.

        An update waits until the smooth problem's part of the gap is near the kink's. Any sooner,
        and the updates can wander for ever.
        """

        def error_of(term: Term) -> Array:
            return jnp.max(term.optimality(point.coef, point.pull, lam, gauge.step))

        change = self.change(kinked, point)
        share = gauge.off_kink(point.loss + term.value(point.coef, lam), 1.0)
        leeway = RIDGE_LEEWAY if term.penalty.degree == 2 else LEEWAY
        # Near rounding the updates no longer mend the weak directions that a rough solve leaves.
        margin = jnp.where(change < 1000 * gauge.noise, 1000, 10)
        allowed = jnp.minimum(leeway * share * jnp.max(jnp.abs(point.pull)), change / margin)
        error = error_of(term.majorised(self.anchor, lam))
        held_back = error <= allowed  # by the kink, and not by the smooth problem's own error
        updated = self.updated(kinked, point, wider=~held_back, easy=n_steps <= FEW_STEPS)
        if not term.penalty.convex:
            settled = ~held_back | (change <= error_of(term))
            updated = updated._replace(anchor=jnp.where(settled, point.coef, self.anchor))
        spent = solved & ~held_back & ((error > 4 * gauge.noise) | (self.width > 1))
        return choose(solved | held_back, updated, self), spent
