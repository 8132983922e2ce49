"""Mooncake's traces: a row per request, with times in milliseconds and 512-token blocks."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec

from kvopt.config.trace_options import BlockTokens, TraceOptions
from kvopt.config.units import INT64_MAX
from kvopt.trace.bad_lines import BadLines
from kvopt.trace.event import DEFAULT_INSTANCE_ID, Event, Kind, TokenCount
from kvopt.trace.formats.base import TraceFormat
from kvopt.trace.ids import Ids
from kvopt.trace.input_file import InputFile
from kvopt.trace.json_lines import read_rows

_MILLISECOND_NS = 10**6
_IN_RANGE = msgspec.Meta(ge=0, lt=INT64_MAX // _MILLISECOND_NS)


class _Row(msgspec.Struct):
    input_length: TokenCount
    hash_ids: Ids
    timestamp: Annotated[int, _IN_RANGE] | Annotated[float, _IN_RANGE] = 0
    block_size: BlockTokens | None = None


def _events(files: Sequence[InputFile], _: TraceOptions, bad_lines: BadLines) -> Iterator[Event]:
    for file in files:
        for line, row in read_rows(file, _Row, "hash_ids", bad_lines):
            yield Event(
                Kind.REQUEST,
                DEFAULT_INSTANCE_ID,
                round(row.timestamp * _MILLISECOND_NS),
                row.hash_ids.keys,
                row.input_length,
                line,
                file.index,
                block_size=row.block_size,
            )


FORMAT = TraceFormat(
    time_unit="ms",
    recognises=lambda fields: "hash_ids" in fields and "input_length" in fields,
    events=_events,
    default_block_size=512,
)
