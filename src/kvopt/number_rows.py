"""Formats columns of numbers as CSV rows, many times faster than the csv module."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvopt.arrays import Bytes, Floats, Int64s

_WIDEST_CELL = len(str(-(2**63))) + 1


def number_rows(columns: Sequence[NDArray[Any]]) -> bytes:
    """Floats come out as C's `%g`, and booleans as `true` and `false`."""
    cells = np.empty((len(columns[0]), len(columns)), np.int64)
    floats = cells.view(np.float64)
    for place, column in enumerate(columns):
        (floats if column.dtype.kind == "f" else cells)[:, place] = column
    kinds = "".join([column.dtype.kind for column in columns]).encode()
    return _format(cells, floats, np.frombuffer(kinds, np.uint8))


def _format(cells: Int64s, floats: Floats, kinds: Bytes) -> bytes:
    text = np.empty(len(cells) * len(kinds) * _WIDEST_CELL, np.uint8)
    at = 0
    last_bits, last_text = 0, b"0"  # a row often has one rate several times
    for row in range(len(cells)):
        for column in range(len(kinds)):
            kind = kinds[column]
            if kind == ord("b"):
                at = _put_text(text, at, b"true" if cells[row, column] else b"false")
            elif kind != ord("f") or cells[row, column] == 0:
                at = _put_integer(text, at, cells[row, column])
            else:
                if cells[row, column] != last_bits:
                    last_bits, last_text = cells[row, column], b"%g" % floats[row, column]
                at = _put_text(text, at, last_text)
            text[at] = ord(",")
            at += 1
        text[at - 1] = ord("\n")
    return np.asarray(text)[:at].tobytes()


def _put_text(text: Bytes, at: int, word: bytes) -> int:
    for offset in range(len(word)):
        text[at + offset] = word[offset]
    return at + len(word)


def _put_integer(text: Bytes, at: int, value: int) -> int:
    magnitude = value
    if value < 0:
        text[at] = ord("-")
        at += 1
        magnitude = -magnitude
    end = at + 1
    rest = magnitude
    while rest >= 10:
        rest //= 10
        end += 1
    for place in range(end - 1, at - 1, -1):
        text[place] = ord("0") + magnitude % 10
        magnitude //= 10
    return end
