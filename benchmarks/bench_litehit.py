"""`kvopt litehit facts` and `query` on the speed workload, and on ten times as much."""

import json
from pathlib import Path

from benchmarks.harness import KVOPT, Bench, Measurement

_BLOCK_BYTES = 2**20
_CAPACITIES_GB = [*range(50, 5000, 50), -1]


def run(bench: Bench) -> None:
    facts, query = _measure(bench, copies=1)
    bench.report("facts", facts.yardsticks, "yardsticks", at_most=0.6)
    bench.report("  memory", facts.peak_mib, "MiB", at_most=250)
    bench.report("query, 100 capacities", query.yardsticks, "yardsticks", at_most=0.5)
    bench.report("  memory", query.peak_mib, "MiB")
    replay = bench.run_once(KVOPT, "run", bench.workload(), "--capacity", "102400blocks", "--json")
    hits_at_100_gb = json.loads(query.stdout)["total_hit_tokens"][_CAPACITIES_GB.index(100)]
    bench.check(
        "  hits equal those of prefix_lru",
        hits_at_100_gb == json.loads(replay.stdout)["hit_tokens"],
    )
    for name, small, large in zip(
        ("facts", "query"), (facts, query), _measure(bench, copies=10), strict=True
    ):
        growth = large.yardsticks / small.yardsticks
        bench.report(f"{name}, ten times the workload", growth, "times the time", at_most=12)
        bench.report("  memory", large.peak_mib / small.peak_mib, "times", at_most=12)


def _measure(bench: Bench, copies: int) -> tuple[Measurement, Measurement]:
    facts = bench.measure(KVOPT, "litehit", "facts", _write_config(bench, copies))
    files = ("out/litehit_facts.csv", "out/hits.jsonl")
    return facts, bench.measure(KVOPT, "litehit", "query", *files, *_CAPACITIES_GB, "--json")


def _write_config(bench: Bench, copies: int) -> Path:
    instance = {
        "instance_id": "instance",
        "instance_group_name": "group",
        "block_size": 16,
        "location_spec_infos": [{"name": "kv", "size": _BLOCK_BYTES}],
        "location_spec_groups": [{"name": "full", "spec_names": ["kv"]}],
    }
    config = {
        "trace_file_path": str(bench.workload(copies)),
        "output_result_path": "out",
        "block_size": 16,
        "instance_groups": [{"name": "group"}],
        "instances": [instance],
    }
    path = bench.folder / "litehit.json"
    path.write_text(json.dumps(config))
    return path
