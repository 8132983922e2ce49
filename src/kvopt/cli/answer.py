"""What a command hands back to be printed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Answer:
    """`text` is printed, or `data` under --json; the files and warnings are added to either."""

    text: str
    data: dict[str, Any]
    files: Sequence[Path] = ()
    exit_status: int = 0
