"""One replicate: draw its data, call the estimators, and measure what they return."""

import dataclasses
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jstructreg.backend.arrays import pick
from jstructreg.fitting.result import Fit
from jstructreg.fitting.task import shaped
from jstructreg.selection.result import Selection
from jstructreg.simulate.draws import Stream, stream_key
from jstructreg.simulate.metrics import BUILT_IN, built_in
from jstructreg.simulate.scenario import Scenario
from jstructreg.solvers.certificate import Status

_NEEDS_CONCRETE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class Estimate(NamedTuple):
    """What an estimator of your own returns in place of a ``Fit``. A path adds a first axis.

    Attributes:
        coef: In the shape of the scenario's.
        intercept: () or (q,).
        lam: The level that it used, if any.
        status: A ``Status``. Any other number, or a fit that is not finite, is ``BAD_INPUT``.
    """

    coef: Any
    intercept: Any = 0.0
    lam: Any = np.nan
    status: Any = Status.CONVERGED.value


class Measured(NamedTuple):
    """Of one fit, or of each fit of a path."""

    metrics: dict[str, Any]
    status: Any


@dataclasses.dataclass(frozen=True)
class Call:
    """A user's function of two arguments, and the further ones that it asks for by name."""

    label: str
    function: Callable[..., Any]
    asks: tuple[str, ...]

    @classmethod
    def all_of(
        cls, argument: str, functions: Any, given: str, offered: tuple[str, ...]
    ) -> dict[str, "Call"]:
        if not isinstance(functions, Mapping) or not all(isinstance(n, str) for n in functions):
            raise TypeError(f"{argument} must map names to functions: {{'a': lambda {given}: ...}}")
        calls = {}
        for name, function in functions.items():
            label = f"{argument}[{name!r}]"
            if not callable(function):
                raise TypeError(f"{label} must be a function of ({given}), not {function!r}")
            signature = inspect.signature(function)
            own = signature.parameters
            asks = tuple(n for n in offered if n in own and own[n].default is signature.empty)
            try:
                signature.bind(None, None, **dict.fromkeys(asks))
            except TypeError as error:
                raise TypeError(
                    f"{label} must take ({given}), and then may ask by name for any of "
                    f"{', '.join(offered)}; but: {error}"
                ) from None
            calls[name] = cls(label, function, asks)
        return calls

    def __call__(self, first: Any, second: Any, offers: Mapping[str, Callable[[], Any]]) -> Any:
        try:
            return self.function(first, second, **{name: offers[name]() for name in self.asks})
        except _NEEDS_CONCRETE as error:
            raise TypeError(
                f"{self.label} needs concrete values, but a study runs it under jax.jit and "
                "jax.vmap: write it with jstructreg and jax.numpy, without NumPy, float() or `if` "
                "on the data"
            ) from error
        except Exception as error:
            error.add_note(f"It was raised by {self.label} of the study.")
            raise


