"""Results in files. ``docs/saving.md`` gives the format, which every later release must read."""

from jstructreg.storage.api import load, save

__all__ = ["load", "save"]
