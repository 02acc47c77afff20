"""Certified, batched structured regression in JAX."""

from jstructreg.fitting.api import fit, lambda_max, path
from jstructreg.fitting.exact import ExactPath, exact_path
from jstructreg.fitting.report import ConvergenceWarning
from jstructreg.fitting.result import Fit
from jstructreg.losses import Loss, Squared
from jstructreg.penalties import ElasticNet, Lasso, Penalty, Ridge
from jstructreg.solvers.certificate import Status

__all__ = [
    "ConvergenceWarning",
    "ElasticNet",
    "ExactPath",
    "Fit",
    "Lasso",
    "Loss",
    "Penalty",
    "Ridge",
    "Squared",
    "Status",
    "exact_path",
    "fit",
    "lambda_max",
    "path",
]
