"""The entries of other packages, one a file. They run in the peers' environment, without JAX."""
