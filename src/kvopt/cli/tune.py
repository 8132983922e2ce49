"""Search for a better policy, parameters, TTL, batch size and write modes at the same capacities.

kvopt tune -c config.json
kvopt tune -c config.json --all-policies -o better.json

It chooses on the first part of the trace, and reports the gain on the rest.
"""

import argparse
import json
from typing import Any

from kvopt.analysis.tune import Comparison, Tuning, tune
from kvopt.cli import cache_flags, outputs, source, worker_flags
from kvopt.cli.answer import Answer
from kvopt.config.cache_settings import CacheSettings
from kvopt.config.documents import document_bytes, read_json
from kvopt.config.edits import edited, edits_between
from kvopt.config.replay import load_config
from kvopt.config.warmup import parse_warmup
from kvopt.files import OutputFiles
from kvopt.report.text import percent, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the search").add_argument
    add("--all-policies", action="store_true", help="also those that the reference does not have")
    text = "what to choose on: a share of requests, or 10m (default: %(default)s)"
    add("--first-part", default="50%", metavar="SHARE", help=text)
    text = "the improved config (default: %(default)s)"
    add("-o", "--output", metavar="FILE", default="tuned_config.json", help=text)
    worker_flags.add_workers_arguments(parser)
    cache_flags.add_cache_arguments(parser)
    source.add_trace_arguments(parser)


def run(args: argparse.Namespace) -> Answer:
    cache = cache_flags.chosen_cache(args)
    if isinstance(cache, CacheSettings) and cache.token_bytes() is None:
        args.usage_error("a config needs the size of a token; give --model or --bytes-per-token")
    parse_warmup(args.first_part)
    path = outputs.output_file(args, cache)
    trace, config = source.load_trace(args, cache, names_files=True)
    tuning = tune(
        trace,
        config,
        first_part=args.first_part,
        all_policies=args.all_policies,
        workers=worker_flags.workers(args),
    )
    with OutputFiles() as files:
        if tuning.is_improved:
            files.stage(path).write_bytes(_config_file(tuning, args.config))
    return Answer(_text(tuning), _data(tuning), files.paths)


def _config_file(tuning: Tuning, original: str | None) -> bytes:
    if original is None:
        return outputs.runnable_config_bytes(tuning.tuned)
    tuned = outputs.loadable(tuning.tuned)
    return document_bytes(edited(read_json(original), load_config(original), tuned))


def _text(tuning: Tuning) -> str:
    rest, edits = tuning.rest, edits_between(tuning.given, tuning.tuned)
    rates = f"from {percent(rest.hit_rate_before)} to {percent(rest.hit_rate_after)}"
    if not edits:
        return (
            f"Nothing is better: none of {tuning.replays - 1:,} other settings beats the config's "
            f"{percent(tuning.first_part.hit_rate_before)} on the first part of the trace."
        )
    verdict = f"Better: on the rest of the trace, the hit rate goes {rates}."
    if not tuning.is_improved:
        verdict = f"Nothing is better: the first part's winner takes the rest's hit rate {rates}."
    parts = [
        (name, part.requests, percent(part.hit_rate_before), percent(part.hit_rate_after))
        for name, part in (("first (chosen on)", tuning.first_part), ("rest (judged on)", rest))
    ]
    changes = [(edit.field, _shown(edit.before), _shown(edit.after)) for edit in edits]
    return "\n\n".join(
        [
            verdict,
            table(("Part", "Requests", "Before", "After"), parts),
            table(("Setting", "Before", "After"), changes, text_columns=3),
        ]
    )


def _shown(value: Any) -> str:
    return "-" if value is None else json.dumps(value, ensure_ascii=False)


def _data(tuning: Tuning) -> dict[str, Any]:
    edits = edits_between(tuning.given, tuning.tuned)
    return {
        "improved": tuning.is_improved,
        "first_part": _part_data(tuning.first_part),
        "rest": _part_data(tuning.rest),
        "changes": [{"field": e.field, "before": e.before, "after": e.after} for e in edits],
        "replays": tuning.replays,
    }


def _part_data(part: Comparison) -> dict[str, Any]:
    rates = {"hit_rate_before": part.hit_rate_before, "hit_rate_after": part.hit_rate_after}
    return vars(part) | rates
