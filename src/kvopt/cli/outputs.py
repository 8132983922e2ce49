"""Where a command writes, checked before any long work."""

import argparse
from collections.abc import Callable
from pathlib import Path

import msgspec

from kvopt.config.cache_settings import CacheSettings
from kvopt.config.documents import document_bytes
from kvopt.config.replay import Config
from kvopt.errors import warn
from kvopt.files import require_file_name, require_writable_file, require_writable_folder
from kvopt.trace.input_file import STDIN, STDIN_NAME


def add_output_argument(add: Callable[..., object], text: str) -> None:
    add("-o", "--output", metavar="DIR", help=f"{text} (with -c: in place of its folder)")


def output_folder(
    args: argparse.Namespace, cache: Config | CacheSettings, *, required: bool = False
) -> Path | None:
    """Without a config, files are written only with -o."""
    folder = args.output or (cache.output_result_path if isinstance(cache, Config) else None)
    if folder is None:
        if required:
            args.usage_error("these flags need a folder for their files; give one with -o")
        return None
    require_writable_folder(folder)
    return Path(folder)


def output_file(
    args: argparse.Namespace, cache: Config | CacheSettings, *inputs: str | None
) -> Path:
    if args.output == "-":
        args.usage_error("-o needs a file's name; the answer itself goes to standard output")
    traces = _trace_files(cache) if isinstance(cache, Config) else args.traces
    require_writable_file(args.output, filter(None, [*traces, args.config, *inputs]))
    return Path(args.output)


def runnable_config_bytes(config: Config) -> bytes:
    """A file for a config that was made from flags, which runs from any folder."""
    for instance in config.instances:
        require_file_name(instance.instance_id, f"{config.trace_file_path}: instance id")
    names = _trace_files(config)
    if STDIN_NAME in names:
        warn("the config that was written reads its trace from standard input too")
    first, *more = (STDIN if n == STDIN_NAME else str(Path(n).absolute()) for n in names)
    config = msgspec.structs.replace(config, trace_file_path=first, more_trace_files=tuple(more))
    return document_bytes(loadable(config))


def loadable(config: Config) -> Config:
    """`--write-delay 0` is the one flag whose value a config file may not hold."""
    if config.trace_replay.write_delay_ns != 0:
        return config
    warn("a config holds no write delay of 0, so the one that was written has the format's default")
    replay = msgspec.structs.replace(config.trace_replay, write_delay_ns=None)
    return msgspec.structs.replace(config, trace_replay=replay)


def _trace_files(config: Config) -> tuple[str, ...]:
    return config.trace_file_path, *config.more_trace_files
