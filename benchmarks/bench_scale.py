"""Half a billion block references, piped in, beside a quarter as many."""

import json
import subprocess

from benchmarks.harness import KVOPT, Bench

COPIES = 56
# Of one copy of the speed workload.
REFERENCES, DISTINCT_BLOCKS = 9_044_013, 5_662_916
LRU = ("--policy", "lru", "--capacity", "1024000blocks", "--json")


def run(bench: Bench) -> None:
    cpu_seconds = []
    for copies in (COPIES // 4, COPIES):
        command = bench.workload_command("/dev/stdout", copies)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as maker:
            assert maker.stdout
            result = bench.run_once(KVOPT, "run", "-", *LRU, stdin=maker.stdout.fileno())
        cpu_seconds.append(result.cpu_seconds)
        bench.report("block references", copies * REFERENCES, "")
        bench.report("  hits", json.loads(result.stdout)["hit_tokens"], "tokens")
        bench.report("  time, with the making of the trace", result.seconds, "s")
        bench.report("  kvopt's processor time", result.cpu_seconds, "s")
        bench.report("  memory", result.peak_mib, "MiB")
        per_block = result.peak_mib * 2**20 / (copies * DISTINCT_BLOCKS)
        bench.report("  for each distinct block", per_block, "bytes", at_most=24)
    bench.report("growth of time", cpu_seconds[1] / cpu_seconds[0] / 4, "of linear", at_most=1.2)
