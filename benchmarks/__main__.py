"""Runs the benchmark suites: every module here named `bench_<suite>`, or the suites given."""

import argparse
import importlib
import sys
from pathlib import Path

from benchmarks.harness import Bench


def main() -> int:
    suites = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites))
    parser.add_argument("--repeats", type=int, default=5, help="runs to take the median of")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for workloads")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites):
        parser.error(f"no such suite: {', '.join(unknown)}")
    bench = Bench(args.folder, args.repeats)
    for suite in args.suites or suites:
        print(f"\n{suite}", flush=True)
        importlib.import_module(f"benchmarks.bench_{suite}").run(bench)
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
