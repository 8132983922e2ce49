"""Runs the benchmark suites: every module here named `bench_<suite>`, or the suites given."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Bench, run_suite


def main() -> int:
    suites = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites))
    parser.add_argument("--repeats", type=int, default=5, help="runs to take the median of")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for workloads")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites):
        parser.error(f"no such suite: {', '.join(unknown)}")
    # A process for each suite, since a child's peak memory includes its parent's at the fork.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        benches = [(Bench(args.folder, args.repeats), suite) for suite in args.suites or suites]
        missed = [pool.submit(run_suite, *each).result() for each in benches]
    return 1 if any(missed) else 0


if __name__ == "__main__":
    sys.exit(main())
