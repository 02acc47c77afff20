"""The design: products with X. Centring, scaling and row weights live here and nowhere else."""

from jstructreg.design.block import Block
from jstructreg.design.dense import Centring, Design, shares
from jstructreg.design.identity import Identity
from jstructreg.design.sparse import SparseDesign
from jstructreg.design.vectors import Vectors

__all__ = ["Block", "Centring", "Design", "Identity", "SparseDesign", "Vectors", "shares"]
