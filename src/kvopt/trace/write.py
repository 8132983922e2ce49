"""Writes events as a standard trace."""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import msgspec
from xopen import xopen

from kvopt.files import OutputFiles, StrPath
from kvopt.trace.event import Kind
from kvopt.trace.trace import Trace


def write_trace(trace: Trace, path: StrPath) -> None:
    """Saves a trace as standard JSONL in time order, compressed if the name says so."""
    with OutputFiles() as files, xopen(files.stage(path), "wb", threads=0) as stream:
        write_rows(standard_rows(trace), stream)


def write_rows(rows: Iterable[dict[str, Any]], stream: BinaryIO) -> None:
    encode = msgspec.json.Encoder().encode
    for row in rows:
        stream.write(encode(row) + b"\n")


def standard_rows(trace: Trace) -> Iterator[dict[str, Any]]:
    instance_ids, block_counts = trace.instance_ids, trace.full_block_counts()
    for event in trace.time_order().tolist():
        kind = Kind(trace.kind[event])
        row = {
            "type": kind.name.lower(),
            "instance_id": instance_ids[trace.instance[event]],
            "trace_id": trace.trace_id(event),
            "timestamp_ns": int(trace.timestamp_ns[event]),
            "keys": trace.keys(event)[: block_counts[event]].tolist(),
        }
        if kind != Kind.WRITE:
            row["input_len"] = int(trace.input_tokens[event])
        if event in trace.queries:
            row |= msgspec.structs.asdict(trace.queries[event])
        if trace.ttl_us[event]:
            row["ttl_us"] = int(trace.ttl_us[event])
        yield row
