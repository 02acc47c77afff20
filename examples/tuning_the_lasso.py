"""Tuning the Lasso (Giraud, Huet and Verzelen, 2012): 165 examples, 400 runs each.

The paper's own list of examples was not available, so this one is a reconstruction. Each finished
example is kept in --folder, and the same command resumes.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
from scipy.linalg import block_diag, toeplitz
from tqdm import tqdm

import jstructreg as jsr

jax.config.update("jax_enable_x64", True)

SHAPES = [(100, 50), (100, 100), (100, 1000), (200, 100), (200, 200)]
EXAMPLES = list(itertools.product(SHAPES, range(1, 12), (5, 10, 20)))  # shape, design, SNR
QUANTILES = [0, 0.5, 0.75, 0.9]
TIMED_SHAPES = [(100, 100), (100, 500), (500, 500)]
PUBLISHED = {  # the quantiles, and the seconds at TIMED_SHAPES in R on the authors' machine
    "10-fold CV": ([1.03, 1.11, 1.15, 1.19], [4, 4.8, 300]),
    "LinSelect": ([0.97, 1.03, 1.06, 1.19], [0.21, 0.43, 11]),
    "square-root Lasso": ([1.32, 2.61, 3.37, 11.2], [0.18, 0.4, 6.3]),
}
ORACLES = {"fixed": "the best fixed lam", "run": "each run's best lam"}


def grid(n):
    """For noise of level 1: from above lambda_max to just below the oracles."""
    return np.geomspace(7, 0.05 / np.sqrt(n), 100)


PROCEDURES = {
    "10-fold CV": lambda X, y: jsr.cross_validate(X, y, lams=grid(len(X)), intercept=False),
    "LinSelect": lambda X, y: jsr.linselect(X, y, lams=grid(len(X)), intercept=False),
    "square-root Lasso, universal": lambda X, y: jsr.scaled_lasso(
        X, y, lam="universal", intercept=False
    ),
    "square-root Lasso, quantile": lambda X, y: jsr.scaled_lasso(
        X, y, lam="quantile", intercept=False
    ),
}


def every_procedure(X, y):
    """The oracles read LinSelect's path, so that it is not solved again."""
    fits = {name: procedure(X, y) for name, procedure in PROCEDURES.items()}
    return fits | {"path": fits["LinSelect"].path}


def truth(design, p):
    """The covariance of the leading columns, and the leading coefficients."""

    def ar(size, rho):
        return toeplitz(rho ** np.arange(size))

    def equal(size, rho):
        return rho + (1 - rho) * np.eye(size)

    steps = np.repeat([2.5, 1.5, 0.5], 5)
    decoy = equal(4, 0.23)
    decoy[:3, :3] = equal(3, -0.39)
    return {
        1: (np.eye(1), steps),
        2: (block_diag(ar(15, 0.5), ar(p - 15, 0.5)), steps),
        3: (block_diag(ar(15, 0.95), ar(p - 15, 0.95)), steps),
        4: (ar(p, 0.5), steps),
        5: (ar(p, 0.95), steps),
        6: (np.eye(1), [1.5] * 15),
        7: (decoy, [5.6] * 3),
        8: (ar(8, 0.5), [3, 1.5, 0, 0, 2]),
        9: (ar(8, 0.5), [0.85] * 8),
        10: (equal(40, 0.5), np.repeat([0, 2, 0, 2], 10)),
        11: (block_diag(*[1 + 0.1**2 * np.eye(5)] * 3), [1.5] * 15),
    }[design]


def make_scenario(key, shape, design, snr):
    """Scaled to a noise of level 1, which changes no ratio and lets a shape keep one grid."""
    n, p = shape
    covariance, leading = truth(design, p)
    covariance = block_diag(covariance, np.eye(p - len(covariance)))
    X = np.asarray(jsr.simulate.Covariance(n, covariance).draw(key))
    coef = jsr.simulate.sparse_coef(p, len(leading), size=leading)
    sigma = np.sqrt(np.mean((X @ coef) ** 2) / snr)
    return jsr.simulate.Scenario(X, coef / sigma, sigma=1.0)


