"""The replay config: the reference Optimizer's fields, and a few of ours."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import force_setattr

from kvopt.config import tiers
from kvopt.config.documents import load_document
from kvopt.config.tiers import Storage, TierSpec, TierStrategy
from kvopt.config.trace_options import BlockTokens, TraceOptions
from kvopt.config.units import INT32_MAX, INT64_MAX, SECOND_NS
from kvopt.errors import InputError, warn
from kvopt.files import StrPath, require_file_name

GROUP_ROUGH, INSTANCE_ROUGH, INSTANCE_PRECISE = 1, 2, 3
MAX_BYTES_PER_TOKEN = 2**40
MAX_TIERS = 64

# Where the events go: each to the instance that it names; or all to the config's one instance,
# in which the blocks of the trace's instances never match ("shared") or do ("pooled").
Routing = Literal["by_id", "shared", "pooled"]

_TokenBytes = Annotated[int, msgspec.Meta(ge=1, le=MAX_BYTES_PER_TOKEN)]
PathText = Annotated[str, msgspec.Meta(min_length=1, pattern=r"^[^\x00]*$")]
_GPU_POOL_POLICIES = {"vllm", "sglang"}
_SURELY_A_PERCENTAGE = 10


class EvictionParams(msgspec.Struct, frozen=True, kw_only=True):
    eviction_mode: Annotated[int, msgspec.Meta(ge=GROUP_ROUGH, le=INSTANCE_PRECISE)]
    eviction_batch_size_per_instance: Annotated[int, msgspec.Meta(ge=1, le=INT32_MAX)] = 100


class TraceReplay(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    # Left out, it is 1 for standard traces, and 0 for formats with one row per request.
    write_delay_ns: Annotated[int, msgspec.Meta(ge=1, le=INT64_MAX)] | None = None
    routing: Routing = "by_id"
    partial_blocks: bool = False
    mode: str | None = None  # written by later versions of the reference; has no effect


class InstanceConfig(msgspec.Struct, frozen=True, kw_only=True):
    instance_id: str
    block_size: BlockTokens
    bytes_per_token: _TokenBytes | None = None  # None only if capacities were given in blocks
    gpu_bytes_per_token: _TokenBytes | None = None  # with the copies of tensor parallelism
    eviction_policy_type: str
    eviction_policy_params: dict[str, Any] = {}
    # These three are replaced by the two byte counts as soon as they are read.
    model: str | None = None
    kv_dtype: str | None = None
    tp: Annotated[int, msgspec.Meta(ge=1)] | None = None

    def __post_init__(self) -> None:
        if self.model is None:
            if self.kv_dtype is not None or self.tp is not None:
                raise InputError("kv_dtype and tp describe a model; name the model too")
            return
        if self.bytes_per_token is not None:
            raise InputError("give either model or bytes_per_token, not both")
        from kvopt.config.models import kv_size

        size = kv_size(self.model, self.kv_dtype, self.tp or 1)
        for caveat in size.caveats:
            warn(caveat)
        force_setattr(self, "bytes_per_token", size.bytes_per_token)
        if size.gpu_bytes_per_token != size.bytes_per_token:
            force_setattr(self, "gpu_bytes_per_token", size.gpu_bytes_per_token)
        for name in ("model", "kv_dtype", "tp"):
            force_setattr(self, name, None)

    def block_bytes(self, tier: TierSpec) -> int:
        """What one copy takes in `tier`. A token of unknown size counts as one byte."""
        on_gpu = self.gpu_bytes_per_token if tier.is_gpu_memory else None
        return self.block_size * (on_gpu or self.bytes_per_token or 1)


class GroupConfig(msgspec.Struct, frozen=True, kw_only=True):
    group_name: str = ""
    quota_capacity: float | msgspec.UnsetType = msgspec.UNSET  # GB; negative is unlimited
    used_percentage: Annotated[float, msgspec.Meta(ge=0)] = 1.0
    default_block_ttl_seconds: Annotated[
        int, msgspec.Meta(ge=-INT64_MAX, le=INT64_MAX // SECOND_NS)
    ] = 0
    ttl_refresh_on_read: bool = True
    ttl_refresh_on_write: bool = False
    storages: Annotated[tuple[Storage, ...], msgspec.Meta(max_length=MAX_TIERS)] = ()
    tier_strategy: TierStrategy = TierStrategy()
    instances: tuple[InstanceConfig, ...]

    def __post_init__(self) -> None:
        if self.tier_strategy.tier_flows:
            tiers.check_flows(self.storages, self.tier_strategy.tier_flows)
        self.tiers()

    @property
    def is_tiered(self) -> bool:
        return self.tier_strategy.hierarchical_eviction_enabled

    def tiers(self) -> list[TierSpec]:
        """Top first. A group that is not tiered has one tier, of its quota."""
        if self.is_tiered:
            return tiers.tier_specs(self.storages, self.tier_strategy, self.used_percentage)
        if self.quota_capacity is msgspec.UNSET:
            raise ValueError("quota_capacity is missing; give it in GB, or -1 for unlimited")
        on_gpu = any(storage.is_gpu_memory for storage in self.storages[:1]) or any(
            instance.eviction_policy_type in _GPU_POOL_POLICIES for instance in self.instances
        )
        limit = tiers.limit_bytes(self.quota_capacity, self.used_percentage)
        return [TierSpec(tiers.UNTIERED_NAME, limit, on_gpu, None)]


class Config(msgspec.Struct, frozen=True, kw_only=True):
    """A validated config. Get one from `load_config`."""

    trace_file_path: PathText
    more_trace_files: tuple[PathText, ...] = ()
    output_result_path: PathText
    trace_options: TraceOptions = TraceOptions()
    trace_replay: TraceReplay = TraceReplay()
    eviction_params: EvictionParams = EvictionParams(eviction_mode=INSTANCE_PRECISE)
    instance_groups: tuple[GroupConfig, ...]

    def __post_init__(self) -> None:
        if not self.instances:
            raise ValueError("instance_groups holds no instance; add at least one")
        require_unique("group_name", (group.group_name for group in self.instance_groups))
        require_unique("instance_id", (instance.instance_id for instance in self.instances))
        if self.trace_replay.routing != "by_id" and len(self.instances) > 1:
            raise ValueError(
                f'trace_replay.routing "{self.trace_replay.routing}" needs one instance'
            )

    @property
    def instances(self) -> list[InstanceConfig]:
        return [instance for group in self.instance_groups for instance in group.instances]


def load_config(path: StrPath) -> Config:
    """Reads and checks a config file. Relative paths in it start at the working directory."""
    config = load_document(path, Config)
    for group in config.instance_groups:
        if group.used_percentage >= _SURELY_A_PERCENTAGE:
            warn(
                f"{path}: used_percentage {group.used_percentage:g} multiplies the capacity by "
                "that much; it is a fraction, so 90% is 0.9"
            )
    for instance in config.instances:
        require_file_name(instance.instance_id, f"{path}: instance_id")
        if instance.bytes_per_token is None:
            raise InputError(
                f'{path}: instance "{instance.instance_id}" needs bytes_per_token or model'
            )
    return config


def require_unique(field: str, values: Iterable[str]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise ValueError(f'{field} "{value}" is used {count} times; each must be unique')
