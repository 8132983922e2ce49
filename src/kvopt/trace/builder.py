"""Collects events into the columns of a Trace."""

from array import array
from collections.abc import Iterable

import numpy as np

from kvopt.errors import InputError
from kvopt.trace.event import Event, Query
from kvopt.trace.prefix_index import PrefixIndex
from kvopt.trace.trace import Source, Trace, TraceInstance

_NUMBERS_PER_EVENT = 9


def build_trace(events: Iterable[Event], source: Source) -> Trace:
    """An instance's block size is the one that its rows state, if they do."""
    indexes: dict[str, tuple[int, PrefixIndex]] = {}
    block_sizes: dict[str, int] = {}
    numbers = array("q")
    runs = array("i")
    trace_ids: list[str] = []
    queries: dict[int, Query] = {}
    recorded: dict[int, int] = {}
    for event in events:
        if event.instance_id not in indexes:
            indexes[event.instance_id] = len(indexes), PrefixIndex()
        instance, index = indexes[event.instance_id]
        if event.block_size is not None:
            _note_block_size(event, event.block_size, block_sizes, source)
        if event.query is not None:
            queries[len(trace_ids)] = event.query
        if event.recorded_hit_tokens is not None:
            recorded[len(trace_ids)] = event.recorded_hit_tokens
        trace_ids.append(event.trace_id)
        runs.fromlist(index.insert(event.keys))
        numbers.fromlist(
            [
                event.kind,
                instance,
                event.timestamp_ns,
                event.input_tokens,
                len(event.keys),
                event.ttl_us,
                event.line,
                event.file_index,
                len(runs) // 2,
            ]
        )
    columns = np.frombuffer(numbers, np.int64).reshape(-1, _NUMBERS_PER_EVENT).T
    kind, instances, times, tokens, key_count, ttl_us, line, file_index, run_ends = columns
    return Trace(
        source=source,
        instances=tuple(
            TraceInstance(instance_id, index.block_keys(), block_sizes.get(instance_id))
            for instance_id, (_, index) in indexes.items()
        ),
        kind=kind.astype(np.uint8),
        instance=instances.astype(np.int32),
        timestamp_ns=times.copy(),
        input_tokens=tokens.copy(),
        key_count=key_count.copy(),
        ttl_us=ttl_us.copy(),
        line=line.copy(),
        file_index=file_index.astype(np.int32),
        trace_ids=trace_ids,
        queries=queries,
        recorded_hit_tokens=recorded,
        run_offsets=np.concatenate([[0], run_ends]),
        runs=np.frombuffer(runs, np.int32).reshape(-1, 2),
    )


def _note_block_size(event: Event, size: int, known: dict[str, int], source: Source) -> None:
    if known.setdefault(event.instance_id, size) != size:
        raise InputError(
            f"{source.files[event.file_index]}, line {event.line}: block size {size}, but earlier "
            f"rows have {known[event.instance_id]}; put each block size in a trace of its own"
        )
