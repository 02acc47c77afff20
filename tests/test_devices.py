"""Several CPU devices. Their number is fixed when JAX starts, so each case has its own process."""

import subprocess
import sys

import pytest

SETUP = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from sklearn.linear_model import lasso_path
import jstructreg as jsr

rng = np.random.default_rng(0)
X, Y, lams = rng.normal(size=(30, 8)), rng.normal(size=(4, 30)), np.array([0.2, 0.05, 0.01])
mesh = Mesh(np.array(jax.devices("cpu")), ("r",))
split = lambda array: jax.device_put(array, NamedSharding(mesh, P("r")))
batch = lambda X, Y: jax.vmap(lambda y: jsr.path(X, y, lams=lams, intercept=False).coef)(Y)
expected = [lasso_path(X, y, alphas=lams, tol=1e-14)[1].T for y in Y]
"""
CALLS = {
    "shard_map": "jax.jit(jax.shard_map(batch, mesh=mesh, in_specs=(P(), P('r')), "
    "out_specs=P('r'), check_vma=False))(X, Y)",
    "sharded replicates": "jax.jit(batch)(X, split(Y))",
    "sharded rows": "batch(split(X), Y)",
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_sharding_changes_no_result(call):
    check = f"np.testing.assert_allclose({call}, expected, atol=1e-9)"
    subprocess.run([sys.executable, "-c", SETUP + check], check=True, timeout=300)
