"""How to read a trace: the `trace_options` of a config, and the flags of the same names."""

from typing import Annotated, Any

import msgspec

MAX_BLOCK_TOKENS = 2**30
MAX_WORKERS = 1024
DEFAULT_INSTANCE_ID = "instance"

BlockTokens = Annotated[int, msgspec.Meta(ge=1, le=MAX_BLOCK_TOKENS)]


class TraceOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The flags that say how to read a trace. The defaults suit most files."""

    format: str | None = None  # recognised by its fields if left out
    block_size: BlockTokens | None = None  # the trace's own, in tokens
    reblock: BlockTokens | None = None  # a multiple of it to simulate instead
    instance_block_sizes: dict[str, BlockTokens] = {}  # the size wanted, by instance
    instance_id: Annotated[str, msgspec.Meta(min_length=1)] = DEFAULT_INSTANCE_ID
    skip_bad_lines: bool = False
    # weka
    concurrency: Annotated[int, msgspec.Meta(ge=1)] | None = None
    # publisher_log
    logged_write_keys: bool = False
    # text
    tokenizer_path: str | None = None
    model_name: str | None = None
    time_field: str = "time"
    content_field: str = "prompt_messages"
    num_workers: Annotated[int, msgspec.Meta(ge=0, le=MAX_WORKERS)] = 4
    generation_prompt: bool = False
    # plug-ins
    converter_dir: tuple[str, ...] = ()
    converter_module: tuple[str, ...] = ()
    converter_config: dict[str, Any] | None = None
    model_mapping: dict[str, str] | None = None
    ignore_response: bool = False
    no_truncate: bool = False
