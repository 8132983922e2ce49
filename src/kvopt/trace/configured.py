"""Fits a trace to a config: which instance gets which events, and at what block size."""

from dataclasses import replace

from kvopt.config.cache_settings import CacheSettings
from kvopt.config.replay import Config
from kvopt.config.trace_options import DEFAULT_INSTANCE_ID
from kvopt.errors import InputError, listed, warn
from kvopt.trace.block_size import check_configured_size, known_block_size
from kvopt.trace.formats.names import STANDARD
from kvopt.trace.read import read_for_sizes
from kvopt.trace.trace import Trace
from kvopt.trace.transform import merged


def read_configured_trace(config: Config) -> Trace:
    """The config's `trace_file_path`, read with its `trace_options` and fitted to it."""
    options = config.trace_options
    sizes = {} if options.reblock else {i.instance_id: i.block_size for i in config.instances}
    paths = (config.trace_file_path, *config.more_trace_files)
    return fitted(read_for_sizes(paths, options, sizes), config)


def as_config(trace: Trace, cache: Config | CacheSettings) -> Config:
    """A config as it is; or the one that the settings stand for, on this trace."""
    if isinstance(cache, Config):
        return cache
    sizes = {i: known_block_size(trace, index) for index, i in enumerate(trace.instance_ids)}
    if len(sizes) > 1 and cache.routing != "by_id":
        sizes = {DEFAULT_INSTANCE_ID: max(sizes.values())}  # merging refuses unequal ones
    return cache.config(sizes, trace.source.files, trace.source.options)


def fitted(trace: Trace, config: Config) -> Trace:
    """Routes and checks the events, and warns of those to be skipped. Fitting twice is harmless."""
    trace = _routed(trace, config)
    configured = {instance.instance_id: instance for instance in config.instances}
    other_query = trace.is_other_query()
    executed = trace.is_read() & ~other_query
    instances, unknown = [], {}
    other_count = 0
    for instance, events in zip(trace.instances, trace.events_by_instance(), strict=True):
        if instance.instance_id not in configured:
            unknown[instance.instance_id] = len(events)
            instances.append(instance)
            continue
        size = configured[instance.instance_id].block_size
        reads = events[executed[events]]
        other_count += int(other_query[events].sum())
        if size != instance.block_size:
            if trace.source.one_row_per_request:
                raise InputError(
                    f'instance "{instance.instance_id}" has block_size {size}, but the size that '
                    f"fits {trace.source.name} is {instance.block_size}; correct it, or set "
                    "trace_options.reblock to simulate a multiple"
                )
            check_configured_size(trace, reads, size)
        instances.append(replace(instance, block_size=size))
    if len(unknown) == len(trace.instances):
        raise InputError(
            f"{trace.source.name} has no event for any configured instance: it names "
            f"{listed(list(unknown))}, and the config names {listed(list(configured))}; "
            "make instance_id match"
        )
    if unknown:
        warn(
            f"skipped {sum(unknown.values()):,} events of instances that are not configured: "
            f"{listed(list(unknown))}"
        )
    if other_count:
        warn(f"skipped {other_count:,} reads whose query_type is not prefix_match")
    return replace(trace, instances=tuple(instances))


def _routed(trace: Trace, config: Config) -> Trace:
    routing = config.trace_replay.routing
    (first, *others) = (instance.instance_id for instance in config.instances)
    # A raw log's instance names are of our making, so a lone instance need not repeat them.
    takes_all = not others and trace.source.format != STANDARD and first not in trace.instance_ids
    if routing != "by_id" or takes_all:
        return merged(trace, first, pool=routing == "pooled")
    return trace
