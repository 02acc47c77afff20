"""Monte-Carlo studies."""

from jstructreg.simulate.result import Study

__all__ = ["Study"]
