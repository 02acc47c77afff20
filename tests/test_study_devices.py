"""Studies on several CPU devices and on two processes, which talk over loopback alone."""

import ipaddress
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SETUP = """
import sys
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
if len(sys.argv) > 1:
    address, process = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, process, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
import jstructreg as jsr
from jstructreg.simulate import Estimate, Scenario, risk_study

key, X = jax.random.key(0), np.random.default_rng(0).normal(size=(30, 4))
scenario = Scenario(X, [2.0, -1.0, 0.0, 0.0])
mesh = jax.make_mesh((jax.device_count() // 2, 2), ("a", "b"))

def check(estimator, **options):
    study = risk_study(key, scenario, {"a": estimator}, replicates=range(3, 14), **options)
    alone = jax.jit(lambda i: estimator(*scenario.draw(key, i)).coef)
    expected = [np.sum((np.asarray(alone(i)) - scenario.coef) ** 2, axis=-1) for i in range(3, 14)]
    np.testing.assert_allclose(study.metrics["a"]["estimation_error"], expected, rtol=1e-9)
"""
MARGINAL = "check(lambda X, y: Estimate(y @ X / 30), mesh=mesh, batch_size=2)"
SOLVE = (  # two batches of factorisations at once would hang XLA's pool of two threads
    "risk_study(key, Scenario(jsr.simulate.Independent(40, 12), np.ones(12)), "
    "{'a': lambda X, y: Estimate(jax.numpy.linalg.solve(X.T @ X, y @ X))}, "
    "replicates=4000, mesh=mesh)"
)
LASSO = "check(lambda X, y: jsr.path(X, y, lams=[0.5, 0.05]), mesh={})"
SCRIPTS = {"lasso": LASSO.format("mesh"), "no mesh": LASSO.format(None), "solve": SOLVE}


def run_together(*commands):
    processes = [subprocess.Popen([sys.executable, *command]) for command in commands]
    try:
        assert [process.wait(300) for process in processes] == [0] * len(commands)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture
def address():
    """A free port on loopback. JAX gives gloo no address, so gloo binds to the host name's."""
    try:
        found = [entry[4][0] for entry in socket.getaddrinfo(socket.gethostname(), None)]
    except socket.gaierror:
        found = []
    if not found or not all(ipaddress.ip_address(each).is_loopback for each in found):
        pytest.skip("the host name does not resolve to loopback, so gloo would listen elsewhere")
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", [*SCRIPTS.values(), f"jax.set_mesh(mesh); {MARGINAL}"], ids=[*SCRIPTS, "a set mesh"]
)
def test_devices_change_nothing(script):
    run_together(["-c", SETUP + script])


@pytest.mark.parametrize(
    "script",
    [pytest.param(MARGINAL, id="two devices each")]
    + [pytest.param(script, marks=pytest.mark.slow, id=name) for name, script in SCRIPTS.items()],
)
def test_each_process_gets_the_whole_study(script, address):
    run_together(*(["-c", SETUP + script, address, process] for process in "01"))


@pytest.mark.slow
def test_the_example_of_two_processes(address):
    example = Path(__file__).parent.parent / "examples" / "distributed_study.py"
    run_together(*([example, "--coordinator", address, "--process", process] for process in "01"))
