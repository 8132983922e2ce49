"""How to read a trace: the `trace_options` of a config, and the flags of the same names."""

from typing import Annotated

import msgspec

MAX_BLOCK_TOKENS = 2**30

BlockTokens = Annotated[int, msgspec.Meta(ge=1, le=MAX_BLOCK_TOKENS)]


class TraceOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: str | None = None  # recognised by its fields if left out
    block_size: BlockTokens | None = None  # the trace's own, in tokens
    reblock: BlockTokens | None = None  # a multiple of it to simulate instead
    skip_bad_lines: bool = False
