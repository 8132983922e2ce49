"""Searches a config's settings on the first part of a trace, and judges them on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from kvopt import progress
from kvopt.analysis.tune_options import BATCH_SIZES, Change, group_knobs
from kvopt.arrays import Int64s
from kvopt.config.replay import Config, GroupConfig
from kvopt.config.units import SECOND_NS
from kvopt.config.variants import with_groups
from kvopt.config.warmup import parse_warmup
from kvopt.engine.replay import replay
from kvopt.errors import InputError, collected_warnings
from kvopt.policies.names import check_policies
from kvopt.trace.configured import fitted
from kvopt.trace.schedule import make_schedule
from kvopt.trace.trace import Trace
from kvopt.workers import Pool, Workers, open_pool

_MAX_ROUNDS = 3
_LEAST_GAIN = 1e-3  # of the hit tokens; less is noise, and no reason to change a config


@dataclass(frozen=True)
class Comparison:
    """The given and the tuned config, on one part of the trace."""

    requests: int
    input_tokens: int
    hit_tokens_before: int
    hit_tokens_after: int

    @property
    def hit_rate_before(self) -> float:
        return self.hit_tokens_before / (self.input_tokens or 1)

    @property
    def hit_rate_after(self) -> float:
        return self.hit_tokens_after / (self.input_tokens or 1)


@dataclass(frozen=True)
class Tuning:
    given: Config
    tuned: Config  # what the first part chose, whether or not the rest confirms it
    first_part: Comparison
    rest: Comparison
    replays: int

    @property
    def is_improved(self) -> bool:
        return self.rest.hit_tokens_after > self.rest.hit_tokens_before


def tune(
    trace: Trace,
    config: Config,
    *,
    first_part: str = "50%",
    all_policies: bool = False,
    workers: Workers | None = None,
) -> Tuning:
    """Keeps the capacities, and tries one kind of setting at a time until none gains.

    `first_part` is a share of the requests or a time (`"10m"`). Unless `all_policies`, only what
    the reference Optimizer's config can express is tried.
    """
    check_policies(config)
    trace = fitted(trace, config)
    schedule = make_schedule(trace, config)
    times_ns = schedule.time_ns[schedule.reads()]
    first_count = parse_warmup(first_part).requests_left_out(times_ns)
    if not first_count:
        raise InputError(f"the first {first_part} of the trace holds no request to choose on")
    span_seconds = int(times_ns[first_count] - times_ns[0]) / SECOND_NS
    knobs = group_knobs(config, span_seconds, all_policies=all_policies)
    with open_pool(trace, workers) as pool, progress.task("Tuning", None) as advance:
        trials, tuned = _Trials(pool, first_part, advance), config
        for _ in range(_MAX_ROUNDS):
            start = tuned
            for knob in knobs:
                tuned = _best_for_each_group(tuned, knob, trials)
            tuned = _best_batch_size(tuned, trials)
            if tuned == start:
                break
        before, after = (hits.sum(axis=0).tolist() for hits in trials.hits([config, tuned]))
    parts = np.split(trace.input_tokens[schedule.event[schedule.reads()]], [first_count])
    first, rest = (
        Comparison(len(tokens), int(tokens.sum()), *hits)
        for tokens, *hits in zip(parts, before, after, strict=True)
    )
    return Tuning(config, tuned, first, rest, len(trials.known))


class _Trials:
    def __init__(self, pool: Pool[Trace], first_part: str, advance: progress.Advance) -> None:
        self.known: dict[bytes, Int64s] = {}
        self._pool = pool
        self._first_part = first_part
        self._advance = advance

    def hits(self, configs: Sequence[Config]) -> Int64s:
        """Hit tokens by config, by group, and by part of the trace."""
        keys = [msgspec.json.encode(config) for config in configs]
        new = {k: config for k, config in zip(keys, configs, strict=True) if k not in self.known}
        jobs = [(config, self._first_part) for config in new.values()]
        for key, hits in zip(new, self._pool.map(_hits_by_group, jobs), strict=True):
            self.known[key] = hits
            self._advance(1)
        return np.array([self.known[key] for key in keys])


def _best_for_each_group(config: Config, knob: list[Change], trials: _Trials) -> Config:
    """Groups do not affect one another, so one replay tries a change on all of them."""
    configs = [config, *(_changed_where_allowed(config, change) for change in knob)]
    winners = _winners(trials.hits(configs)[:, :, 0])
    groups = (configs[winner].instance_groups[group] for group, winner in enumerate(winners))
    return replace(config, instance_groups=tuple(groups))


def _best_batch_size(config: Config, trials: _Trials) -> Config:
    options = (
        replace(config.eviction_params, eviction_batch_size_per_instance=n) for n in BATCH_SIZES
    )
    configs = [config, *filter(_is_allowed, (replace(config, eviction_params=o) for o in options))]
    (winner,) = _winners(trials.hits(configs)[:, :, :1].sum(axis=1))
    return configs[winner]


def _winners(hits: Int64s) -> list[int]:
    """For each column, the best row; the first unless another is clearly better."""
    is_better = hits.max(axis=0) > hits[0] * (1 + _LEAST_GAIN)
    return [int(row) for row in hits.argmax(axis=0) * is_better]


def _changed_where_allowed(config: Config, change: Change) -> Config:
    def changed(group: GroupConfig) -> GroupConfig:
        if group.instances and _is_allowed(replace(config, instance_groups=(change(group),))):
            return change(group)
        return group

    return with_groups(config, changed)


def _is_allowed(config: Config) -> bool:
    try:
        with collected_warnings():
            check_policies(config)
    except InputError:
        return False
    return True


def _hits_by_group(trace: Trace, job: tuple[Config, str]) -> Int64s:
    # No policy that is tried looks ahead, so the rest has no effect on the first part's hits.
    config, first_part = job
    with collected_warnings():  # about configs that the user did not write
        results = replay(trace, config, warmup=first_part)
    hits = np.zeros((len(config.instance_groups), 2), np.int64)
    for row, group in enumerate(config.instance_groups):
        for instance in (results.instances[each.instance_id] for each in group.instances):
            hits[row] += [
                part.sum() for part in np.split(instance.hit_tokens, [instance.warmup_reads])
            ]
    return hits
