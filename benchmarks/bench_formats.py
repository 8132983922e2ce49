"""The speed workload as Mooncake and Bailian rows: replayed directly, and converted."""

import json
from pathlib import Path
from statistics import median

from benchmarks.harness import KVOPT, Bench

_CACHE = ("--capacity", "1024000blocks", "--json")


def run(bench: Bench) -> None:
    for name in ("mooncake", "qwen_bailian"):
        path = _rewritten(bench, name)
        # In turns, so that both forms meet the same load on the machine. The runs are short.
        pairs = [
            [bench.run_once(KVOPT, "run", trace, *_CACHE) for trace in (bench.workload(), path)]
            for _ in range(3 * bench.repeats)
        ]
        ratio = median(direct.seconds / standard.seconds for standard, direct in pairs)
        bench.report(f"run {name}", ratio, "x the standard form", at_most=1.25)
        hits = {json.loads(result.stdout)["hit_tokens"] for result in pairs[0]}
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
