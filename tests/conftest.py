"""Tests run with x64 on and choose their precision by the dtype of the data."""

import os
from pathlib import Path

import jax
import numpy as np
import pytest

pytest.register_assert_rewrite("helpers")
jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True, scope="module")
def _forget_programs():
    """Compiled programs would otherwise pile up over the whole run."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64_off():
    """JAX as it comes."""
    with jax.enable_x64(False):
        yield


@pytest.fixture
def data_set():
    """Load a public data set by name from the folder that JSTRUCTREG_DATA gives."""
    folder = os.environ.get("JSTRUCTREG_DATA")
    if not folder:
        pytest.skip("set JSTRUCTREG_DATA to the folder of .npz data sets")
    return lambda name: dict(np.load(Path(folder) / f"{name}.npz"))
