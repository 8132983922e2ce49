"""The table of trace formats. Each is a module in this package that defines `FORMAT`."""

import importlib
import json

from kvopt.errors import InputError, suggestion
from kvopt.trace.formats.base import TraceFormat
from kvopt.trace.input_file import InputFile

STANDARD = "standard"
FORMAT_NAMES = (STANDARD, "mooncake")

_ROWS_TRIED = 100


def trace_format(name: str) -> TraceFormat:
    if name not in FORMAT_NAMES:
        hint = suggestion(name, FORMAT_NAMES) or f"; choose from {', '.join(FORMAT_NAMES)}"
        raise InputError(f'unknown trace format "{name}"{hint}')
    found: TraceFormat = importlib.import_module(f"kvopt.trace.formats.{name}").FORMAT
    return found


def recognise(file: InputFile) -> str:
    """The format of the first row that any format knows.

    If there is none the file is read as a standard trace, whose errors say what is wrong with it.
    """
    for line in file.head().split(b"\n", _ROWS_TRIED)[:_ROWS_TRIED]:
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            continue
        for name in FORMAT_NAMES:
            if isinstance(fields, dict) and trace_format(name).recognises(fields):
                return name
    return STANDARD
