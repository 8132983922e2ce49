"""Finds the sizes and write modes to buy."""

import math
from dataclasses import replace

import numpy as np

from kvopt import progress
from kvopt.analysis.curve import capacity_curve
from kvopt.analysis.planning.estimate import Estimator
from kvopt.analysis.planning.goal import Goal
from kvopt.analysis.planning.layout import Layout, Setting, Shape
from kvopt.analysis.planning.obstacles import obstacle
from kvopt.analysis.planning.result import Plan, purchase
from kvopt.analysis.planning.search import Search
from kvopt.analysis.workload import workload_stats
from kvopt.config.cache_settings import DEFAULT_POLICY, CacheSettings
from kvopt.config.hardware import Hardware
from kvopt.config.replay import Config
from kvopt.config.tiers import WRITE_MODES
from kvopt.config.units import GB
from kvopt.engine.replay import replay
from kvopt.engine.results import Results
from kvopt.errors import InputError, collected_warnings, warn
from kvopt.policies.names import check_policies
from kvopt.trace.configured import as_config, fitted
from kvopt.trace.trace import Trace
from kvopt.workers import Workers, open_pool

# The default number of replays is this much work, counted in block references, not in seconds,
# so that every machine finds the same plan.
_WORK = 400_000_000
_WORK_PER_EVENT, _WORK_PER_REPLAY = 30, 100_000
_LEAST_REPLAYS = 40
_LAST_CLIMBS = 3
_BULK, _LEAST_BUSY_SHARE = (0.1, 0.9), 0.2


def plan(
    trace: Trace,
    cache: CacheSettings,
    hardware: Hardware,
    *,
    target_hit_rate: float | None = None,
    budget: float | None = None,
    warmup: str | None = None,
    max_replays: int | None = None,
    workers: Workers | None = None,
) -> Plan:
    """The layout with the lowest cost of storage and recompute; or the cheapest storage for
    `target_hit_rate`; or the best hit rate for a monthly storage `budget`.

    `cache` gives the size of a token and the policy. Its capacity plays no part.
    """
    check_request(cache, hardware, target_hit_rate, budget, max_replays)
    base = as_config(trace, replace(cache, capacity="unlimited"))
    trace = fitted(trace, base)
    unlimited = replay(trace, cache.with_policy(DEFAULT_POLICY), warmup=warmup)
    setting = Setting(hardware, base, warmup, _priced_seconds(unlimited))
    goal = Goal(setting, unlimited.input_tokens, unlimited.hit_tokens, target_hit_rate, budget)
    with collected_warnings():  # about the curve's assumptions, which the replays do not make
        curve = capacity_curve(trace, replace(cache, partial_blocks=False), warmup=warmup)
    block_gb = np.array(_token_bytes(base, hardware)) * curve.block_size / GB
    estimator = Estimator(curve, block_gb, setting.seconds, goal.cache_count)
    max_replays = max_replays or _affordable_replays(trace)
    with open_pool(trace, workers) as pool, progress.task("Planning", max_replays) as advance:
        search = Search(goal, estimator, pool, advance)
        search.run(max_replays)
        if target_hit_rate is None and not any(offer.min_gb for offer in hardware.tiers):
            search.confirm([Layout(Shape((), ()), (0,) * len(hardware.tiers))])  # buying nothing
        if not (search.ranking() or search.is_exhaustive):  # before max_gb is blamed
            search.confirm([_largest(hardware)])
        for _ in range(_LAST_CLIMBS):  # one more step can win if the search was cut short
            ranking = search.ranking()
            larger = _one_step_larger(ranking[0], hardware) if ranking else {}
            search.confirm(larger.values())
            if search.ranking()[:1] == ranking[:1]:
                break
    tried = {layout: purchase(goal, layout, each) for layout, each in search.traffic.items()}
    found = Plan(
        best=tried[ranking[0]] if ranking else None,
        obstacle=None if ranking else obstacle(goal, list(tried.values())),
        one_more_step={name: tried[layout] for name, layout in larger.items()},
        runners_up=tuple(tried[layout] for layout in ranking[1:]),
        target_hit_rate=target_hit_rate,
        budget=budget,
        no_cache_cost=goal.recompute_costs(np.zeros(1)).item(),
        ceiling_hit_rate=unlimited.hit_rate,
        cache_count=goal.cache_count,
        replays=len(tried),
        is_exhaustive=search.is_exhaustive,
    )
    _warn_if_never_full(found, unlimited)
    _warn_if_mostly_idle(unlimited)
    return found


