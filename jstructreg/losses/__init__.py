"""Losses: how a linear predictor is scored against the response."""

from jstructreg.losses.base import Loss
from jstructreg.losses.binary import Hinge, Logistic
from jstructreg.losses.cox import Cox
from jstructreg.losses.huber import Huber
from jstructreg.losses.multinomial import Multinomial
from jstructreg.losses.poisson import Poisson
from jstructreg.losses.quantile import Absolute, Quantile
from jstructreg.losses.squared import Squared

__all__ = [
    "Absolute",
    "Cox",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Multinomial",
    "Poisson",
    "Quantile",
    "Squared",
]
