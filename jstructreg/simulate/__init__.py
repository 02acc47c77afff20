"""Monte-Carlo studies: a scenario, estimators run on its draws, and their risks."""

from jstructreg.simulate.bases import Cosine, Polynomial
from jstructreg.simulate.coefficients import grouped_coef, piecewise_coef, sparse_coef
from jstructreg.simulate.designs import Design, Resampled, SideBySide
from jstructreg.simulate.gaussian import (
    Autoregressive,
    Block,
    Covariance,
    Equicorrelated,
    Independent,
)
from jstructreg.simulate.replicate import Estimate
from jstructreg.simulate.responses import (
    Bernoulli,
    Categorical,
    Contaminated,
    Counts,
    Gaussian,
    Laplace,
    Noise,
    Response,
    StudentT,
    Survival,
)
from jstructreg.simulate.result import Study
from jstructreg.simulate.scenario import Scenario
from jstructreg.simulate.study import risk_study

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Block",
    "Categorical",
    "Contaminated",
    "Cosine",
    "Counts",
    "Covariance",
    "Design",
    "Equicorrelated",
    "Estimate",
    "Gaussian",
    "Independent",
    "Laplace",
    "Noise",
    "Polynomial",
    "Resampled",
    "Response",
    "Scenario",
    "SideBySide",
    "StudentT",
    "Study",
    "Survival",
    "grouped_coef",
    "piecewise_coef",
    "risk_study",
    "sparse_coef",
]
