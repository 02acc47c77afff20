"""The design: products with X. Centring, scaling and row weights live here and nowhere else."""

from jstructreg.design.block import Block
from jstructreg.design.dense import Centring, Design, shares

__all__ = ["Block", "Centring", "Design", "shares"]
