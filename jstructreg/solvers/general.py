"""The model of any convex loss: Newton's method, inside that of multipliers if it has a kink."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jstructreg.backend.arrays import epsilon, zeros_of
from jstructreg.design import Block
from jstructreg.losses import Loss
from jstructreg.solvers.least_norm import least_norm_fit
from jstructreg.solvers.model import Gauge, Point, Progress
from jstructreg.solvers.multipliers import Multiplier
from jstructreg.solvers.newton import Habits
from jstructreg.solvers.proximal_newton import Effort, proximal_step
from jstructreg.solvers.settling import has_escaped, settle
from jstructreg.solvers.smooth import RowState, Scales, Smooth
from jstructreg.solvers.term import Term

MAX_UPDATES = 300


class Control(NamedTuple):
    step_size: Array
    habits: Habits
    multiplier: Multiplier | None


class _Updates(NamedTuple):
    point: Point
    multiplier: Multiplier
    n_updates: Array


class General(NamedTuple):
    base: Smooth
    """With the loss as it is."""
    kinked: bool
    origin: Point

    @classmethod
    def of(
        cls,
        design: Any,
        loss: Loss,
        y: Array,
        offset: Array,
        intercept: bool,
        sizes: tuple,
        spread: Any,
    ) -> "General":
        """``offset`` has the shape of eta, and the ``spread`` of y caps eta's scale."""
        risk, zero = loss.risk(y, design.share), jnp.zeros((), offset.dtype)
        base = Smooth(
            design, risk, offset, intercept, loss.may_escape, Scales(zero, zero, zero), sizes
        )

        def scaled(rows: RowState) -> Smooth:
            size = base.size(base.per_share(rows.residual))
            return base._replace(scales=Scales.of(jnp.abs(risk.mean(base.eta(rows))), size, spread))

        nothing = jnp.zeros_like(offset)
        rows = RowState(nothing, nothing[0], nothing, zero, zero, zero, zero)
        coef = zeros_of((*offset.shape[1:], design.shape[1]), offset.dtype)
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
        design = self.design._replace(vectors=self.design.on(block, both=self.origin.coef.ndim > 1))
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
        eta, loss_noise, kink = base.eta(rows), jnp.abs(rows.loss_noise), None

        def slack(shrink: Any) -> Any:
            return base.risk.slack(eta, shrink * rows.residual, point.loss)

        if self.kinked:
            kink = jnp.maximum(slack(1.0) - loss_noise, 0)
        return Gauge(
            base.scales.loss * (0.9 if self.kinked else 1),  # a smoothed intercept overstates it
            base.scales.residual,
            base.scales.step,
            jnp.abs(rows.noise),
            loss_noise + 4 * epsilon(eta) * jnp.abs(point.loss),
            None if slack(1.0) is None else slack,
            kink,
            4 * base.scales.eta * base.scales.residual,
            has_escaped(point),
        )

    def begin(self, point: Point, last: Control | None = None) -> Control:
        scale = self.base.scales.eta
        if last is None:
            habits = Habits(scale, jnp.ones(point.coef.shape[-1], "float32"), jnp.array(True))
            last = Control(jnp.float32(1), habits, None)
        habits = last.habits._replace(radius=scale if self.kinked else 8 * scale)
        return Control(last.step_size, habits, Multiplier.at(point) if self.kinked else None)

    def improve(
        self, term: Term, lam: Array, point: Point, control: Control, target: Array, budget: Array
    ) -> Progress:
        def advance() -> Progress:
            smooth, multiplier = self._smooth(control), control.multiplier
            fixed = term if multiplier is None else term.majorised(multiplier.anchor, lam)
            effort = self._effort(point, target, budget, control.step_size)
            moved, habits, length, report, _ = proximal_step(
                smooth, fixed, lam, point, control.habits, effort
            )
            found = self._true(settle(smooth, term, moved, habits))
            solved = (report.solved & (length == 1)) | (length == 0)
            if multiplier is not None:
                gauge = self.gauge(found)
                multiplier, solved = multiplier.reconsidered(
                    self.base, gauge, term, lam, found, solved, report.n_steps
                )
            own = Control(report.step_size, habits, multiplier)
            return Progress(
                found, own, report.n_steps, solved, length == 1 if self.kinked else solved
            )

        yes = jnp.array(True)
        return lax.cond(
            budget > 0, advance, lambda: Progress(point, control, jnp.int32(0), ~yes, yes)
        )

    def settled(self, term: Term, point: Point, anchor: Array | None = None) -> Point:
        """The least loss along the unpenalised directions, and the active ones of ``anchor``."""
        if not self.kinked:
            return settle(self.base, term, point, self.begin(point).habits, anchor)

        habits = self.begin(point).habits

        def update(now: _Updates) -> _Updates:
            smooth, last = now.multiplier.smooth(self.base), now.point
            point = smooth.evaluate(last.coef, last.rows.fitted, last.rows)
            point = self._true(settle(smooth, term, point, habits, anchor))
            return _Updates(point, now.multiplier.updated(self.base, point), now.n_updates + 1)

        def unsettled(now: _Updates) -> Array:
            off_kink = self.gauge(now.point).off_kink(now.point.loss, 0.0, roundings=8) > 1
            return (now.n_updates == 0) | (off_kink & (now.n_updates < MAX_UPDATES))

        start = _Updates(point, Multiplier.at(point), jnp.int32(0))
        return lax.while_loop(unsettled, update, start).point

    def unpenalised(self, term: Term, included: Array) -> Point:
        """The fit on the included columns; of least norm, if there are more of them than rows."""
        everything = term._replace(free=included, flat=None)
        point = self.precise().settled(everything, self.origin)
        n, p = self.design.shape
        if p < n or term.bounds is not None or self.design.is_identity:
            return point
        response = self.design.times(point.coef)
        return point._replace(coef=least_norm_fit(self.design, term.factor, included, response))

    def mixture(self, first: Point, second: Point, share: Array) -> Point:
        point = jax.tree.map(lambda a, b: a + share * (b - a), first, second)
        return point._replace(loss=self.base.risk.mean(self.base.eta(point.rows)))

    def _effort(self, point: Point, target: Array, budget: Array, step_size: Array) -> Effort:
        """A step goes as far as Newton's rate can use. Near a kink its quadratic soon fails."""
        noise, size = jnp.abs(point.rows.noise), self.base.scales.residual
        if not self.kinked:
            return Effort(target, lambda error: jnp.minimum(0.01, error / size), budget, step_size)
        # The gap is first order in the error, so the last steps aim below the bound on rounding.
        aim = target - 0.9 * noise
        return Effort(aim, lambda error: jnp.where(error < 8 * noise, 0, 0.3), budget, step_size)

    def _smooth(self, control: Control) -> Smooth:
        return self.base if control.multiplier is None else control.multiplier.smooth(self.base)

    def _true(self, point: Point) -> Point:
        """With the kinked loss in place of the smoothed one."""
        if not self.kinked:
            return point
        return point._replace(loss=self.base.risk.mean(self.base.eta(point.rows)))
