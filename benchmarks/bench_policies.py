"""`kvopt run` with each policy that the reference lacks, at the size of configs/lru.json."""

import json

from benchmarks.harness import KVOPT, Bench

POLICIES = ("prefix_lru", "fifo", "lfu", "vllm", "sglang", "lmcache", "adaptive", "optimal")


def run(bench: Bench) -> None:
    command = (KVOPT, "run", bench.workload(), "--bytes-per-token", 65536, "--capacity", "1000GB")
    for policy in POLICIES:
        result = bench.measure(*command, "--policy", policy, "-o", "out", "--json")
        bench.report(policy, result.yardsticks, "yardsticks", at_most=1.5)
        bench.report("  memory", result.peak_mib, "MiB")
        bench.report("  hits", json.loads(result.stdout)["hit_tokens"], "tokens")
