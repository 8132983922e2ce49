"""What a trace format provides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kvopt.config.trace_options import TraceOptions
from kvopt.trace.bad_lines import BadLines
from kvopt.trace.event import Event
from kvopt.trace.input_file import InputFile


@dataclass(frozen=True)
class TraceFormat:
    time_unit: str
    recognises: Callable[[Mapping[str, Any]], bool]  # given the fields of a row
    events: Callable[[Sequence[InputFile], TraceOptions, BadLines], Iterator[Event]]
    one_row_per_request: bool = True
    default_block_size: int | None = None
    strict: bool = False  # a bad line ends the run
