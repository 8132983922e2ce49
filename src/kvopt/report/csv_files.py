"""Writes CSV files: UTF-8, LF line ends, and quotes only where a field needs them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from kvopt.report.number_rows import number_rows

_ROWS_AT_ONCE = 2048
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def write_columns(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    """For numbers and booleans, in any quantity. Floats get six significant digits."""
    arrays = list(columns.values())
    with path.open("wb") as file:
        file.write(csv_line(columns).encode())
        for start in range(0, len(arrays[0]), _ROWS_AT_ONCE):
            file.write(number_rows([array[start : start + _ROWS_AT_ONCE] for array in arrays]))


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """For rows that hold text. None is an empty field."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_line(header))
        file.writelines(map(csv_line, rows))


def csv_line(fields: Iterable[object]) -> str:
    # Before Python 3.13, the csv module leaves a carriage return unquoted when lines end in LF.
    texts = ("" if field is None else str(field) for field in fields)
    quoted = ('"' + t.replace('"', '""') + '"' if _NEEDS_QUOTES.search(t) else t for t in texts)
    return ",".join(quoted) + "\n"
