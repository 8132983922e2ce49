"""`kvopt run` on each config of the speed workload, with its output checked."""

import hashlib
import json
from pathlib import Path

from benchmarks.harness import CONFIGS, KVOPT, Bench

TARGETS = json.loads(Path(__file__).with_name("targets.json").read_text())


def run(bench: Bench) -> None:
    for name, target in TARGETS.items():
        result = bench.measure(KVOPT, "run", "-c", CONFIGS / f"{name}.json", "--json")
        bench.report(name, result.yardsticks, "yardsticks", at_most=target["yardsticks"])
        bench.report("  memory", result.peak_mib, "MiB", at_most=target["peak_mib"])
        bench.report("  hits", json.loads(result.stdout)["hit_tokens"], "tokens")
        if target["csv_sha256"]:
            written = (bench.folder / "out/instance_hit_rates.csv").read_bytes()
            matches = hashlib.sha256(written).hexdigest() == target["csv_sha256"]
            bench.check(f"  {name} CSV equals the reference's", matches)
