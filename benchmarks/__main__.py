"""Race jstructreg against its peers, and rewrite the tables of docs/benchmarks.md."""

import argparse
import contextlib
import pickle
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import cases, markdown
from benchmarks.environment import ROOT, WORK, describe, install_peers
from benchmarks.processes import Processes
from benchmarks.protocol import PICKLE
from benchmarks.race import Race, log
from benchmarks.suites import SUITES


def run_suite(name: str, chosen: list[str], peers_env: Path) -> str | None:
    """The suite's report, or ``None`` if none of its cases could run."""
    suite = SUITES[name]
    results: dict[str, Any] = {}
    notes = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes = Processes(peers_env)
        stack.callback(processes.end)
        for label in chosen:
            log(f"{name}: {label}")
            try:
                case = cases.SUITES[name][label]()
            except FileNotFoundError as error:
                log(f"  skipped: {error}")
                notes.append(f"Skipped {label}: `JSTRUCTREG_DATA` does not hold its data.")
                continue
            file = folder / f"{label}.pickle"
            file.write_bytes(pickle.dumps(case, PICKLE))
            race = Race(case, file, processes, suite.sample, suite.longest_call)
            results[label] = suite.measure(race)
            processes.end("ours")  # so that the next first call is in a fresh process
    if not results:
        return None
    machine = describe(peers_env if suite.peers else None)
    return "\n\n".join([machine, *notes, *suite.report(results)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)}; all by default")
    add("--cases", nargs="+", metavar="CASE", help="run only these, and leave the page as it is")
    add("--peers-env", type=Path, default=WORK / "peers", metavar="DIR", help="created if missing")
    add("--page", type=Path, default=ROOT / "docs" / "benchmarks.md", help="the page to rewrite")
    args = parser.parse_args()

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # ends the workers too

    names = args.suites or list(SUITES)
    if unknown := set(names) - set(SUITES):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {list(SUITES)}")
    labels = [label for name in names for label in cases.SUITES[name]]
    if unknown := set(args.cases or ()) - set(labels):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(dict.fromkeys(labels))}")
    if not args.page.is_file():
        parser.error(f"--page must be an existing file, not {args.page}")
    peers_env = args.peers_env.resolve()
    if any(SUITES[name].peers for name in names):
        install_peers(peers_env)

    for name in names:
        chosen = [label for label in cases.SUITES[name] if label in (args.cases or labels)]
        if report := run_suite(name, chosen, peers_env):
            print(f"## {name}\n\n{report}\n", flush=True)
            if not args.cases:
                markdown.rewrite(args.page, name, report)


if __name__ == "__main__":
    main()
