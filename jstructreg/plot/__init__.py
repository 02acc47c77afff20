"""Pictures in matplotlib. Each function draws on ``ax``, or on a new one, and returns it."""

from jstructreg.plot.curves import risk_curve, selection_curve
from jstructreg.plot.paths import coefficient_path, stability_path
from jstructreg.plot.signal import fitted_signal
from jstructreg.plot.study import study_comparison

__all__ = [
    "coefficient_path",
    "fitted_signal",
    "risk_curve",
    "selection_curve",
    "stability_path",
    "study_comparison",
]
