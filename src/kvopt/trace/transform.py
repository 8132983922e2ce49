"""Traces made from a trace: larger blocks, all instances in one cache, or each alone."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from kvopt.arrays import Int64s
from kvopt.errors import InputError
from kvopt.trace.block_size import known_block_size
from kvopt.trace.event import Query
from kvopt.trace.prefix_index import MAX_BLOCKS, PrefixIndex
from kvopt.trace.trace import Trace, TraceInstance

_EVENT_COLUMNS = (
    "kind",
    "timestamp_ns",
    "input_tokens",
    "key_count",
    "ttl_us",
    "line",
    "file_index",
)


def reblocked(trace: Trace, block_sizes: Sequence[int | None]) -> Trace:
    """The trace as engines with larger blocks would have logged it: a size for each instance,
    or None to leave it as it is."""
    instance_factors = [
        block_factor(known_block_size(trace, index), size, trace.source.name) if size else 1
        for index, size in enumerate(block_sizes)
    ]
    if set(instance_factors) == {1}:
        return trace
    own_sizes = [instance.block_size or 0 for instance in trace.instances]
    factors = [instance_factors[instance] for instance in trace.instance.tolist()]

    # A small block's id stands for its whole prefix, which its key may not.
    def ids_as_keys(event: int) -> Int64s:
        ids, factor = trace.block_ids(event), factors[event]
        covers_prompt = len(ids) * own_sizes[trace.instance[event]] >= trace.input_tokens[event]
        if trace.source.one_row_per_request and covers_prompt and len(ids) % factor:
            return np.append(ids[factor - 1 :: factor], ids[-1])
        return ids[factor - 1 :: factor].copy()

    coarse, indexes = _reindexed(trace, len(trace.instances), ids_as_keys)
    return replace(
        coarse,
        instances=tuple(
            TraceInstance(
                old.instance_id, old.block_keys[index.block_keys()], size or old.block_size
            )
            for old, index, size in zip(trace.instances, indexes, block_sizes, strict=True)
        ),
        queries={e: _coarser(query, factors[e]) for e, query in trace.queries.items()},
    )


def merged(trace: Trace, instance_id: str, *, pool: bool) -> Trace:
    """All events as those of one instance. Blocks of different instances match only if `pool`."""
    if len(trace.instances) == 1:
        return replace(trace, instances=(replace(trace.instances[0], instance_id=instance_id),))
    sizes = {instance.block_size for instance in trace.instances}
    if len(known := sorted(size for size in sizes if size)) > 1:
        raise InputError(
            f"the instances of {trace.source.name} have different block sizes "
            f"({', '.join(map(str, known))}), so they cannot share one cache; "
            "use --per-instance, or --reblock with a common multiple"
        )
    one = replace(trace, instance=np.zeros_like(trace.instance))
    if pool:
        one, (index,) = _reindexed(one, 1, trace.keys)
        keys = index.block_keys()
    else:
        one, keys = _side_by_side(trace, one)
    block_size = sizes.pop() if len(sizes) == 1 else None
    return replace(one, instances=(TraceInstance(instance_id, keys, block_size),))


def block_factor(own_size: int, wanted_size: int, source: str) -> int:
    """How many of a trace's own blocks make one of the size wanted."""
    if wanted_size < own_size or wanted_size % own_size:
        raise InputError(
            f"cannot make {wanted_size}-token blocks from the {own_size}-token blocks of "
            f"{source}; choose a multiple of {own_size}"
        )
    return wanted_size // own_size


def split_by_instance(trace: Trace) -> Iterator[Trace]:
    """A trace of its own for each instance."""
    for instance, events in zip(trace.instances, trace.events_by_instance(), strict=True):
        rows, run_counts = trace.run_rows(events)
        numbers, recorded = list(enumerate(events.tolist())), trace.recorded_hit_tokens
        yield replace(
            trace,
            **{name: getattr(trace, name)[events] for name in _EVENT_COLUMNS},
            instances=(instance,),
            instance=np.zeros(len(events), np.int32),
            trace_ids=[trace.trace_ids[old] for _, old in numbers],
            queries={new: trace.queries[old] for new, old in numbers if old in trace.queries},
            recorded_hit_tokens={new: recorded[old] for new, old in numbers if old in recorded},
            run_offsets=np.concatenate([[0], run_counts.cumsum()]),
            runs=trace.runs[rows],
        )


def _side_by_side(trace: Trace, one: Trace) -> tuple[Trace, Int64s]:
    counts = np.array([len(instance.block_keys) for instance in trace.instances])
    if counts.sum() > MAX_BLOCKS:
        raise InputError(f"the trace has over {MAX_BLOCKS:,} distinct blocks; use --per-instance")
    first_ids = np.cumsum(counts) - counts
    runs = trace.runs.copy()
    runs[:, 0] += np.repeat(first_ids[trace.instance], np.diff(trace.run_offsets))
    return replace(one, runs=runs), np.concatenate([i.block_keys for i in trace.instances])


def _reindexed(
    trace: Trace, instance_count: int, keys_of: Callable[[int], Int64s]
) -> tuple[Trace, list[PrefixIndex]]:
    indexes = [PrefixIndex() for _ in range(instance_count)]
    runs = array("i")
    key_count = np.zeros(len(trace), np.int64)
    run_offsets = np.zeros(len(trace) + 1, np.int64)
    for event, instance in enumerate(trace.instance.tolist()):
        keys = keys_of(event)
        runs.fromlist(indexes[instance].insert(keys))
        key_count[event] = len(keys)
        run_offsets[event + 1] = len(runs) // 2
    new_runs = np.frombuffer(runs, np.int32).reshape(-1, 2)
    return replace(trace, key_count=key_count, run_offsets=run_offsets, runs=new_runs), indexes


def _coarser(query: Query, factor: int) -> Query:
    """A large block is masked if all of its parts are."""
    mask = query.block_mask
    if isinstance(mask, int):
        return msgspec.structs.replace(query, block_mask=mask // factor)
    starts = range(0, len(mask) - factor + 1, factor)
    return msgspec.structs.replace(query, block_mask=[all(mask[s : s + factor]) for s in starts])
