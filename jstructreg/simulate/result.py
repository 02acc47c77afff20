"""The outcome of a study, and its tables."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jstructreg.fitting.report import ConvergenceWarning
from jstructreg.fitting.result import summarise
from jstructreg.fitting.table import Table
from jstructreg.solvers.certificate import Status


class Average(NamedTuple):
    """A mean over so many ``replicates``, and its Monte-Carlo standard error: () or (lams,)."""

    mean: np.ndarray
    se: np.ndarray
    replicates: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counted: np.ndarray) -> "Average":
        count = counted.sum(axis=0)
        with np.errstate(all="ignore"):  # too few replicates give NaN
            mean = np.sum(values, axis=0, dtype=float, where=counted) / count
            squares = np.sum((values - mean) ** 2, axis=0, where=counted)
            return cls(mean, np.sqrt(squares / (count - 1) / count), count)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study:
    """What ``risk_study`` measured, in NumPy arrays.

    Attributes:
        metrics: ``metrics[estimator][metric]`` is (replicates,), or (replicates, lams) for a path.
            Where a fit failed, every metric but ``"lam"`` is NaN.
        status: ``status[estimator]`` holds each fit's ``Status``, in the same shape.
        replicates: The index of each replicate.
        key: The two words of the study's key.
        fingerprint: Some sums over the scenario, by which ``join`` tells it from another.
    """

    metrics: dict[str, dict[str, np.ndarray]]
    status: dict[str, np.ndarray]
    replicates: np.ndarray
    key: np.ndarray
    fingerprint: np.ndarray

    @property
    def failed(self) -> dict[str, int]:
        """How many fits of each estimator did not converge."""
        return {name: int(np.sum(~self._converged(name))) for name in self.status}

    def values(self, estimator: str, metric: str = "prediction_error") -> np.ndarray:
        """``metrics[estimator][metric]``, or an error that lists the names."""
        if estimator not in self.metrics:
            raise ValueError(f"the study has no estimator {estimator!r}, only {list(self.metrics)}")
        if metric not in (measured := self.metrics[estimator]):
            raise ValueError(f"the study has no metric {metric!r}, only {list(measured)}")
        return measured[metric]

    def average(
        self, estimator: str, metric: str = "prediction_error", *, warn: bool = True
    ) -> Average:
        """One metric's mean and standard error over the fits that converged; it warns of others."""
        average = Average.of(self.values(estimator, metric), self._converged(estimator))
        if warn:
            self._warn([estimator])
        return average

    def summary(self, *metrics: str) -> Table:
        """Means with their Monte-Carlo standard errors, of these metrics or of all.

        There is a row for each estimator and metric, and for each lam of a path. Fits that failed
        are left out, counted in ``failed``, and warned of.
        """
        parts = []
        for name, measured in self.metrics.items():
            for metric in metrics or measured:
                average = self.average(name, metric, warn=False)
                part = {"estimator": name, "metric": metric, **self._place(name)}
                failed = len(self.replicates) - average.replicates
                parts.append(part | average._asdict() | {"failed": failed})
        self._warn(self.status)
        return _stacked(parts)

    def compare(self, first: str, second: str, metric: str = "prediction_error") -> Table:
        """Two estimators on the replicates where both converged; a path, at each of its lams.

        ``difference`` is the mean of ``first - second``, ``ratio`` is the ratio of the means, and
        ``lower`` is the share of the replicates in which ``first`` is lower. The standard errors
        are paired, so the noise that the two have in common cancels.
        """
        names, count = (first, second), len(self.replicates)
        one, other = (self.values(name, metric).reshape(count, -1) for name in names)
        if one.shape != other.shape and min(one.shape[1], other.shape[1]) > 1:
            raise ValueError(
                f"{first!r} has {one.shape[1]} lams and {second!r} has {other.shape[1]}; "
                "paths are compared lam by lam, so give them grids of one length"
            )
        one, other = np.broadcast_arrays(one.astype(float), other.astype(float))
        both = np.logical_and(*(self._converged(name).reshape(count, -1) for name in names))
        with np.errstate(all="ignore"):
            difference, base = Average.of(one - other, both), Average.of(other, both).mean
            ratio = 1 + difference.mean / base
            ratio_se = Average.of((one - ratio * other) / base, both).se  # the delta method
        self._warn(names)
        part = {"first": first, "second": second, "metric": metric}
        return _stacked([
            part
            | self._place(max(names, key=lambda name: self.status[name].size))
            | {"difference": difference.mean, "se": difference.se}
            | {"ratio": ratio, "ratio_se": ratio_se, "lower": Average.of(one < other, both).mean}
            | {"replicates": difference.replicates, "failed": count - difference.replicates}
        ])  # fmt: skip

    def table(self) -> Table:
        """Every fit: a row for each estimator, replicate and lam, and a column for each metric."""
        parts, words = [], np.array([status.name for status in Status], object)
        for name, status in self.status.items():
            replicate = self.replicates.reshape(-1, *[1] * (status.ndim - 1))
            part = {"estimator": name, "replicate": replicate, **self._place(name)}
            parts.append(part | self.metrics[name] | {"status": words[status]})
        return _stacked(parts)

    @staticmethod
    def join(pieces: Iterable["Study"]) -> "Study":
        """One study from several ranges of its replicates, which it puts in rising order."""
        pieces = list(pieces)
        if not pieces or not all(isinstance(piece, Study) for piece in pieces):
            raise TypeError("join takes a list of at least one Study")
        first = pieces[0]
        for number, piece in enumerate(pieces):
            if difference := first._difference(piece):
                raise ValueError(
                    f"pieces[{number}] and pieces[0] differ in their {difference}; "
                    "the pieces of one study differ only in their replicates"
                )
        indices = np.concatenate([piece.replicates for piece in pieces])
        replicates, order, counts = np.unique(indices, return_index=True, return_counts=True)
        if counts.max() > 1:
            raise ValueError(
                f"replicate {replicates[counts.argmax()]} is in more than one piece and would "
                "count twice; give the pieces ranges that do not overlap"
            )

        def joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(arrays))[order]

        metrics = {
            name: {metric: joined(p.metrics[name][metric] for p in pieces) for metric in measured}
            for name, measured in first.metrics.items()
        }
        status = {name: joined(piece.status[name] for piece in pieces) for name in first.status}
        return Study(metrics, status, replicates, first.key, first.fingerprint)

    def __repr__(self) -> str:
        names = ", ".join(
            repr(name) + (f" ({failed} failed)" if failed else "")
            for name, failed in self.failed.items()
        )
        return f"Study({len(self.replicates)} replicates of {names})"

    def _difference(self, other: "Study") -> str | None:
        def layout(study: Study) -> dict:
            return {n: (set(study.metrics[n]), s.shape[1:]) for n, s in study.status.items()}

        if not np.array_equal(self.key, other.key):
            return "key"
        if self.fingerprint.shape != other.fingerprint.shape or not np.allclose(
            self.fingerprint, other.fingerprint, rtol=1e-5, atol=0
        ):
            return "scenario"
        return None if layout(self) == layout(other) else "estimators, metrics or number of lams"

    def _converged(self, estimator: str) -> np.ndarray:
        return self.status[estimator] == Status.CONVERGED

    def _place(self, estimator: str) -> dict[str, np.ndarray]:
        """The column that numbers a path's lams, if the study has a path."""
        if all(status.ndim == 1 for status in self.status.values()):
            return {}
        return {"lam_index": np.arange(self.status[estimator][0].size)}

    def _warn(self, estimators: Iterable[str]) -> None:
        counts = [
            f"{name!r}: {failed.size} of {self.status[name].size} ({summarise(failed)})"
            for name in estimators
            if (failed := self.status[name][~self._converged(name)]).size
        ]
        if counts:
            message = f"Failed fits are left out, which can bias the means. {'; '.join(counts)}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _stacked(parts: Sequence[dict[str, Any]]) -> Table:
    """One table from parts with the same columns, which broadcast within each part."""
    blocks = [np.broadcast_arrays(*map(_column, part.values())) for part in parts]
    columns = (np.concatenate(arrays, axis=None) for arrays in zip(*blocks, strict=True))
    lists = (column.tolist() if column.dtype == object else column for column in columns)
    return Table(zip(parts[0], lists, strict=True))


def _column(values: Any) -> np.ndarray:
    return np.asarray(values, object if isinstance(values, str) else None)
