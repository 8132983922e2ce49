"""The speed workload as Mooncake and Bailian rows: replayed directly, and converted."""

import json
from pathlib import Path

from benchmarks.harness import KVOPT, Bench

_CACHE = ("--capacity", "1024000blocks", "--json")


def run(bench: Bench) -> None:
    standard = bench.measure(KVOPT, "run", bench.workload(), *_CACHE)
    for name in ("mooncake", "qwen_bailian"):
        path = _rewritten(bench, name)
        direct = bench.measure(KVOPT, "run", path, *_CACHE)
        ratio = direct.yardsticks / standard.yardsticks
        bench.report(f"run {name}", ratio, "x the standard form", at_most=1.25)
        hits = {json.loads(result.stdout)["hit_tokens"] for result in (standard, direct)}
        bench.check(f"  {name} gives the same hits", len(hits) == 1)
        converted = bench.measure(KVOPT, "convert", path, "-o", "converted.jsonl")
        bench.report(f"convert {name}", converted.yardsticks, "yardsticks", at_most=2)


def _rewritten(bench: Bench, name: str) -> Path:
    path = bench.folder / f"w16_{name}.jsonl"
    with bench.workload().open() as events, path.open("w") as rows:
        for number, event in enumerate(map(json.loads, events)):
            time_ms = event["timestamp_ns"] // 10**6
            row = {"timestamp": time_ms, "input_length": event["input_len"]}
            if name == "qwen_bailian":
                row |= {"timestamp": time_ms / 1000, "chat_id": number}
            print(json.dumps(row | {"hash_ids": event["keys"]}, separators=(",", ":")), file=rows)
    return path
