"""Replays a whole trace."""

import numpy as np

from kvopt import progress
from kvopt.config.cache_settings import CacheSettings
from kvopt.config.replay import Config
from kvopt.config.warmup import parse_warmup
from kvopt.engine.assembly import Engine, Recording
from kvopt.engine.results import Results
from kvopt.engine.runner import run_steps
from kvopt.errors import warn
from kvopt.policies.names import check_policies
from kvopt.trace.configured import as_config, fitted
from kvopt.trace.schedule import Schedule, make_schedule
from kvopt.trace.trace import Trace

_PROGRESS_UPDATES = 200


def replay(
    trace: Trace,
    cache: Config | CacheSettings | None = None,
    *,
    warmup: str | None = None,
    lifecycle: bool = False,
    tree: bool = False,
    explain: bool = False,
) -> Results:
    """Runs `trace` through an empty cache, by default an unlimited one. It writes no file.

    `warmup` (`"50%"` of the requests, or `"10m"`) leaves the start out of the totals. The flags
    also record each block's stays, the final radix tree, and the causes of misses.
    """
    config = as_config(trace, cache or CacheSettings())
    trace = fitted(trace, config)
    schedule = make_schedule(trace, config)
    reads = schedule.reads()
    left_out = parse_warmup(warmup).requests_left_out(schedule.time_ns[reads])
    check_policies(config, has_warmup=left_out > 0)
    engine = Engine(config, Recording(lifecycle, tree, explain), schedule)
    _run(engine, schedule)
    warmups = np.bincount(schedule.instance[reads[:left_out]], minlength=len(engine.members))
    instances = {
        member.config.instance_id: member.results(trace, int(warmup_reads))
        for member, warmup_reads in zip(engine.members, warmups, strict=True)
    }
    return Results(config, trace, instances, engine.peak())


def _run(engine: Engine, schedule: Schedule) -> None:
    block_keys = {i.instance_id: i.block_keys for i in schedule.trace.instances}
    step_counts = np.bincount(schedule.instance, minlength=len(engine.members)).tolist()
    for member, step_count in zip(engine.members, step_counts, strict=True):
        engine.reserve(member, block_keys.get(member.config.instance_id, member.block_keys))
        member.runner.reset_log(step_count)
    runners = [member.runner for member in engine.members]
    stride = len(schedule) // _PROGRESS_UPDATES + 1
    with progress.task("Replaying", len(schedule)) as advance:
        for start in range(0, len(schedule), stride):
            stop = min(start + stride, len(schedule))
            run_steps(runners, schedule, start, stop)
            advance(stop - start)
    if refused := sum(runner.instance.refused_writes for runner in runners):
        warn(f"{refused:,} requests were larger than the cache; they missed and stored nothing")