class Replicate:
    """The function from a scenario, a key's words and an index to each estimator's ``Measured``."""

    def __init__(self, estimators: Any, metrics: Any) -> None:
        offered = "key", "validation", "scenario"
        self._estimators = Call.all_of("estimators", estimators, "X, y", offered)
        metrics = {} if metrics is None else metrics
        self._metrics = Call.all_of("metrics", metrics, "fit, scenario", ("X", "y", "test", "key"))
        if not self._estimators:
            raise ValueError("estimators is empty; give at least one")
        if taken := set(metrics) & {*BUILT_IN, "estimator", "replicate", "lam_index", "status"}:
            raise ValueError(f"metrics[{min(taken)!r}] has a name that is built in; rename it")

    def __call__(self, scenario: Scenario, words: Array, index: Array) -> dict[str, Measured]:
        def key(stream: Stream) -> Array:
            return stream_key(words, index, stream)

        X, y = scenario.sample(key(Stream.TRAINING))
        for_estimators: dict[str, Callable[[], Any]] = {
            "key": lambda: key(Stream.ESTIMATORS),
            "validation": cache(lambda: scenario.sample(key(Stream.VALIDATION))),
            "scenario": lambda: scenario,
        }
        test = scenario.sample(key(Stream.TEST)) if self._asks("test") else None
        for_metrics = {
            "X": lambda: X,
            "y": lambda: y,
            "test": lambda: test,
            "key": lambda: key(Stream.METRICS),
        }
        measured: dict[str, Measured] = OrderedDict()  # JAX would sort a plain one
        for name, call in self._estimators.items():
            for full_name, fit in _named(name, call(X, y, for_estimators)):
                if full_name in measured:
                    raise ValueError(f"two estimators give a result named {full_name!r}")
                fit = _checked(f"estimators[{full_name!r}]", fit, scenario)
                measured[full_name] = self._measure(fit, scenario, for_metrics)
        return measured

    def _asks(self, offer: str) -> bool:
        return any(offer in call.asks for call in self._metrics.values())

    def _measure(self, fit: Fit | Estimate, scenario: Scenario, offers: Any) -> Measured:
        def own(fit: Fit | Estimate) -> list[Array]:
            calls = self._metrics.values()
            return [_scalar(call.label, call(fit, scenario, offers)) for call in calls]

        def own_at(place: Array) -> list[Array]:
            return own(fit[place] if isinstance(fit, Fit) else pick(fit, place))

        values = built_in(scenario, fit.coef, fit.intercept, fit.lam)
        if self._metrics:
            values += jax.vmap(own_at)(jnp.arange(len(fit.lam))) if fit.lam.ndim else own(fit)
        named = OrderedDict(zip([*BUILT_IN, *self._metrics], values, strict=True))
        return _without_failures(Measured(named, fit.status))


@jax.jit
def _without_failures(measured: Measured) -> Measured:
    metrics, sound = measured.metrics, measured.status == Status.CONVERGED
    kept = ((name, jnp.where(sound | (name == "lam"), x, jnp.nan)) for name, x in metrics.items())
    return Measured(OrderedDict(kept), measured.status.astype("int8"))


def _named(name: str, result: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(result, Mapping) and result:
        for part, value in result.items():
            yield from _named(f"{name}.{part}", value)
    else:
        yield name, result.best if isinstance(result, Selection) else result


def _checked(label: str, result: Any, scenario: Scenario) -> Fit | Estimate:
    if not isinstance(result, Fit | Estimate):
        is_array = isinstance(result, Array | np.ndarray)
        found = f"an array of shape {result.shape}" if is_array else type(result).__name__
        raise TypeError(
            f"{label} must return a Fit, a path or a Selection, but it returned {found}. Return "
            "the whole fit, so that its intercept and its failures count, or wrap coefficients of "
            "your own in jsr.simulate.Estimate(coef, intercept)"
        )
    shape, wanted = jnp.shape(jnp.asarray(result.coef)), scenario.coef.shape
    lams = shape[: -len(wanted)]
    if isinstance(result, Fit):
        lams = result.lam.shape
    if shape != (*lams, *wanted) or len(lams) > 1:
        raise ValueError(
            f"{label} returned coef of shape {shape}, but the scenario's is {wanted}; return one "
            "fit on all the columns of X, or one path of them"
        )
    if isinstance(result, Fit):
        return result
    shapes = {"intercept": (*lams, *wanted[1:]), "lam": lams, "status": lams}
    coef = jnp.asarray(result.coef, scenario.coef.dtype)
    intercept, lam, status = (
        jnp.broadcast_to(shaped(f"{label}'s {name}", getattr(result, name), None, (), own), own)
        for name, own in shapes.items()
    )
    if not jnp.issubdtype(status.dtype, jnp.integer):
        raise TypeError(
            f"{label}'s status must be a jsr.Status, not of {status.dtype}; from a flag, write "
            "jnp.where(converged, jsr.Status.CONVERGED, jsr.Status.MAX_STEPS)"
        )
    finite = (jnp.all(jnp.isfinite(x).reshape(*lams, -1), axis=-1) for x in (coef, intercept))
    sound = jnp.logical_and(*finite) & (status >= 0) & (status < len(Status))
    status = jnp.where(sound, status.astype("int32"), Status.BAD_INPUT.value)
    return Estimate(coef, intercept.astype(coef.dtype), lam.astype(coef.dtype), status)


def _scalar(label: str, value: Any) -> Array:
    return jnp.asarray(shaped(f"what {label} returns for one fit", value, None, ())) * 1.0
