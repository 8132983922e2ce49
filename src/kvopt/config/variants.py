"""Configs made from a config, for sweeps and searches."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from kvopt.config.replay import Config, GroupConfig
from kvopt.config.tiers import TierSpec
from kvopt.config.units import GB
from kvopt.errors import InputError, suggestion


def with_groups(config: Config, change: Callable[[GroupConfig], GroupConfig]) -> Config:
    return replace(config, instance_groups=tuple(map(change, config.instance_groups)))


def with_policy(config: Config, policy: str, params: Mapping[str, Any] | None = None) -> Config:
    """Every instance under one policy. Unless `params` are given, each keeps its own."""
    return with_groups(config, lambda group: group_with_policy(group, policy, params))


def group_with_policy(
    group: GroupConfig, policy: str, params: Mapping[str, Any] | None
) -> GroupConfig:
    changes: dict[str, Any] = {"eviction_policy_type": policy}
    if params is not None:
        changes["eviction_policy_params"] = dict(params)
    return replace(group, instances=tuple(replace(i, **changes) for i in group.instances))


def with_blocks(config: Config, blocks: int | None, tier_name: str | None = None) -> Config:
    """Every group, or one tier of each, at that many blocks of its first instance."""

    def resized(group: GroupConfig) -> GroupConfig:
        if not group.instances:
            return group
        tier = sized_tier(group, tier_name)
        size_gb = -1 if blocks is None else blocks * group.instances[0].block_bytes(tier) / GB
        if not group.is_tiered:
            return replace(group, quota_capacity=size_gb)
        storages = (
            replace(storage, capacity=size_gb) if storage.unique_name == tier.name else storage
            for storage in group.storages
        )
        return replace(group, storages=tuple(storages))

    return with_groups(config, resized)


def sized_tier(group: GroupConfig, tier_name: str | None) -> TierSpec:
    """The tier of that name; without a name, the only one."""
    tiers = {tier.name: tier for tier in group.tiers()}
    if tier_name is None and len(tiers) == 1:
        return tiers.popitem()[1]
    if tier_name is None:
        raise InputError(
            f'group "{group.group_name}" has tiers, so its quota_capacity has no effect; '
            f"choose the one to sweep with --tier ({', '.join(tiers)})"
        )
    if tier_name not in tiers:
        hint = suggestion(tier_name, tiers) if group.is_tiered else "; it is not tiered"
        raise InputError(f'group "{group.group_name}" has no tier "{tier_name}"{hint}')
    return tiers[tier_name]
