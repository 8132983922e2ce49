"""One input of a trace: plain or compressed, a file or standard input, read in whole lines."""

import codecs
import itertools
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from kvopt.errors import InputError
from kvopt.progress import Advance

STDIN, STDIN_NAME = "-", "standard input"
MAX_LINE_BYTES = 512 * 2**20

_CHUNK_BYTES = 2**20
_INDENTED_OBJECT = re.compile(rb'\s*\{ *\r?\n[ \t]+"')
# By how a file begins. The errors of single lines would not name these causes.
_WRONG_FORMS = {
    rb"\xff\xfe|\xfe\xff": "is UTF-16 text; save it as UTF-8",
    rb"\s*\[\s*\{": "is one JSON array; put each row on a line of its own, as `jq -c '.[]'` does",
    rb"[^\r\n]*\}\r+\{": "ends its lines with CR alone; save it with LF or CRLF",
    rb"(?s)\{\r?\n.*?\n\}\s*\{": "has indented rows; put each on one line, as `jq -c .` does",
}
_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n\t", b"   ")


class InputFile:
    def __init__(self, path: str, name: str, index: int, advance: Advance) -> None:
        self.name = name
        self.index = index
        self._path = path
        self._advance = advance
        self._chunks = self._read_chunks()

    def chunks(self) -> Iterator[bytes]:
        """The content, once, in pieces that each end with a line end."""
        return self._chunks

    def head(self) -> bytes:
        """The first piece that is not blank. `chunks` will still yield it."""
        seen = []
        for chunk in self._chunks:
            seen.append(chunk)
            if not chunk.isspace():
                break
        self._chunks = itertools.chain(seen, self._chunks)
        return seen[-1] if seen else b""

    def _read_chunks(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            try:
                raw = (
                    sys.stdin.buffer
                    if self._path == STDIN
                    else stack.enter_context(Path(self._path).open("rb"))
                )
                yield from self._split(raw, stack.enter_context(xopen(raw, "rb", threads=0)))
            except (InputError, MemoryError):
                raise
            except Exception as error:  # each decompressor has an error class of its own
                reason = getattr(error, "strerror", None)
                raise InputError(
                    f"cannot read {self.name}: {reason}; check the path"
                    if reason
                    else f"{self.name} is cut short or damaged ({error}); get a whole copy"
                ) from error

    def _split(self, raw: BinaryIO, stream: BinaryIO) -> Iterator[bytes]:
        bytes_done = 0
        chunk = stream.read(_CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
        for beginning, problem in _WRONG_FORMS.items():
            if re.match(beginning, chunk):
                raise InputError(f"{self.name} {problem}")
        is_one_object = _INDENTED_OBJECT.match(chunk)  # spread over lines, so they are joined
        while chunk:
            tail = (stream.read if is_one_object else stream.readline)(MAX_LINE_BYTES)
            if len(tail) == MAX_LINE_BYTES:
                raise InputError(
                    f"{self.name} has a line of over {MAX_LINE_BYTES >> 20} MB; "
                    "a trace has one JSON object on each line"
                )
            if is_one_object:
                chunk, tail = (chunk + tail).translate(_BREAKS_TO_SPACES), b""
            chunk += tail if tail.endswith(b"\n") else tail + b"\n"
            amount = raw.tell() - bytes_done if raw.seekable() else len(chunk)
            self._advance(amount)
            bytes_done += amount
            yield chunk
            chunk = stream.read(_CHUNK_BYTES)
