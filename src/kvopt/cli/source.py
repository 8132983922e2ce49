"""The flags that say which trace to read, alike in every command."""

import argparse
from dataclasses import replace

from kvopt.cli.reading import add_reading_arguments, trace_options
from kvopt.config.cache_settings import CacheSettings, settings_of
from kvopt.config.replay import Config
from kvopt.errors import InputError, warn
from kvopt.files import require_file_name
from kvopt.trace.configured import as_config, fitted, read_configured_trace
from kvopt.trace.read import read_trace
from kvopt.trace.trace import Trace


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


def add_warmup_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--warmup", help="leave the start out of the count: a share of requests (50%%), or 10m"
    )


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
        return trace, replace(settings, routing=args.routing or settings.routing)
    return read_trace(args.traces, trace_options(args)), cache
