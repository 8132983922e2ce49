"""Small traces and configs for tests. Blocks hold 16 tokens and take 1 GB."""

import csv
import json
from pathlib import Path

import kvopt

SECOND = 10**9
EXACT_LRU = {"shard_count": 1}


def event(kind, keys, seconds=None, instance="i", **fields):
    row = {"type": kind, "instance_id": instance, "keys": list(keys)}
    if kind != "write":
        row["input_len"] = max(1, 16 * len(row["keys"]))
    if seconds is not None:
        row["timestamp_ns"] = round(seconds * SECOND)
    return row | fields


def get(*keys, **fields):
    return event("get", keys, **fields)


def write(*keys, **fields):
    return event("write", keys, **fields)


def request(*keys, **fields):
    return event("request", keys, **fields)


def save_trace(events, path="trace.jsonl"):
    """Events without a time are a second apart."""
    rows = [{"timestamp_ns": (n + 1) * SECOND} | row for n, row in enumerate(events)]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def instance(instance_id="i", policy="lru", params=EXACT_LRU, **fields):
    return {
        "instance_id": instance_id,
        "block_size": 16,
        "bytes_per_token": 2**26,
        "eviction_policy_type": policy,
        "eviction_policy_params": params,
    } | fields


def group(capacity, *instances, strategy=None, **fields):
    """`capacity` is a number of blocks, or a list of them for tiers t0, t1, ..."""
    fields["instances"] = list(instances or [instance()])
    if not isinstance(capacity, list):
        return {"quota_capacity": capacity} | fields
    return {
        "tier_strategy": {"hierarchical_eviction_enabled": True} | (strategy or {}),
        "storages": [
            {"unique_name": f"t{n}", "priority": n, "capacity": size}
            for n, size in enumerate(capacity)
        ],
    } | fields


def config(*groups, **fields):
    paths = {"trace_file_path": "trace.jsonl", "output_result_path": "out"}
    return paths | {"instance_groups": list(groups)} | fields


def save_config(document, path="config.json"):
    Path(path).write_text(json.dumps(document))
    return path


def replay(events, document, **options):
    """Saves both in the working directory, and replays them."""
    save_trace(events)
    loaded = kvopt.load_config(save_config(document))
    return kvopt.replay(kvopt.read_configured_trace(loaded), loaded, **options)


def save_rows(rows, path="log.jsonl"):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def load_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def load_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def mooncake(ids, tokens, ms=0, **fields):
    return {"timestamp": ms, "input_length": tokens, "hash_ids": ids} | fields


def json_places(value):
    """Every (container, key) of a JSON document."""
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys if isinstance(value, list | dict) else ():
        yield value, key
        yield from json_places(value[key])
