"""A one-tier cache described in a few words, for use without a config file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from kvopt.config.documents import convert_document
from kvopt.config.replay import Config, GroupConfig, InstanceConfig, Routing, TraceReplay
from kvopt.config.tiers import Storage
from kvopt.config.trace_options import TraceOptions
from kvopt.config.units import GB, SECOND_NS, parse_duration_ns, parse_size
from kvopt.errors import InputError

DEFAULT_POLICY = "prefix_lru"


@dataclass(frozen=True, kw_only=True)
class CacheSettings:
    """The flags of `kvopt run TRACE`. Eviction is precise, and `lru` has one shard."""

    capacity: str = "unlimited"
    policy: str = DEFAULT_POLICY
    policy_params: Mapping[str, Any] = field(default_factory=dict)
    bytes_per_token: int | None = None
    model: str | None = None
    kv_dtype: str | None = None
    tp: int | None = None
    gpu_memory: bool = False
    ttl: str | None = None
    write_delay: str | None = None
    partial_blocks: bool = False
    routing: Routing = "shared"  # "by_id" gives each instance a cache of this capacity

    def __post_init__(self) -> None:
        self.sample_config()

    def sample_config(self) -> Config:
        """A config for no trace in particular, to check the settings before reading one."""
        return self.config({"instance": 1}, ["-"], TraceOptions())

    def with_policy(self, policy: str, capacity: str = "unlimited") -> "CacheSettings":
        """The same tokens and timing, under another policy with its default parameters."""
        return replace(self, capacity=capacity, policy=policy, policy_params={}, ttl=None)

    def token_bytes(self) -> int | None:
        """What one token takes in this cache, if that is known."""
        (group,) = self.sample_config().instance_groups
        (instance,) = group.instances
        return instance.bytes_per_token and instance.block_bytes(group.tiers()[0])

    def config(
        self, block_sizes: Mapping[str, int], files: Sequence[str], options: TraceOptions
    ) -> Config:
        """A group of its own for each of the instances, which are given with their block sizes."""
        delay_ns = None if self.write_delay is None else parse_duration_ns(self.write_delay)
        return Config(
            trace_file_path=files[0],
            more_trace_files=tuple(files[1:]),
            output_result_path="out",
            trace_options=options,
            trace_replay=TraceReplay(
                write_delay_ns=delay_ns, routing=self.routing, partial_blocks=self.partial_blocks
            ),
            instance_groups=tuple(self._group(*instance) for instance in block_sizes.items()),
        )

    def _group(self, instance_id: str, block_size: int) -> GroupConfig:
        fields = {
            "instance_id": instance_id,
            "block_size": block_size,
            "bytes_per_token": self.bytes_per_token,
            "model": self.model,
            "kv_dtype": self.kv_dtype,
            "tp": self.tp,
            "eviction_policy_type": self.policy,
            "eviction_policy_params": exact_params(self.policy) | dict(self.policy_params),
        }
        given = {name: value for name, value in fields.items() if value is not None}
        instance = convert_document(given, InstanceConfig, "cache settings")
        group = GroupConfig(
            group_name=instance_id,
            quota_capacity=-1,
            default_block_ttl_seconds=self._ttl_seconds(),
            storages=(Storage(unique_name="hbm"),) if self.gpu_memory else (),
            instances=(instance,),
        )
        return with_capacity(group, self.capacity)

    def _ttl_seconds(self) -> int:
        if self.ttl is None:
            return 0
        if self.policy != "ttl":
            raise InputError(f"a TTL needs the policy ttl, since {self.policy} expires nothing")
        seconds, rest_ns = divmod(parse_duration_ns(self.ttl), SECOND_NS)
        if rest_ns or not seconds:
            raise InputError(f"a replay's TTL is a whole number of seconds, 1 or more: {self.ttl}")
        return seconds


def settings_of(config: Config) -> CacheSettings:
    """A config's size of a token and its timing, without its capacities and policies."""
    sizes = {instance.bytes_per_token for instance in config.instances}
    if len(sizes) > 1:
        raise InputError(
            "the config's instances differ in bytes_per_token, and this command takes one size; "
            "in place of -c, give the TRACE and --bytes-per-token"
        )
    if any(instance.gpu_bytes_per_token for instance in config.instances):
        raise InputError(
            "the config's tokens are larger in GPU memory, and this command takes one size; "
            "in place of -c, give the TRACE with --model and --tp"
        )
    replay = config.trace_replay
    return CacheSettings(
        bytes_per_token=sizes.pop(),
        write_delay=None if replay.write_delay_ns is None else f"{replay.write_delay_ns}ns",
        partial_blocks=replay.partial_blocks,
        routing="shared"
        if len(config.instance_groups) == 1 and replay.routing == "by_id"
        else replay.routing,
    )


def exact_params(policy: str) -> dict[str, Any]:
    return {"shard_count": 1} if policy == "lru" else {}


def with_capacity(group: GroupConfig, capacity: str) -> GroupConfig:
    """A group that is not tiered, at another size. Blocks are those of its first instance."""
    size, instance = parse_size(capacity), group.instances[0]
    block_bytes = instance.block_bytes(group.tiers()[0])
    blocks = size.in_blocks(instance.bytes_per_token and block_bytes)
    quota_gb = -1 if blocks is None else (size.size_bytes or blocks * block_bytes) / GB
    try:
        return msgspec.structs.replace(group, quota_capacity=quota_gb)
    except ValueError as error:
        raise InputError(f"a capacity of {capacity} is too large; use unlimited") from error
