"""How programs meet JAX and the device. Nothing here knows about regression."""
