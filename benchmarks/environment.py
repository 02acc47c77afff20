"""The peers' own environment, and the machine on which the race runs."""

import os
import platform
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "benchmarks" / ".work"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# prox-tv is built from source, against the last two.
CONDA_PACKAGES = ("python=3.11", "pip", "r-base", "r-glmnet", "openblas", "liblapacke")
PIP_PACKAGES = ("adelie", "scikit-learn", "celer", "skglm", "sortedl1", "prox_tv", "cvxpy")

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
# The first two can slow the peers. The others would tune JAX, or hide its compilation.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR")


def variables(threads: int | None = None) -> dict[str, str]:
    """The environment variables of a contestant's process."""
    env = {name: value for name, value in os.environ.items() if name not in _UNSET + _THREADS}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))
    return env | (dict.fromkeys(_THREADS, str(threads)) if threads else {})


def install_peers(prefix: Path) -> None:
    """Create the environment, or complete it. adelie pins NumPy below 2, so JAX cannot share it."""
    python = prefix / "bin" / "python"
    if not python.exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise SystemExit("Installing the peers needs micromamba, mamba or conda on PATH.")
        create = [conda, "create", "-y", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*create, *CONDA_PACKAGES], check=True)
    if missing := [name for name in PIP_PACKAGES if name not in _pip_versions(prefix)]:
        env = os.environ | {"LIBRARY_PATH": str(prefix / "lib")}
        subprocess.run([python, "-m", "pip", "install", "numpy<2", *missing], env=env, check=True)


def describe(peers_env: Path | None) -> str:
    """The CPU, its cores, and the versions of all that raced."""
    versions = {name: metadata.version(name) for name in ("jax", "jaxlib")}
    if peers_env:
        glmnet = (peers_env / "lib/R/library/glmnet/DESCRIPTION").read_text()
        versions["glmnet"] = re.findall(r"^Version: (.*)", glmnet, re.MULTILINE)[0]
        versions |= {name: _pip_versions(peers_env)[name] for name in PIP_PACKAGES}
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    packages = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{models[0] if models else platform.machine()}, {CORES} cores; {packages}."


def _pip_versions(prefix: Path) -> dict[str, str]:
    folders = [str(folder) for folder in prefix.glob("lib/python3*/site-packages")]
    return {package.name: package.version for package in metadata.distributions(path=folders)}
