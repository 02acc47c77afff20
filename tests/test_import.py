"""Importing the package leaves the process as it was."""

import subprocess
import sys

SCRIPT = """
import os, sys
import jax

before = dict(jax.config.values), dict(os.environ)
import jstructreg
from jstructreg import *

assert (dict(jax.config.values), dict(os.environ)) == before
optional = {"cvxpy", "matplotlib", "optax", "pandas", "polars", "sklearn"}
assert not optional & set(sys.modules), optional & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # raises once a backend has started

assert not hasattr(jstructreg, "plots")
assert callable(jstructreg.plot.coefficient_path) and "matplotlib" in sys.modules
"""


def test_import_changes_no_setting_starts_no_backend_and_needs_no_optional_package():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
