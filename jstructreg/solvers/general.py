"""Any convex loss: Newton's method, and around it the method of multipliers if there is a kink.

That method solves a smooth loss that depends on a multiplier, makes the residual the next
multiplier, and repeats. Each residual is a true dual point of the kinked loss, which alone the
certificate sees. The smoothing narrows as it goes, but need not vanish.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import choose
from jstructreg.design import Block, Vectors
from jstructreg.losses import Loss
from jstructreg.solvers.model import Gauge, Point, Progress
from jstructreg.solvers.newton import Habits
from jstructreg.solvers.proximal_newton import Effort, proximal_step
from jstructreg.solvers.settling import has_escaped, settle
from jstructreg.solvers.smooth import Rows, Scales, Smooth
from jstructreg.solvers.spectral import least_squares
from jstructreg.solvers.term import Term

FIRST_WIDTH = 0.2
NARROWING = 0.85
"""Each update narrows the smoothing so. Faster takes fewer updates, but makes each far harder."""
MAX_UPDATES = 300


class Control(NamedTuple):
    step_size: Array
    habits: Habits
    multiplier: Array | None
    width: Array | None
    """Relative to the scales of eta and of the residual."""
    anchor: Array | None
    """Where a concave penalty was last reweighted. Multipliers need a problem that stays put."""


class General(NamedTuple):
    """The model of the loss. A smooth one has no multiplier, and ``base`` is all there is to it."""

    base: Smooth
    kinked: bool
    origin: Point

    @classmethod
    def of(
        cls, design: Any, loss: Loss, y: Array, offset: Array, intercept: bool, sizes: tuple
    ) -> "General":
        """``offset`` has the shape of eta."""
        risk, zero = loss.risk(y, design.share), jnp.zeros((), offset.dtype)
        base = Smooth(design, risk, offset, intercept, loss.may_escape, Scales(zero, zero), sizes)

        def scaled(rows: Rows) -> Smooth:
            size = base.size(base.per_share(rows.residual))
            return base._replace(scales=Scales(jnp.abs(risk.mean(base.eta(rows))), size))

        nothing = jnp.zeros_like(offset)
        rows = Rows(nothing, nothing[0], nothing, zero, zero, zero, zero)
        if loss.location and intercept:
            rows = rows._replace(intercept=(y - offset)[jnp.argmax(design.share)])
        coef = jnp.zeros((*offset.shape[1:], design.shape[1]), offset.dtype)
        rows = rows._replace(residual=risk.residual(base.eta(rows)))
        model = cls(
            scaled(rows), not loss.smooth, Point(coef, coef, zero, rows._replace(residual=nothing))
        )
        smooth = model._smooth(model.begin(model.origin))
        origin = model._true(smooth.evaluate(coef, nothing, rows))
        return model._replace(base=scaled(origin.rows), origin=origin)

    @property
    def design(self) -> Any:
        return self.base.design

    def evaluate(self, coef: Array) -> Point:
        """With a kink, the intercept and the residual are those of a first smoothing."""
        smooth = self._smooth(self.begin(self.origin))
        return self._true(smooth.evaluate(coef, self.design.vectors.times(coef), self.origin.rows))

    def on_block(self, block: Block, sizes: tuple[int, ...]) -> "General":
        design = self.design._replace(
            vectors=Vectors.of(block.vectors, both=self.origin.coef.ndim > 1)
        )
        base = self.base._replace(design=design, sizes=sizes)
        return General(base, self.kinked, self.origin.on(block))

    def from_block(self, block: Block, points: Point) -> Point:
        """Several points of ``on_block``, on all the columns."""
        residuals = jnp.moveaxis(points.rows.residual, 1, 0)
        pull = self.design.vectors.correlate(residuals.reshape(len(residuals), -1))
        pull = pull.reshape(*points.coef.shape[:-1], -1)
        return points._replace(coef=block.spread(points.coef, pull.shape[-1]), pull=pull)

    def precise(self) -> "General":
        """For the few fits that a block could not finish."""
        return self._replace(base=self.base._replace(sizes=()))

    def losses(self, coef: Array, intercept: Array) -> Array:
        """At each of several fits."""

        def one(coef: Array, intercept: Array) -> Array:
            fitted = self.design.vectors.times(coef)
            return self.base.risk.mean(fitted + self.base.offset + intercept)

        return jax.vmap(one)(coef, intercept)

    def gauge(self, point: Point) -> Gauge:
        base, rows = self.base, point.rows
        eta, noise = base.eta(rows), jnp.abs(rows.noise)
        kink = base.risk.slack(eta, rows.residual, point.loss)

        def slack(shrink: Array) -> Any:
            return base.risk.slack(eta, shrink * rows.residual, point.loss)

        return Gauge(
            base.scales.loss,
            base.scales.residual,
            base.scales.step,
            noise,
            jnp.abs(rows.loss_noise),
            None if kink is None else slack,
            kink if self.kinked and kink is not None else 0.0,
            has_escaped(point),
        )

    def begin(self, point: Point, last: Control | None = None) -> Control:
        scale = self.base.scales.eta
        if last is None:
            habits = Habits(scale, jnp.ones(point.coef.shape[-1], "float32"), jnp.array(True))
            last = Control(jnp.float32(1), habits, None, None, None)
        if not self.kinked:
            return last._replace(habits=last.habits._replace(radius=8 * scale))
        habits, width = last.habits._replace(radius=scale), jnp.full_like(scale, FIRST_WIDTH)
        return Control(last.step_size, habits, point.rows.residual, width, point.coef)

    def improve(
        self, term: Term, lam: Array, point: Point, control: Control, target: Array, budget: Array
    ) -> Progress:
        def advance() -> Progress:
            smooth = self._smooth(control)
            effort = Effort(target, 0.3 if self.kinked else 0.01, budget, control.step_size)
            fixed = term if control.anchor is None else term.majorised(control.anchor, lam)
            step = proximal_step(smooth, fixed, lam, point, control.habits, effort)
            found, whole = (
                self._true(settle(smooth, term, step.point, step.habits)),
                step.length == 1,
            )
            solved = (step.report.solved & whole) | (step.length == 0)
            own = control._replace(step_size=step.report.step_size, habits=step.habits)
            if self.kinked:
                own, solved = self._reconsider(term, lam, found, own, solved)
            return Progress(found, own, step.report.n_steps, solved, whole)

        yes = jnp.array(True)
        return lax.cond(
            budget > 0, advance, lambda: Progress(point, control, jnp.int32(0), ~yes, yes)
        )

    def _reconsider(
        self, term: Term, lam: Array, point: Point, control: Control, solved: Array
    ) -> tuple[Control, Array]:
        """Update the multiplier once the smooth problem's part of the gap is near the kink's.

        Any sooner, the updates can wander for ever. All is solved when they change nothing.
        """
        base, gauge = self.base, self.gauge(point)
        error, whole_error = (
            jnp.max(own.optimality(point.coef, point.pull, lam, gauge.step))
            for own in (term.majorised(control.anchor, lam), term)
        )
        change = base.size(base.per_share(point.rows.residual - control.multiplier))
        share = gauge.kink / (point.loss + term.value(point.coef, lam))
        ready = solved | (
            error <= jnp.minimum(10 * share * jnp.max(jnp.abs(point.pull)), change / 10)
        )
        updated, still = _updated(control, point), change <= 16 * gauge.noise
        if not term.penalty.convex:
            anchor = jnp.where(still | (change <= whole_error), point.coef, control.anchor)
            updated = updated._replace(anchor=anchor)
        return choose(ready, updated, control), solved & still

    def settled(self, term: Term, point: Point, anchor: Array | None = None) -> Point:
        """The least loss along the unpenalised directions, and the active ones of ``anchor``."""
        if not self.kinked:
            return settle(self.base, term, point, self.begin(point).habits, anchor)

        def update(state: tuple[Point, Control, Array]) -> tuple[Point, Control, Array]:
            point, control, count = state
            smooth = self._smooth(control)
            point = smooth.evaluate(point.coef, point.rows.fitted, point.rows)
            point = self._true(settle(smooth, term, point, control.habits, anchor))
            gauge = self.gauge(point)
            done = ~(gauge.kink > gauge.loss_noise)
            return point, _updated(control, point), jnp.where(done, MAX_UPDATES, count + 1)

        start = point, self.begin(point), jnp.int32(0)
        return lax.while_loop(lambda state: state[2] < MAX_UPDATES, update, start)[0]

    def unpenalised(self, term: Term, included: Array) -> Point:
        """The fit on the included columns; of least norm, if there are more of them than rows."""
        everything = term._replace(free=included, flat=None)
        point = self.precise().settled(everything, self.origin)
        n, p = self.design.shape
        if p < n or term.bounds is not None or self.design.is_identity:
            return point
        matrix, response = self.design.matrix, self.design.times(point.coef)
        return point._replace(coef=least_squares(matrix, term.factor, included, response))

    def mixture(self, first: Point, second: Point, share: Array) -> Point:
        point = jax.tree.map(lambda a, b: a + share * (b - a), first, second)
        return point._replace(loss=self.base.risk.mean(self.base.eta(point.rows)))

    def _smooth(self, control: Control) -> Smooth:
        if control.multiplier is None or control.width is None:
            return self.base
        width = control.width * self.base.scales.step
        return self.base._replace(risk=self.base.risk.smoothed(control.multiplier, width))

    def _true(self, point: Point) -> Point:
        """With the kinked loss in place of the smoothed one."""
        if not self.kinked:
            return point
        return point._replace(loss=self.base.risk.mean(self.base.eta(point.rows)))


def _updated(control: Control, point: Point) -> Control:
    """A narrower smoothing would magnify eta's rounding in the residual."""
    narrowest = 0.03 if point.loss.dtype == "float32" else 1e-3
    width = jnp.maximum(NARROWING * control.width, narrowest)  # type: ignore[operator]
    return control._replace(multiplier=point.rows.residual, width=width)
