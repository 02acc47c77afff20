"""Losses: how a linear predictor is scored against the response."""

from jstructreg.losses.base import Loss
from jstructreg.losses.squared import Squared

__all__ = ["Loss", "Squared"]
