"""Replay a trace through a simulated cache, and print the hit rate.

kvopt run trace.jsonl --model qwen3-32b --capacity 400GB
kvopt run mooncake.jsonl.gz --capacity 10000blocks --policy lru
kvopt run -c config.json --export-lifecycle
"""

import argparse
from pathlib import Path

from kvopt.cli import source
from kvopt.cli.answer import Answer
from kvopt.config.replay import Config
from kvopt.config.warmup import parse_warmup
from kvopt.engine.replay import replay
from kvopt.files import OutputFiles, require_file_name, require_writable_folder
from kvopt.report.replay_files import stage_results
from kvopt.report.summary import summary_data, summary_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_trace_arguments(parser)
    source.add_cache_arguments(parser)
    source.add_warmup_argument(parser)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="DIR", help="write a CSV row per read here (with -c: elsewhere)")
    add("--explain", action="store_true", help="say why tokens missed")
    add("--export-lifecycle", action="store_true", help="write each block's stays in the cache")
    add("--enable-template-analysis", action="store_true", help="write the shared prompt prefixes")


def run(args: argparse.Namespace) -> Answer:
    cache = source.chosen_cache(args)
    parse_warmup(args.warmup)
    folder = args.output or (cache.output_result_path if isinstance(cache, Config) else None)
    lifecycle, templates = args.export_lifecycle, args.enable_template_analysis
    if folder is not None:
        require_writable_folder(folder)
    elif lifecycle or templates:
        args.usage_error("these flags write files, so give a folder with -o")
    trace, config = source.load_trace(args, cache)
    if folder is not None:
        for instance in config.instances:
            require_file_name(instance.instance_id, f"{trace.source.name}: instance id")
    results = replay(
        trace,
        config,
        warmup=args.warmup,
        lifecycle=lifecycle or templates,
        tree=templates,
        explain=args.explain,
    )
    with OutputFiles() as files:
        if folder is not None:
            stage_results(results, Path(folder), files, lifecycle=lifecycle, templates=templates)
    return Answer(summary_text(results), summary_data(results), files.paths)
