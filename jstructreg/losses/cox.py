"""Cox's partial likelihood. With the rows in order of falling time, a risk set is a prefix."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jstructreg.backend.arrays import is_traced
from jstructreg.backend.pytrees import register
from jstructreg.backend.rules import Rule
from jstructreg.losses.base import Loss
from jstructreg.losses.risk import Curvature


@register
@dataclasses.dataclass(frozen=True)
class Cox(Loss):
    """``log(sum(exp(eta[time >= time[i]]))) - eta[i]`` for each event i, and 0 if censored.

    y is (n, 2): the time, then 1 for an event or 0 for censoring. That formula is Breslow's rule
    for ties. By Efron's, the k-th of d tied events, from k = 0, leaves k / d of each of the d out
    of its sum. Weights act as in R's survival, once rescaled to a mean of 1 where they are not 0.

    >>> y = jnp.array([[1.0, 1.0], [2.0, 1.0], [3.0, 0.0]])
    >>> print(*(f"{size:.0f}" for size in jnp.exp(Cox().value(y, jnp.zeros(3)))))
    3 2 1
    """

    ties: str = dataclasses.field(default="efron", metadata={"static": True})

    has_intercept = False
    may_escape = True

    def __post_init__(self) -> None:
        if self.ties not in ("efron", "breslow"):
            raise ValueError(f"ties must be 'efron' or 'breslow', not {self.ties!r}")

    def value(self, y: Array, eta: Array) -> Array:
        return len(y) * self.risk(y, jnp.full(len(y), 1 / len(y), eta.dtype)).terms(eta)

    def residual(self, y: Array, eta: Array) -> Array:
        return len(y) * self.risk(y, jnp.full(len(y), 1 / len(y), eta.dtype)).residual(eta)

    def response(self, eta: Array) -> Array:
        """The relative risk."""
        return jnp.exp(eta)

    def strata(self, y: Array) -> Array:
        return y[:, 1]

    def outranks(self, row: Array, y: Array) -> Array:
        """Harrell's pairs: an event, and a row that was seen to outlive it."""
        outlived = jnp.where(y[:, 1] > 0, y[:, 0] > row[0], y[:, 0] >= row[0])
        return (row[1] > 0) & outlived

    def risk(self, y: Array, share: Array) -> "CoxRisk":
        counted, rows = share > 0, jnp.arange(len(y), dtype="int32")
        time, event = jnp.where(counted, y[:, 0], -jnp.inf), counted & (y[:, 1] > 0)
        time, event, order = lax.sort((-time, event, rows), num_keys=2)
        starts = (rows == 0) | (time != _previous(time)) | (event != _previous(event))
        in_tie = _RunningSum.of((~starts).astype(share.dtype))
        ends = -jnp.sort(jnp.where(jnp.roll(starts, -1), -rows, 1))
        tie = jnp.sum(starts, dtype="int32") - jnp.cumsum(starts, dtype="int32")

        share = share[order]
        event_share = jnp.where(event, share, 0)
        count, tied_share = in_tie(jnp.stack([jnp.ones_like(share), event_share]))
        size = count[ends[tie]]
        return CoxRisk(
            order=order,
            place=jnp.argsort(order).astype("int32"),
            tie=tie,
            ends=ends,
            in_tie=in_tie,
            weight=share * jnp.sum(counted, dtype=share.dtype),
            event_share=event_share,
            tied_share=tied_share[ends[tie]] / size,
            left_out=(count - 1) / size * (self.ties == "efron"),
        )

    def responses(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != 2 or shape[1] != 2:
            raise ValueError(
                f"y must have shape ({shape[0]}, 2) for the Cox loss, not {shape}; "
                "pass np.column_stack([time, event])"
            )
        return ()

    def encode(self, y: Any) -> Any:
        """Only the order of the times matters, so their ranks can stand for them."""
        if is_traced(y) or np.shape(y)[1:] != (2,):
            return y
        ranked = np.array(y, float)
        finite = np.isfinite(ranked[:, 0])
        times, ranks = np.unique(ranked[finite, 0], return_inverse=True)
        with np.errstate(over="ignore"):
            rounded = times.astype("float32")
        if np.isfinite(rounded).all() and (rounded[1:] > rounded[:-1]).all():
            return y
        ranked[finite, 0] = ranks
        return ranked

    def data_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        is_time = np.array([True, False])
        demand = "hold the time, then 1 for an event or 0 for censoring, in each row"
        yield Rule("y", y, lambda y: (y == 0) | (y == 1) | is_time, demand)

    def sample_rules(self, y: Any, counted: Any) -> Iterator[Rule]:
        demand = "hold an event, but every row that has any weight is censored"
        yield Rule("y", y, lambda y: ((y[:, 1] > 0) & counted).any(), demand)


class CoxRisk(NamedTuple):
    """The rows by falling time, with censorings before tied events and rows of no share last.

    A tie is a run of rows with one time and one outcome. Ties are numbered by rising time, so
    that each one's risk set is the next one's and its own rows.
    """

    order: Array
    place: Array
    """The inverse of ``order``. The fields below are in sorted order."""
    tie: Array
    ends: Array
    """The last row of each tie, padded with -1 to length n."""
    in_tie: "_RunningSum"
    weight: Array
    event_share: Array
    tied_share: Array
    """The mean of ``event_share`` over the row's tie."""
    left_out: Array
    """Efron's k / d."""

    def terms(self, eta: Array) -> Array:
        """Each row's part of the mean."""
        sets = _RiskSets(self, eta)
        terms = self.tied_share * jnp.log(sets.total) + self.event_share * sets.shortfall
        return _take(terms, self.place)

    def mean(self, eta: Array) -> Array:
        return jnp.sum(self.terms(eta))

    def residual(self, eta: Array) -> Array:
        return _take(self.event_share, self.place) - _RiskSets(self, eta).expected()

    def curvature(self, eta: Array) -> Curvature:
        """Each event adds the covariance matrix of one row drawn from its risk set."""
        sets, left, kept = _RiskSets(self, eta), self.left_out, 1 - self.left_out
        expected, scale = sets.expected(), self.tied_share / sets.total / sets.total
        on_whole, mixed, on_rest = self.over_ties(
            scale * jnp.stack([kept**2, kept * left, left**2])
        )

        def times(move: Array) -> Array:
            whole, rest = sets.collect(_take(move, self.order))
            spread = sets.spread(on_whole * whole + mixed * rest, mixed * whole + on_rest * rest)
            return jnp.where(expected > 0, expected * move, 0) - spread

        return Curvature(times, expected)

    def slack(self, eta: Array, residual: Array, mean: Array) -> None:
        return None

    def smoothed(self, residual: Array, width: Array) -> "CoxRisk":
        return self

    def over_ties(self, values: Array) -> list[Array]:
        """For each of several arrays, the sum over each tie."""
        return [jnp.where(self.ends < 0, 0, _take(sums, self.ends)) for sums in self.in_tie(values)]


class _RiskSets:
    """Sums of ``weight * exp(eta)`` over the risk sets.

    Each is in units of its own largest ``exp(eta)``, so none overflows or vanishes. Efron's sets
    are mixtures of a tie's whole set and the rest without the tie, so nothing is subtracted.
    """

    def __init__(self, risk: CoxRisk, eta: Array) -> None:
        eta = _take(eta, risk.order)
        eta = jnp.where(risk.weight > 0, eta, eta[0])
        tie_peak = _take(_running_max(lax.stop_gradient(eta)), risk.ends)
        peak, has_next = _take(tie_peak, risk.tie), jnp.arange(len(eta)) < risk.tie[0]

        self.risk, self.shortfall = risk, peak - eta
        self.hazard = risk.weight * jnp.exp(-self.shortfall)
        self.next_unit = jnp.where(has_next, jnp.exp(_next(tie_peak) - tie_peak), 0)
        self.over_rows = _RunningSum.of(jnp.exp(jnp.minimum(_previous(peak) - peak, 0)))
        self.over_sets = _RunningSum.of(_previous(self.next_unit))
        self.own_hazard, self.own_tie = _take(self.hazard, risk.place), _take(risk.tie, risk.place)
        whole, rest = (_take(sums, risk.tie) for sums in self.collect(1.0))
        self.total = (1 - risk.left_out) * whole + risk.left_out * rest

    def collect(self, values: Array | float) -> tuple[Array, Array]:
        """For each tie, the sum of ``hazard * values`` over its whole set and over the rest."""
        sums = self.over_rows(jnp.where(self.hazard > 0, self.hazard * values, 0))
        whole = _take(sums, self.risk.ends)
        return whole, self.next_unit * _next(whole)

    def spread(self, whole: Array, rest: Array) -> Array:
        """The transpose of ``collect``, with the rows back in their own order."""
        sums = self.over_sets(whole + _previous(self.next_unit * rest))
        return self.own_hazard * _take(sums, self.own_tie)

    def expected(self) -> Array:
        """The share of the events that the model expects of each row."""
        left, rate = self.risk.left_out, self.risk.tied_share / self.total
        return self.spread(*self.risk.over_ties(rate * jnp.stack([1 - left, left])))


class _RunningSum(NamedTuple):
    """``sums[i] = decay[i] * sums[i - 1] + values[i]`` on the last axis, by Hillis and Steele.

    Its log2(n) vector passes beat n dependent steps even on a CPU, and round off less.
    """

    decays: Array
    """For each pass, the product of the decays that it reaches over."""

    @classmethod
    def of(cls, decay: Array) -> "_RunningSum":
        def double(padded: Array, reach: Array) -> tuple[Array, Array]:
            return _pass(padded, reach, lax.mul), padded[len(decay) :]

        return cls(lax.scan(double, _pad(decay, 0), _reaches(decay))[1])

    def __call__(self, values: Array) -> Array:
        def add(padded: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            reach, decay = step
            return _pass(padded, reach, lambda own, earlier: own + decay * earlier), None

        padded = lax.scan(add, _pad(values, 0), (_reaches(values), self.decays))[0]
        return padded[..., values.shape[-1] :]


def _running_max(values: Array) -> Array:
    def widen(padded: Array, reach: Array) -> tuple[Array, None]:
        return _pass(padded, reach, lax.max), None

    return lax.scan(widen, _pad(values, -np.inf), _reaches(values))[0][len(values) :]


def _reaches(values: Array) -> Any:
    return 2 ** np.arange(max(values.shape[-1] - 1, 1).bit_length(), dtype="int32")


def _pad(values: Array, filler: float) -> Array:
    return jnp.concatenate([jnp.full_like(values, filler), values], axis=-1)


def _pass(padded: Array, reach: Array, join: Callable[[Array, Array], Array]) -> Array:
    """Join each value to the one that stands ``reach`` places before it."""
    n, axis = padded.shape[-1] // 2, padded.ndim - 1
    earlier = lax.dynamic_slice_in_dim(padded, n - reach, n, axis, allow_negative_indices=False)
    return lax.dynamic_update_slice_in_dim(padded, join(padded[..., n:], earlier), n, axis)


def _previous(values: Array) -> Array:
    return jnp.pad(values[:-1], (1, 0))


def _next(values: Array) -> Array:
    return jnp.pad(values[1:], (0, 1))


def _take(values: Array, rows: Array) -> Array:
    """``values[rows]``, where the padding -1 reads row 0."""
    return values.at[rows].get(mode="clip", wrap_negative_indices=False)
