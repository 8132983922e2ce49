"""What the service answers, under the protocol's field names. Hits are counted in blocks."""

from msgspec import Struct


class Registration(Struct):
    estimated_capacity_blocks: list[int]
    size_full: int
    size_full_linear: int


class CapacityResult(Struct):
    capacity_gb: float
    cache_hit_count: int
    hit_rate: float
    current_unique_keys: int


class TheoreticalResult(Struct):
    """For a cache of unlimited size. The counts are -1 unless the group asks for them."""

    max_hit_count: int
    current_unique_keys: int
    hit_rate: float


class QueryResult(Struct):
    total_blocks: int
    capacity_results: list[CapacityResult]
    theoretical_result: TheoreticalResult
    input_token_len: int


class CapacitySummary(Struct):
    capacity_gb: float
    total_hits: int
    hit_rate: float


class TheoreticalSummary(Struct):
    total_max_hits: int
    max_hit_rate: float


class DebugInfo(Struct):
    block_size: int
    unique_keys: int
    linear_step: int
    eviction_count: int
    memory_usage_bytes: int
    kv_cache_usage_bytes: int
    ttl_eviction_count: int


class InstanceSummary(Struct):
    """Totals since the instance was registered or reset."""

    instance_id: str
    instance_group: str
    total_queries: int
    total_blocks_queried: int
    capacity_summaries: list[CapacitySummary]
    theoretical_summary: TheoreticalSummary
    debug_info: DebugInfo
    total_input_tokens: int
