"""One study over several processes. Start it once for each, here as two on this machine:

    python examples/distributed_study.py --process 1 &
    python examples/distributed_study.py --process 0

On several machines, give every process the first one's address as --coordinator.
"""

import argparse

import jax

import jstructreg as jsr

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("--process", type=int, required=True, help="this one's number, from 0")
parser.add_argument("--processes", type=int, default=2)
parser.add_argument("--coordinator", default="127.0.0.1:29400", metavar="ADDRESS:PORT")
args = parser.parse_args()

# By default JAX would listen on every interface, and probe for a cluster.
jax.distributed.initialize(
    args.coordinator,
    args.processes,
    args.process,
    coordinator_bind_address=args.coordinator,
    cluster_detection_method="deactivate",
)

scenario = jsr.simulate.Scenario(
    X=jsr.simulate.Autoregressive(n=100, p=200, rho=0.5),
    coef=jsr.simulate.sparse_coef(200, 10),
    snr=3,
)
study = jsr.simulate.risk_study(
    jax.random.key(0),
    scenario,
    {"scaled": jsr.scaled_lasso},
    replicates=1000,
    mesh=jax.make_mesh((jax.device_count(),), ("replicates",)),
)
print(f"Process {jax.process_index()} has the whole {study}\n{study.summary('prediction_error')}")
