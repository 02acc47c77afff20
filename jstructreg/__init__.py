"""Certified, batched structured regression in JAX."""

import importlib
from types import ModuleType

from jstructreg import simulate, theory
from jstructreg.estimators.adaptive import adaptive_lasso
from jstructreg.estimators.constrained import fit_constrained
from jstructreg.estimators.gauss import gauss_lasso
from jstructreg.estimators.refit import refit
from jstructreg.estimators.scaled import scaled_lasso
from jstructreg.fitting.api import fit, lambda_max, path
from jstructreg.fitting.exact import ExactPath, exact_path
from jstructreg.fitting.report import ConvergenceWarning
from jstructreg.fitting.result import Fit
from jstructreg.losses import (
    Absolute,
    Cox,
    Hinge,
    Huber,
    Logistic,
    Loss,
    Multinomial,
    Poisson,
    Quantile,
    Squared,
)
from jstructreg.penalties import (
    MCP,
    SCAD,
    ElasticNet,
    FusedLasso,
    GroupLasso,
    Lasso,
    NuclearNorm,
    Penalty,
    Ridge,
    Slope,
    SparseGroupLasso,
)
from jstructreg.selection.criteria import information_criterion
from jstructreg.selection.cross_validation import cross_validate
from jstructreg.selection.linselect import linselect
from jstructreg.selection.result import Selection
from jstructreg.selection.stability import Stability, stability_selection
from jstructreg.solvers.certificate import Status
from jstructreg.storage import load, save

__all__ = [
    "Absolute",
    "ConvergenceWarning",
    "Cox",
    "ElasticNet",
    "ExactPath",
    "Fit",
    "FusedLasso",
    "GroupLasso",
    "Hinge",
    "Huber",
    "Lasso",
    "Logistic",
    "Loss",
    "MCP",
    "Multinomial",
    "NuclearNorm",
    "Penalty",
    "Poisson",
    "Quantile",
    "Ridge",
    "SCAD",
    "Selection",
    "Slope",
    "SparseGroupLasso",
    "Squared",
    "Stability",
    "Status",
    "adaptive_lasso",
    "cross_validate",
    "exact_path",
    "fit",
    "fit_constrained",
    "gauss_lasso",
    "information_criterion",
    "lambda_max",
    "linselect",
    "load",
    "path",
    "refit",
    "save",
    "scaled_lasso",
    "simulate",
    "stability_selection",
    "theory",
]


def __getattr__(name: str) -> ModuleType:
    """``plot`` needs matplotlib, so it is loaded at its first use."""
    if name != "plot":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.plot")
