"""Formulas of statistical theory: risks, complexities, and the bounds that follow from them."""

from jstructreg.theory.bounds import (
    contraction_bound,
    deviation_bound,
    massart_bound,
    regret_bound,
    sauer_bound,
    vc_bound,
)
from jstructreg.theory.complexity import Complexity, rademacher, rademacher_finite
from jstructreg.theory.linselect import linselect_penalty
from jstructreg.theory.ridge import RidgeRisk, ridge_bias_variance
from jstructreg.theory.shattering import Shattering, shatters
from jstructreg.theory.structural import StructuralRisk, minimise_structural_risk

__all__ = [
    "Complexity",
    "RidgeRisk",
    "Shattering",
    "StructuralRisk",
    "contraction_bound",
    "deviation_bound",
    "linselect_penalty",
    "massart_bound",
    "minimise_structural_risk",
    "rademacher",
    "rademacher_finite",
    "regret_bound",
    "ridge_bias_variance",
    "sauer_bound",
    "shatters",
    "vc_bound",
]
