"""Penalties: one file each, against the protocol in ``base``."""

from jstructreg.penalties.base import Penalty
from jstructreg.penalties.elastic_net import ElasticNet
from jstructreg.penalties.fused_lasso import FusedLasso
from jstructreg.penalties.group_lasso import GroupLasso
from jstructreg.penalties.lasso import Lasso
from jstructreg.penalties.mcp import MCP
from jstructreg.penalties.nuclear_norm import NuclearNorm
from jstructreg.penalties.ridge import Ridge
from jstructreg.penalties.scad import SCAD
from jstructreg.penalties.slope import Slope
from jstructreg.penalties.sparse_group_lasso import SparseGroupLasso

__all__ = [
    "ElasticNet",
    "FusedLasso",
    "GroupLasso",
    "Lasso",
    "MCP",
    "NuclearNorm",
    "Penalty",
    "Ridge",
    "SCAD",
    "Slope",
    "SparseGroupLasso",
]
