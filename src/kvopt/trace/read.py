"""Reads files of any known format into a Trace."""

import os
from collections.abc import Sequence
from pathlib import Path

from kvopt import progress
from kvopt.config.trace_options import TraceOptions
from kvopt.errors import InputError
from kvopt.files import StrPath
from kvopt.trace.bad_lines import BadLines
from kvopt.trace.block_size import with_block_sizes
from kvopt.trace.builder import build_trace
from kvopt.trace.formats.names import recognise, trace_format
from kvopt.trace.input_file import InputFile
from kvopt.trace.trace import Source, Trace
from kvopt.trace.transform import reblocked


def read_trace(
    paths: StrPath | Sequence[StrPath],
    options: TraceOptions | None = None,
    *,
    expected_block_size: int | None = None,
) -> Trace:
    """Reads one file or several, plain or compressed; `-` is standard input.

    `expected_block_size` takes the place of the format's usual size when the rows fit several.
    """
    options = options or TraceOptions()
    names = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names:
        raise InputError("no trace file was given")
    with progress.task("Reading", _total_bytes(names)) as advance:
        files = [InputFile(name, index, advance) for index, name in enumerate(names)]
        format_name = options.format or recognise(files[0])
        reader = trace_format(format_name)
        source = Source(
            tuple(file.name for file in files),
            format_name,
            reader.time_unit,
            reader.one_row_per_request,
            options,
        )
        bad_lines = BadLines(strict=reader.strict, skip_any_number=options.skip_bad_lines)
        trace = build_trace(reader.events(files, options, bad_lines), source)
    bad_lines.conclude()
    if not len(trace):
        raise InputError(f"{source.name} holds no events; a trace has a JSON object on each line")
    default = reader.default_block_size and (expected_block_size or reader.default_block_size)
    trace = with_block_sizes(trace, options.block_size, default)
    return reblocked(trace, options.reblock) if options.reblock else trace


def _total_bytes(names: Sequence[str]) -> int | None:
    paths = [Path(name) for name in names]
    return sum(path.stat().st_size for path in paths) if all(map(Path.is_file, paths)) else None
