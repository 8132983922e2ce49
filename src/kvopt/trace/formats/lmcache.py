"""LMCache's lookup logs (`--lookup-hash-log-dir`). Each model is an instance."""

from collections.abc import Iterator

import msgspec

from kvopt.config.trace_options import BlockTokens
from kvopt.config.units import SECOND_NS
from kvopt.trace.event import Event, Kind, TokenCount
from kvopt.trace.formats.base import Reading, Seconds, TraceFormat, as_instance_id
from kvopt.trace.ids import AnyIds


class _Row(msgspec.Struct):
    timestamp: Seconds
    seq_len: TokenCount
    chunk_hashes: AnyIds
    chunk_size: BlockTokens | None = None
    model_name: str = ""
    request_id: str | int = ""


def _events(reading: Reading) -> Iterator[Event]:
    for file, line, row in reading.rows(_Row, "chunk_hashes"):
        yield Event(
            Kind.REQUEST,
            as_instance_id(row.model_name) or reading.options.instance_id,
            round(row.timestamp * SECOND_NS),
            row.chunk_hashes.keys,
            row.seq_len,
            line,
            file.index,
            str(row.request_id),
            block_size=row.chunk_size,
        )


FORMAT = TraceFormat(
    time_unit="s",
    recognises=lambda fields, _: "chunk_hashes" in fields,
    events=_events,
    default_block_size=256,
)
