"""The flags that say which trace to read and which cache to simulate, alike in every command."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from kvopt.cli.reading import add_reading_arguments, given_flags, json_object, trace_options
from kvopt.config.cache_settings import DEFAULT_POLICY, CacheSettings, settings_of
from kvopt.config.documents import document_bytes, parse_json
from kvopt.config.replay import Config, load_config
from kvopt.config.units import parse_duration_ns
from kvopt.errors import InputError, warn
from kvopt.files import require_file_name, require_writable_file, require_writable_folder
from kvopt.trace.configured import as_config, fitted, read_configured_trace
from kvopt.trace.input_file import STDIN, STDIN_NAME
from kvopt.trace.read import read_trace
from kvopt.trace.trace import Trace
from kvopt.workers import Workers, core_count

# These adjust a config; the other cache flags would contradict it.
_ALLOWED_WITH_CONFIG = {"write_delay", "partial_blocks", "routing"}


def add_trace_arguments(
    parser: argparse.ArgumentParser, *, with_config: bool = True, many_reblocks: bool = False
) -> None:
    parser.add_argument(
        "traces",
        nargs="*" if with_config else "+",
        metavar="TRACE",
        help="trace files or a folder, plain or compressed; - is standard input",
    )
    if with_config:
        parser.add_argument("-c", "--config", help="a replay config, in place of TRACE and flags")
    add_reading_arguments(parser, many_reblocks=many_reblocks)
    group = parser.add_argument_group(
        "a trace of several instances", "By default they share one cache, but not their blocks."
    ).add_mutually_exclusive_group()
    for flag, routing, text in (
        ("--pool", "pooled", "let their blocks match"),
        ("--per-instance", "by_id", "give each a cache of its own, of the same size"),
    ):
        group.add_argument(flag, dest="routing", action="store_const", const=routing, help=text)


def add_token_size_arguments(
    parser: argparse.ArgumentParser, *, with_gpu_flag: bool = True
) -> None:
    add = parser.add_argument_group("the size of a token's KV").add_argument
    add(
        "--bytes-per-token", type=int, metavar="N", help="needed for sizes in bytes; or use --model"
    )
    add("--model", help="a catalogue name such as qwen3-32b, a Hugging Face id, or a config.json")
    add("--kv-dtype", metavar="TYPE", help="the cache's element type, such as fp8 (default: bf16)")
    add("--tp", type=int, metavar="N", help="tensor-parallel ranks; counts only in GPU memory")
    if with_gpu_flag:
        add("--gpu-memory", action="store_true", help="the cache is GPU memory, as vllm's is")


def add_cache_arguments(
    parser: argparse.ArgumentParser, *, with_capacity: bool = True, with_gpu_flag: bool = True
) -> None:
    from kvopt.policies.names import POLICY_NAMES

    add_token_size_arguments(parser, with_gpu_flag=with_gpu_flag)
    add = parser.add_argument_group("the cache").add_argument
    if with_capacity:
        add("--capacity", metavar="SIZE", help="400GB, 1.5TB, 10000blocks or unlimited (default)")
    add(
        "--policy",
        metavar="NAME",
        help=f"{', '.join(POLICY_NAMES)}, or file.py:Class (default: {DEFAULT_POLICY})",
    )
    add("--policy-params", metavar="JSON", help="its parameters, as in '{\"sample_rate\": 0.01}'")
    add("--ttl", metavar="TIME", help="expire blocks unread for this long, as in 5m (policy ttl)")
    add("--write-delay", metavar="TIME", help="from a request's read to its write, as in 2s")
    add("--partial-blocks", action="store_true", help="cache a prompt's partial last block too")


def add_warmup_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--warmup", help="leave the start out of the count: a share of requests (50%%), or 10m"
    )


def add_output_argument(add: Callable[..., object], text: str) -> None:
    add("-o", "--output", metavar="DIR", help=f"{text} (with -c: in place of its folder)")


def add_workers_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where replays run").add_argument
    add("--max-workers", type=int, default=0, metavar="N", help="processes (default: one per core)")
    add("--scheduler", metavar="tcp://HOST:PORT", help="a Dask scheduler, in place of this machine")


def workers(args: argparse.Namespace) -> Workers:
    # Replays wait for nothing but the processor, so more processes would only take more memory.
    return Workers(min(args.max_workers, core_count()), args.scheduler)


def output_folder(
    args: argparse.Namespace, cache: Config | CacheSettings, *, required: bool = False
) -> Path | None:
    """Checked now, before any long work. Without a config, files are written only with -o."""
    folder = args.output or (cache.output_result_path if isinstance(cache, Config) else None)
    if folder is None:
        if required:
            args.usage_error("these flags need a folder for their files; give one with -o")
        return None
    require_writable_folder(folder)
    return Path(folder)


def cache_settings(args: argparse.Namespace, **overrides: Any) -> CacheSettings:
    """From whichever of the cache flags the command has. An override of None hides a flag."""
    given = given_flags(args, [field.name for field in fields(CacheSettings)]) | overrides
    given = {name: value for name, value in given.items() if value is not None}
    if "ttl" in given:
        given.setdefault("policy", "ttl")
    if isinstance(given.get("policy_params"), str):
        document = parse_json(given["policy_params"], "--policy-params")
        given["policy_params"] = json_object(document, "--policy-params")
    return CacheSettings(**given)


def chosen_cache(args: argparse.Namespace, **overrides: Any) -> Config | CacheSettings:
    """The config or the flags, checked as far as can be done before reading the trace."""
    from kvopt.policies.names import check_policies

    if bool(args.traces) == (getattr(args, "config", None) is not None):
        args.usage_error("give either a TRACE or -c CONFIG")
    if args.traces:
        settings = cache_settings(args, **overrides)
        check_policies(settings.sample_config())
        return settings
    names = {field.name for field in fields(CacheSettings)} - _ALLOWED_WITH_CONFIG - set(overrides)
    for name in given_flags(args, sorted(names)):
        args.usage_error(f"--{name.replace('_', '-')} goes with a TRACE; with -c, edit the config")
    config = _adjusted(load_config(args.config), args)
    try:
        check_policies(config)
    except InputError as error:
        raise InputError(f"{args.config}: {error}") from error
    return config


def load_trace(
    args: argparse.Namespace, cache: Config | CacheSettings, *, names_files: bool = False
) -> tuple[Trace, Config]:
    """The trace, fitted to the config that it is to be replayed with."""
    if isinstance(cache, Config):
        return read_configured_trace(cache), cache
    trace = read_trace(args.traces, trace_options(args))
    config = as_config(trace, cache)
    for instance in config.instances if names_files else ():
        require_file_name(instance.instance_id, f"{trace.source.name}: instance id")
    return fitted(trace, config), config


def load_with_settings(
    args: argparse.Namespace, cache: Config | CacheSettings
) -> tuple[Trace, CacheSettings]:
    """For the commands that choose capacities and policies themselves."""
    if isinstance(cache, Config):
        settings, trace = settings_of(cache), read_configured_trace(cache)
        if set(trace.instance_ids) - {instance.instance_id for instance in cache.instances}:
            raise InputError(f"{args.config} leaves out instances of its trace; give the TRACE")
        warn(f"the capacities and policies of {args.config} play no part in this command")
        return trace, settings
    return read_trace(args.traces, trace_options(args)), cache


def output_file(args: argparse.Namespace, *inputs: str | None) -> Path:
    """Checked now, before any long work."""
    path = Path(args.output)
    require_writable_file(path)
    for name in filter(None, [*args.traces, args.config, *inputs]):
        if path.resolve() == Path(name).resolve():
            raise InputError(f"writing {path} would destroy an input; choose another name with -o")
    return path


def runnable_config_bytes(config: Config) -> bytes:
    """A file for a config that was made from flags, which runs from any folder."""
    for instance in config.instances:
        require_file_name(instance.instance_id, f"{config.trace_file_path}: instance id")
    names = (config.trace_file_path, *config.more_trace_files)
    if STDIN_NAME in names:
        warn("the config that was written reads its trace from standard input too")
    first, *more = (STDIN if n == STDIN_NAME else str(Path(n).absolute()) for n in names)
    config = msgspec.structs.replace(config, trace_file_path=first, more_trace_files=tuple(more))
    return document_bytes(config)


def _adjusted(config: Config, args: argparse.Namespace) -> Config:
    changes = given_flags(args, sorted(_ALLOWED_WITH_CONFIG))
    if "write_delay" in changes:
        changes["write_delay_ns"] = parse_duration_ns(changes.pop("write_delay"))
    options = trace_options(args, config.trace_options)
    replay = msgspec.structs.replace(config.trace_replay, **changes)
    try:
        return msgspec.structs.replace(config, trace_options=options, trace_replay=replay)
    except ValueError as error:
        raise InputError(f"{args.config}: {error}") from error
