"""From a user's call to a ``Fit``: input checks, grids, the compiled program, and results."""
