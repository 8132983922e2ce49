"""One way to buy and connect the tiers, and the traffic that a replay puts on it."""

import itertools
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kvopt.arrays import Floats, Int64s
from kvopt.config.hardware import Hardware
from kvopt.config.replay import Config
from kvopt.config.tiers import Storage, TierFlow, TierStrategy, WriteMode
from kvopt.config.units import GB, SECOND_NS
from kvopt.config.variants import with_groups
from kvopt.engine.replay import replay
from kvopt.engine.results import InstanceResults
from kvopt.trace.trace import Trace

# The rows of a traffic table. It has a column for each tier on offer.
HIT_TOKENS, READ_GB_PER_S, WRITE_GB_PER_S, WRITE_GB_PER_DAY = range(4)
TRAFFIC_ROWS = 4

DAY_SECONDS = 86400
_MINUTE_SECONDS = 60


@dataclass(frozen=True)
class Shape:
    """The tiers that are bought, by their place in the hardware file, and the modes between."""

    tiers: tuple[int, ...]
    write_modes: tuple[WriteMode, ...]


@dataclass(frozen=True)
class Layout:
    shape: Shape
    steps: tuple[int, ...]  # for each tier on offer: how many steps above its min_gb


@dataclass(frozen=True)
class Setting:
    """What all layouts are replayed in. Each of the config's groups has a cache of its own."""

    hardware: Hardware
    base: Config
    warmup: str | None
    seconds: float  # from the first counted request to the last

    def sizes_gb(self, layout: Layout) -> list[float]:
        return [tier.size_gb(n) for tier, n in zip(self.hardware.tiers, layout.steps, strict=True)]

    def config(self, layout: Layout) -> Config:
        if not layout.shape.tiers:
            return with_groups(self.base, lambda group: replace(group, quota_capacity=0.0))
        offers, sizes = self.hardware.tiers, self.sizes_gb(layout)
        storages = tuple(
            Storage(unique_name=offers[tier].name, priority=tier, capacity=sizes[tier])
            for tier in layout.shape.tiers
        )
        edges = zip(itertools.pairwise(storages), layout.shape.write_modes, strict=True)
        flows = tuple(
            TierFlow(from_tier=upper.unique_name, to_tier=lower.unique_name, write_mode=mode)
            for (upper, lower), mode in edges
        )
        strategy = TierStrategy(hierarchical_eviction_enabled=True, tier_flows=flows)
        return with_groups(
            self.base, lambda group: replace(group, storages=storages, tier_strategy=strategy)
        )


def replayed_traffic(trace: Trace, job: tuple[Setting, Layout]) -> Floats:
    """Hits are summed over the caches; the rates are those of the busiest one."""
    setting, layout = job
    traffic = np.zeros((TRAFFIC_ROWS, len(setting.hardware.tiers)))
    results = replay(trace, setting.config(layout), warmup=setting.warmup)
    for instance in results.instances.values():
        for column, tier in enumerate(layout.shape.tiers if instance.totals.requests else ()):
            traffic[HIT_TOKENS, tier] += instance.tier_totals[column]
            rates = _rates(instance, column, setting.seconds)
            traffic[READ_GB_PER_S:, tier] = np.maximum(traffic[READ_GB_PER_S:, tier], rates)
    return traffic


def _rates(instance: InstanceResults, column: int, seconds: float) -> tuple[float, float, float]:
    steps = instance.steps
    start = np.flatnonzero(~steps.is_write)[instance.warmup_reads] if instance.warmup_reads else 0
    block_gb = instance.config.block_bytes(instance.tiers[column]) / GB
    token_gb = block_gb / instance.config.block_size
    times_ns, read_tokens = steps.time_ns[start:], steps.tier_hit_tokens[start:, column]
    written_blocks = np.diff(steps.tier_copies_made[:, column], prepend=0)[start:]
    minute_ends = np.searchsorted(times_ns - _MINUTE_SECONDS * SECOND_NS, times_ns)
    window_seconds = min(seconds, _MINUTE_SECONDS)
    return (
        _busiest(read_tokens, minute_ends) * token_gb / window_seconds,
        _busiest(written_blocks, minute_ends) * block_gb / window_seconds,
        int(written_blocks.sum()) * block_gb * DAY_SECONDS / seconds,
    )


def _busiest(amounts: Int64s, window_ends: Int64s) -> int:
    """The largest sum over the windows, of which one starts at each amount."""
    sums = np.concatenate([[0], amounts.cumsum()])
    return int((sums[window_ends] - sums[:-1]).max())
