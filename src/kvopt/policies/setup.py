"""How a policy describes itself, and what it is given to start with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from kvopt.config.replay import EvictionParams, GroupConfig, InstanceConfig
from kvopt.trace.schedule import Schedule

if TYPE_CHECKING:
    from kvopt.policies.base import TierPolicy
    from kvopt.policies.blocks import Request
    from kvopt.policies.segments import SegmentTree


class NoParams(msgspec.Struct):
    pass


@dataclass(frozen=True)
class PolicySetup:
    params: Any  # an instance of the policy's `params`
    request: "Request"
    block_size: int
    block_bytes: int
    limit_bytes: int | None  # shared by the instances of the group; None is unlimited
    batch_size: int
    segments: "SegmentTree | None"  # if the policy `needs_segments`
    # The whole replay in advance, and this instance's number in it. None under single calls.
    schedule: Schedule | None
    instance: int


@dataclass(frozen=True)
class PolicyType:
    """What each policy's module exports as `POLICY`."""

    create: Callable[[PolicySetup], "TierPolicy"]
    params: Any = NoParams  # the type that `eviction_policy_params` is converted to
    tail_first: bool = False  # a request is visited from its last block to its first
    touches_on_write: bool = False  # a write touches the blocks that are cached already
    expires: bool = False  # the group's TTL applies
    needs_segments: bool = False
    # Raises InputError for settings that the policy cannot honour, and warns of doubtful ones.
    check: Callable[[Any, InstanceConfig, GroupConfig, EvictionParams], None] | None = None
