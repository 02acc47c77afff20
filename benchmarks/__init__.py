"""The race against other packages: ``python -m benchmarks``. docs/benchmarks.md has the method."""
