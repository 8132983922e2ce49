"""Output files that appear whole or not at all."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

from kvopt.errors import InputError

StrPath = str | os.PathLike[str]

# File systems allow 255 bytes, and our suffixes need the rest.
_MAX_NAME_BYTES = 200


class OutputFiles:
    """Stages files under temporary names, and publishes them all when the block ends well.

    with OutputFiles() as files:
        files.stage(folder / "a.csv").write_text(...)
    print(files.paths)
    """

    def __init__(self) -> None:
        self._staged: dict[Path, Path] = {}

    @property
    def paths(self) -> list[Path]:
        return list(self._staged)

    def stage(self, path: StrPath) -> Path:
        """The temporary path to write in place of `path`. It has the same suffixes."""
        target = Path(path)
        require_writable_file(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        return self._staged.setdefault(target, target.with_name(f".{os.getpid()}.{target.name}"))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                for target, temporary in self._staged.items():
                    temporary.replace(target)
        finally:
            for temporary in self._staged.values():
                temporary.unlink(missing_ok=True)


def require_writable_folder(folder: StrPath) -> None:
    """Fails now, before any long work, if files could not be written in `folder` later."""
    path = Path(folder).absolute()
    nearest = next(part for part in (path, *path.parents) if os.path.lexists(part))
    probe = nearest / f".{os.getpid()}.{os.urandom(4).hex()}"
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {nearest}: {error.strerror}; choose another folder"
        ) from error


def require_writable_file(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    target = Path(path)
    if any(target.resolve() == Path(name).resolve() for name in inputs):
        raise InputError(
            f"{path} is also an input, which writing would destroy; choose another name"
        )
    # Publishing renames over the target, which would destroy a device or a pipe.
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file; choose another name")
    require_writable_folder(target.parent)


def as_file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)


def require_file_name(text: str, what: str) -> None:
    """Refuses user text, such as an instance id, that cannot be part of a file name."""
    if not text or not text.isprintable() or any(part in text for part in ("/", "\\", "..")):
        raise InputError(
            f"{what} {text!r} names output files, so it must not be empty "
            "or hold /, \\, .. or control characters; rename it"
        )
    if len(text.encode()) > _MAX_NAME_BYTES:
        raise InputError(
            f"{what} {text[:40]!r}... is longer than {_MAX_NAME_BYTES} bytes; shorten it"
        )