def run_example(number, runs, mesh):
    start = time.perf_counter()
    design_key, noise_key = jax.random.split(jax.random.key(number))
    scenario = make_scenario(design_key, *EXAMPLES[number])
    study = jsr.simulate.risk_study(
        noise_key, scenario, {"lasso": every_procedure}, replicates=runs, mesh=mesh, progress=False
    )
    along, curve = study.metrics["lasso.path"]["prediction_error"], study.average("lasso.path").mean
    ends = [0, len(curve) - 1]
    return {
        "risk": {name: float(study.average(f"lasso.{name}").mean) for name in PROCEDURES},
        "oracle": {"fixed": np.nanmin(curve), "run": np.mean(np.nanmin(along, axis=1))},
        "at_an_end": {
            "fixed": int(np.nanargmin(curve) in ends),
            "run": int(np.isin(np.nanargmin(along, axis=1), ends).sum()),
        },
        "chose_the_end": {
            name: int(np.sum(study.metrics[f"lasso.{name}"]["lam"] == grid(len(scenario.X))[-1]))
            for name in ("10-fold CV", "LinSelect")
        },
        "failed": sum(study.failed.values()),
        "fits": sum(status.size for status in study.status.values()),
        "seconds": time.perf_counter() - start,
    }


def time_procedures():
    """The seconds of one plain call, once it is compiled, on design 4 at an SNR of 10."""
    key = jax.random.key(0)
    draws = [make_scenario(key, shape, 4, 10).draw(key) for shape in TIMED_SHAPES]

    def seconds(procedure, X, y):
        return min(timeit.repeat(lambda: jax.block_until_ready(procedure(X, y)), number=1))

    return {name: [seconds(f, *draw) for draw in draws] for name, f in PROCEDURES.items()}


def time_on_one_device():
    """In a process of its own, since this one has a device for each core."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(time_procedures).result()


def kept(file, compute, *arguments):
    """What the file holds, computed first if need be. A file is whole or absent."""
    if not file.exists():
        draft = file.with_suffix(f".{os.getpid()}.tmp")
        draft.write_text(json.dumps(compute(*arguments)))
        draft.replace(file)
    return json.loads(file.read_text())


def print_table(header, ours, published):
    """Each of our rows, and beside it the paper's."""
    print(f"\n| procedure | {' | '.join(header)} | published |\n|{' --- |' * (len(header) + 2)}")
    for name, cells in ours.items():
        theirs = ", ".join(f"{value:g}" for value in PUBLISHED[name.split(",")[0]][published])
        print(f"| {name} | {' | '.join(cells)} | {theirs} |")


def print_ratios(results, runs):
    for oracle, meaning in ORACLES.items():
        print(f"\nRisk over that of {meaning}: quantiles over {len(results)} examples")
        rows = {}
        for name in PROCEDURES:
            ratios = [result["risk"][name] / result["oracle"][oracle] for result in results]
            rows[name] = [f"{value:.2f}" for value in np.quantile(ratios, QUANTILES)]
        print_table([f"{level:.0%}" for level in QUANTILES], rows, published=0)
        outside = sum(result["at_an_end"][oracle] for result in results)
        cases = f"{len(results)} examples" if oracle == "fixed" else f"{runs * len(results):,} runs"
        print(f"\nThis oracle is at an end of the grid in {outside} of {cases}.")
    for name in results[0]["chose_the_end"]:
        print(
            f"{name} chose the last lam in {sum(r['chose_the_end'][name] for r in results)} runs."
        )
    failed, fits, seconds = (
        sum(r[name] for r in results) for name in ("failed", "fits", "seconds")
    )
    print(f"\nFailed fits: {failed:,} of {fits:,}.")
    print(f"The examples took {seconds / 60:.1f} minutes, compilation included.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=400)
    add("--examples", type=int, nargs="+", metavar="NUMBER", help="only these, from 0 to 164")
    add("--no-timings", action="store_true", help="leave out the times at the paper's shapes")
    add("--folder", type=Path, default=Path(__file__).parent.parent / "build" / "tuning_the_lasso")
    args = parser.parse_args()
    numbers = sorted(set(args.examples or range(len(EXAMPLES))))
    if args.runs < 1 or not 0 <= numbers[0] <= numbers[-1] < len(EXAMPLES):
        parser.error("--runs must be at least 1, and --examples from 0 to 164")

    start = time.perf_counter()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    jax.config.update("jax_num_cpu_devices", cores)
    mesh = jax.make_mesh((jax.device_count(),), ("replicates",))
    args.folder.mkdir(parents=True, exist_ok=True)
    results = [
        kept(args.folder / f"{args.runs}-runs-{number}.json", run_example, number, args.runs, mesh)
        for number in tqdm(numbers, unit=" examples")
    ]
    print_ratios(results, args.runs)
    if not args.no_timings:
        timings = kept(args.folder / "timings.json", time_on_one_device)
        rows = {name: [f"{value:.2g}" for value in row] for name, row in timings.items()}
        print(
            "\nSeconds for one call, without compilation; the paper's are in R on its own machine"
        )
        print_table([f"{n} × {p}" for n, p in TIMED_SHAPES], rows, published=1)
    print(f"\nThis command took {(time.perf_counter() - start) / 60:.1f} minutes on {cores} cores.")


if __name__ == "__main__":
    main()
