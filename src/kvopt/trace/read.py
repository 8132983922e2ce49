"""Reads files of any format, built in or plugged in, into a Trace."""

import os
from collections.abc import Mapping, Sequence

from kvopt.config.trace_options import TraceOptions
from kvopt.errors import InputError
from kvopt.files import StrPath
from kvopt.trace.built_in import read_built_in
from kvopt.trace.formats.names import built_in_name
from kvopt.trace.trace import Trace

Paths = StrPath | Sequence[StrPath]


def read_trace(paths: Paths, options: TraceOptions | None = None) -> Trace:
    """Reads a file, several, or a folder of them, plain or compressed; `-` is standard input."""
    return read_for_sizes(paths, options or TraceOptions(), {})


def read_for_sizes(
    paths: Paths, options: TraceOptions, configured_sizes: Mapping[str, int]
) -> Trace:
    """A config's block sizes take the place of the format's usual one, where the rows allow."""
    names = path_list(paths)
    if may_name_plugin(options):
        from kvopt.trace.plugins.running import plugin_output

        with plugin_output(names, options) as output:
            if output is not None:
                return output.trace
    return read_built_in(names, options, configured_sizes)


def may_name_plugin(options: TraceOptions) -> bool:
    is_unknown = options.format is not None and built_in_name(options.format) is None
    return bool(is_unknown or options.converter_dir or options.converter_module)


def path_list(paths: Paths) -> list[str]:
    names = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names:
        raise InputError("no trace file was given")
    return names
