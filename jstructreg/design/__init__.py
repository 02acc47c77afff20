"""The design: products with X. Centring, scaling and row weights live here and nowhere else."""

from jstructreg.design.dense import Design, centre, shares

__all__ = ["Design", "centre", "shares"]
