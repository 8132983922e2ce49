"""Collects events into the columns of a Trace."""

from array import array
from collections.abc import Iterable

import numpy as np

from kvopt.arrays import Int64s
from kvopt.errors import InputError
from kvopt.trace.event import Event, Query
from kvopt.trace.prefix_index import PrefixIndex
from kvopt.trace.trace import Source, Trace, TraceInstance

_NUMBERS_PER_EVENT = 9


def build_trace(events: Iterable[Event], source: Source) -> Trace:
    builder = TraceBuilder(source)
    for event in events:
        builder.add(event)
    return builder.build()


class TraceBuilder:
    """An instance's block size is the one that its rows state, if they do."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._indexes: dict[str, tuple[int, PrefixIndex]] = {}
        self._block_sizes: dict[str, int] = {}
        self.forget_events()

    def __len__(self) -> int:
        return len(self._trace_ids)

    def forget_events(self) -> None:
        """Blocks keep their ids."""
        self._numbers = array("q")
        self._runs = array("i")
        self._trace_ids: list[str] = []
        self._queries: dict[int, Query] = {}
        self._recorded: dict[int, int] = {}

    def add(self, event: Event) -> list[int]:
        """Returns the event's block ids, as `PrefixIndex.insert` does."""
        if event.instance_id not in self._indexes:
            self._indexes[event.instance_id] = len(self._indexes), PrefixIndex()
        instance, index = self._indexes[event.instance_id]
        if event.block_size is not None:
            self._note_block_size(event, event.block_size)
        runs = index.insert(event.keys)
        if event.query is not None:
            self._queries[len(self)] = event.query
        if event.recorded_hit_tokens is not None:
            self._recorded[len(self)] = event.recorded_hit_tokens
        self._trace_ids.append(event.trace_id)
        self._runs.fromlist(runs)
        self._numbers.fromlist(
            [
                event.kind,
                instance,
                event.timestamp_ns,
                event.input_tokens,
                len(event.keys),
                event.ttl_us,
                event.line,
                event.file_index,
                len(self._runs) // 2,
            ]
        )
        return runs

    def block_keys(self, instance_id: str) -> Int64s:
        return self._indexes[instance_id][1].block_keys()

    def build(self) -> Trace:
        """Of the events so far. More may be added afterwards."""
        columns = np.frombuffer(self._numbers, np.int64).reshape(-1, _NUMBERS_PER_EVENT).T
        kind, instances, times, tokens, key_count, ttl_us, line, file_index, run_ends = columns
        return Trace(
            source=self._source,
            instances=tuple(
                TraceInstance(name, self.block_keys(name), self._block_sizes.get(name))
                for name in self._indexes
            ),
            kind=kind.astype(np.uint8),
            instance=instances.astype(np.int32),
            timestamp_ns=times.copy(),
            input_tokens=tokens.copy(),
            key_count=key_count.copy(),
            ttl_us=ttl_us.copy(),
            line=line.copy(),
            file_index=file_index.astype(np.int32),
            trace_ids=list(self._trace_ids),
            queries=dict(self._queries),
            recorded_hit_tokens=dict(self._recorded),
            run_offsets=np.concatenate([[0], run_ends]),
            runs=np.array(self._runs, np.int32).reshape(-1, 2),
        )

    def _note_block_size(self, event: Event, size: int) -> None:
        if (earlier := self._block_sizes.setdefault(event.instance_id, size)) != size:
            raise InputError(
                f"{self._source.files[event.file_index]}, line {event.line}: block size {size}, "
                f"but earlier rows have {earlier}; put each block size in a trace of its own"
            )
