"""Formulas of statistical theory."""

from jstructreg.theory.linselect import linselect_penalty

__all__ = ["linselect_penalty"]
