"""Logs of prompts as text: a time and a prompt on each line."""

import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from kvopt.arrays import Int64s
from kvopt.config.trace_options import TraceOptions
from kvopt.errors import InputError
from kvopt.trace.chaining import chain_keys
from kvopt.trace.event import Event, Kind
from kvopt.trace.formats.base import Reading, Seconds, TraceFormat
from kvopt.trace.formats.text_prompts import NotAPromptError, load_tokenizer, prompt_tokens
from kvopt.trace.input_file import InputFile
from kvopt.workers import Workers, core_count, open_pool

_RECORDS_PER_TASK = 64

_Record = tuple[str, dict[str, Any]]  # its place, for messages, and its fields
_Outcome = tuple[int, Int64s, int] | str  # time in ns, keys and token count; or what is wrong


def _events(reading: Reading) -> Iterator[Event]:
    options = reading.options
    block_size = reading.chosen_block_size(options.instance_id)
    tokenizer = load_tokenizer(options.tokenizer_path, options.model_name)
    rows = reading.rows(dict[str, Any], ids_field="")
    places: deque[tuple[InputFile, int]] = deque()

    def batches() -> Iterator[list[_Record]]:
        while batch := list(itertools.islice(rows, _RECORDS_PER_TASK)):
            places.extend((file, line) for file, line, _ in batch)
            yield [(f"{file.name}, line {line}", fields) for file, line, fields in batch]

    workers = Workers(options.num_workers or max(1, core_count() - 1))
    with open_pool((tokenizer, options, block_size), workers) as pool:
        for outcome in itertools.chain.from_iterable(pool.map(_tokenize, batches())):
            file, line = places.popleft()
            if isinstance(outcome, str):
                reading.bad_lines.add(file, line, outcome)
            else:
                yield Event(
                    Kind.REQUEST,
                    options.instance_id,
                    *outcome,
                    line,
                    file.index,
                    block_size=block_size,
                )


def _tokenize(shared: tuple[Any, TraceOptions, int], records: list[_Record]) -> list[_Outcome]:
    outcomes = []
    for place, fields in records:
        try:
            outcomes.append(_outcome(*shared, fields))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
    return outcomes


def _outcome(
    tokenizer: Any, options: TraceOptions, block_size: int, fields: dict[str, Any]
) -> _Outcome:
    for name, flag in ((options.time_field, "time"), (options.content_field, "content")):
        if fields.get(name) is None:
            return f'the field "{name}" is missing; name another with --{flag}-field'
    time = fields[options.time_field]
    try:
        seconds = msgspec.convert(_unix_seconds(time), Seconds, strict=False)
    except msgspec.ValidationError:
        return (
            f"{time!r:.40} is not a time; write it like 2026-07-01 09:00:02.5, or in Unix seconds"
        )
    try:
        tokens = prompt_tokens(
            tokenizer, fields[options.content_field], generation_prompt=options.generation_prompt
        )
    except NotAPromptError as error:
        return f"{options.content_field}: {error}"
    if not tokens:
        return f"{options.content_field} has no tokens"
    block_ends = np.minimum(np.arange(0, len(tokens), block_size) + block_size, len(tokens)) - 1
    return int(seconds * 1e9), chain_keys(np.array(tokens, np.int64))[block_ends], len(tokens)


def _unix_seconds(time: Any) -> Any:
    """A date as seconds, in UTC unless it names a zone. Anything else comes back as it is."""
    with suppress(TypeError, ValueError, AttributeError):
        if "-" in time or "/" in time:
            moment = datetime.fromisoformat(time.strip().replace("/", "-"))
            whole = moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC)
            return whole.timestamp() + moment.microsecond / 1e6  # rounded as the reference does
    return time


FORMAT = TraceFormat(
    time_unit="s",
    recognises=lambda fields, options: options.content_field in fields,
    events=_events,
    own_options=(
        "tokenizer_path",
        "model_name",
        "time_field",
        "content_field",
        "num_workers",
        "generation_prompt",
    ),
)