def check_request(
    cache: CacheSettings,
    hardware: Hardware,
    target_hit_rate: float | None = None,
    budget: float | None = None,
    max_replays: int | None = None,
) -> None:
    """All that can be checked without the trace."""
    if target_hit_rate is not None and budget is not None:
        raise InputError("give a target hit rate or a budget, not both")
    if not 0 <= (target_hit_rate or 0) <= 1:
        raise InputError("a target hit rate is from 0 to 1")
    if not 0 <= (budget or 0) < math.inf:
        raise InputError("a budget is a monthly storage cost, 0 or more")
    if max_replays is not None and max_replays < 1:
        raise InputError("the number of replays must be 1 or more")
    if cache.token_bytes() is None:
        raise InputError("prices are per GB, so a plan needs --model or --bytes-per-token")
    if cache.policy == "optimal":
        raise InputError("no engine can run optimal, so it is no basis for buying; choose another")
    check_policies(_with_every_tier(cache.sample_config(), hardware))
    recomputed = hardware.prefill.tokens_per_gpu_second
    for tier, size in zip(
        hardware.tiers, _token_bytes(cache.sample_config(), hardware), strict=True
    ):
        if (loaded := (tier.read_gb_per_s or math.inf) * GB / size) < recomputed:
            warn(
                f'tier "{tier.name}" loads {loaded:,.0f} tokens a second, more slowly than one GPU '
                f"recomputes them ({recomputed:,.0f}): its hits save GPU time, but add latency"
            )


def _with_every_tier(base: Config, hardware: Hardware) -> Config:
    count = len(hardware.tiers)
    layout = Layout(Shape(tuple(range(count)), WRITE_MODES[:1] * (count - 1)), (0,) * count)
    return Setting(hardware, base, None, 1).config(layout)


def _token_bytes(base: Config, hardware: Hardware) -> list[int]:
    """In each tier: GPU memory also holds the copies of tensor parallelism."""
    group = _with_every_tier(base, hardware).instance_groups[0]
    (instance,) = group.instances
    return [instance.block_bytes(tier) // instance.block_size for tier in group.tiers()]


def _priced_seconds(results: Results) -> float:
    seconds = workload_stats(results).seconds
    if not (seconds and results.input_tokens):
        raise InputError(
            f"the requests of {results.trace.source.name} span no time or hold no token, so they "
            "have no rate to price; plan with a longer trace"
        )
    return seconds


def _affordable_replays(trace: Trace) -> int:
    work = int(trace.key_count.sum()) + _WORK_PER_EVENT * len(trace) + _WORK_PER_REPLAY
    return max(_LEAST_REPLAYS, _WORK // work)


def _largest(hardware: Hardware) -> Layout:
    steps = tuple(offer.size_count - 1 for offer in hardware.tiers)
    tiers = tuple(n for n, offer in enumerate(hardware.tiers) if offer.size_gb(steps[n]))
    return Layout(Shape(tiers, tuple("cascading" for _ in tiers[1:])), steps)


def _one_step_larger(layout: Layout, hardware: Hardware) -> dict[str, Layout]:
    """By tier. One that was dropped joins by cascading, which adds the most room."""
    larger, shape = {}, layout.shape
    modes = dict(zip(shape.tiers[1:], shape.write_modes, strict=True))
    for tier, offer in enumerate(hardware.tiers):
        steps = tuple(n + (place == tier) for place, n in enumerate(layout.steps))
        tiers = tuple(sorted({*shape.tiers, tier}))
        if steps[tier] < offer.size_count:
            write_modes = tuple(modes.get(lower, "cascading") for lower in tiers[1:])
            larger[offer.name] = Layout(Shape(tiers, write_modes), steps)
    return larger


def _warn_if_never_full(found: Plan, unlimited: Results) -> None:
    if found.best and unlimited.hit_tokens and found.best.hit_rate >= 0.99 * unlimited.hit_rate:
        warn(
            "this plan keeps nearly all that the trace ever reuses; reuse over longer times than "
            "the trace covers could justify more storage, so try a longer trace too"
        )


def _warn_if_mostly_idle(results: Results) -> None:
    instances = results.instances.values()
    times_ns = np.concatenate([each.timestamp_ns[each.warmup_reads :] for each in instances])
    busy_share = np.ptp(np.quantile(times_ns - times_ns.min(), _BULK)) / np.ptp(times_ns)
    if busy_share < _LEAST_BUSY_SHARE:
        warn(
            f"80% of the requests come within {busy_share:.0%} of the trace's time; recompute is "
            "priced at the mean rate, so a cache is worth more if the busy part is your usual load"
        )
