"""Estimators built on a fit: the Lasso's repairs, and its constrained form."""
