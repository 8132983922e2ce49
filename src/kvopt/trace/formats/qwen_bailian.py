"""The Qwen Bailian usage traces: times in seconds, and an id for each 16-token block's content."""

from collections.abc import Iterator

import msgspec

from kvopt.trace.chaining import chain_keys
from kvopt.trace.event import Event, Kind, TokenCount
from kvopt.trace.formats.base import Reading, Seconds, TraceFormat
from kvopt.trace.ids import NO_IDS, AnyIds


class _Row(msgspec.Struct):
    input_length: TokenCount
    hash_ids: AnyIds = NO_IDS
    timestamp: Seconds = 0


def _events(reading: Reading) -> Iterator[Event]:
    for file, line, row in reading.rows(_Row, "hash_ids"):
        yield Event(
            Kind.REQUEST,
            reading.options.instance_id,
            int(row.timestamp * 1e9),  # truncated, as by the reference's converter
            chain_keys(row.hash_ids.keys),
            row.input_length,
            line,
            file.index,
        )


FORMAT = TraceFormat(
    time_unit="s",
    recognises=lambda fields, _: "chat_id" in fields and "input_length" in fields,
    events=_events,
    default_block_size=16,
)
