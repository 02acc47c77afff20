"""Penalties: one file each, against the protocol in ``base``."""

from jstructreg.penalties.base import Penalty
from jstructreg.penalties.elastic_net import ElasticNet
from jstructreg.penalties.lasso import Lasso
from jstructreg.penalties.ridge import Ridge

__all__ = ["ElasticNet", "Lasso", "Penalty", "Ridge"]
