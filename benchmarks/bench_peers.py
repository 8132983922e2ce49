"""kvopt beside kvcache-simulator and libcachesim: LRU on the speed workload, with equal hits.

The two are installed into an environment of their own, in the benchmark folder. Each gets the same
requests in its own input format, and writing those files is not timed. The rules differ between
them, so kvopt is run once by the rules of each. kvcache-simulator needs a C++ compiler.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import KVOPT, Bench, Measurement

PEERS = ("kvcache-simulator==0.1.3", "libcachesim==0.3.5")
CAPACITY_BLOCKS = 1_024_000
BLOCK_TOKENS = 16
# kvcache-simulator takes its capacity in bytes, and the size of a token from a model.
MODEL, CAPACITY_GB = "llama-3.1-8b", 2000

# libcachesim's oracleGeneral format. LRU does not look at the next access.
_RECORD = np.dtype([("time", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next_access", "<i8")])
_LIBCACHESIM = f"""
import libcachesim as lcs
reader = lcs.TraceReader("w16.oracleGeneral", lcs.TraceType.ORACLE_GENERAL_TRACE)
miss_ratio, _ = lcs.LRU({CAPACITY_BLOCKS}).process_trace(reader)
print(round((1 - miss_ratio) * reader.get_num_of_req()))
"""


def run(bench: Bench) -> None:
    programs = bench.folder / "peers/bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    bench.run_once(programs / "python", "-m", "pip", "install", *PEERS)
    _write_inputs(bench.workload())
    _compare_with_simulator(bench, programs)
    _compare_with_libcachesim(bench, programs)


def _write_inputs(workload: Path) -> None:
    with (
        workload.open() as lines,
        workload.with_suffix(".simulator.jsonl").open("w") as rows,
        workload.with_suffix(".oracleGeneral").open("wb") as binary,
    ):
        for line in lines:
            keys = np.array(json.loads(line)["keys"], np.int64).view(np.uint64)
            # Whole blocks only, or it would add the tokens that have no key to the last block.
            row = {"hash_ids": keys.tolist(), "input_length": len(keys) * BLOCK_TOKENS}
            print(json.dumps(row, separators=(",", ":")), file=rows)
            records = np.ones(len(keys), _RECORD)
            records["id"] = keys
            binary.write(records.tobytes())


def _compare_with_simulator(bench: Bench, programs: Path) -> None:
    command = (
        *(programs / "kvcache-simulator", "run", "--trace", "w16.simulator.jsonl"),
        *("--block-size", BLOCK_TOKENS, "--model", MODEL, "--kv-precision", "bf16_fp16"),
        *("--budgets-gib", CAPACITY_GB, "--policies", "lru", "--format", "json"),
    )
    bench.run_once(*command, "--max-records", 10)  # it compiles its core on first use
    theirs = bench.measure(*command)
    (point,) = json.loads(theirs.stdout)["points"]
    their_hits = point["results"]["lru"]["hitTokens"]
    _report(bench, "kvcache-simulator", theirs, their_hits)
    our_hits = _run_kvopt(bench, "kvopt, after the same warm-up", "--warmup", "50%")
    bench.check("hits equal kvcache-simulator's", our_hits == their_hits)


def _compare_with_libcachesim(bench: Bench, programs: Path) -> None:
    theirs = bench.measure(programs / "python", "-c", _LIBCACHESIM)
    their_hits = int(theirs.stdout) * BLOCK_TOKENS
    _report(bench, "libcachesim, from a binary file", theirs, their_hits)
    our_hits = _run_kvopt(bench, "kvopt, head first as there", "--policy", "lru")
    bench.check("hits equal libcachesim's", our_hits == their_hits)


def _run_kvopt(bench: Bench, name: str, *flags: str) -> int:
    capacity = f"{CAPACITY_BLOCKS}blocks"
    result = bench.measure(KVOPT, "run", bench.workload(), "--capacity", capacity, "--json", *flags)
    hit_tokens = json.loads(result.stdout)["hit_tokens"]
    _report(bench, name, result, hit_tokens)
    return hit_tokens


def _report(bench: Bench, name: str, result: Measurement, hit_tokens: int) -> None:
    bench.report(name, result.yardsticks, "yardsticks")
    bench.report("  memory", result.peak_mib, "MiB")
    bench.report("  hits", hit_tokens, "tokens")
