"""How long blocks stay cached and in use, from the files of `kvopt run --export-lifecycle`.

kvopt analyze-lifecycle -i out
"""

import argparse
from dataclasses import astuple
from pathlib import Path

import msgspec

from kvopt.analysis.lifecycle import LIFECYCLE_SUFFIX, LifecycleStats, read_lifecycle, stats_of
from kvopt.cli.answer import Answer
from kvopt.errors import InputError, warn
from kvopt.files import OutputFiles
from kvopt.report.charts.drawing import save_png
from kvopt.report.charts.lifecycle import lifecycle_charts
from kvopt.report.text import percent, printable, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--input", required=True, metavar="PATH", help="a lifecycle file, or their folder")
    add("-o", "--output", metavar="DIR", help="default: lifecycle/ beside the files")
    add("--stats-only", action="store_true", help="draw no charts")


def run(args: argparse.Namespace) -> Answer:
    given = Path(args.input)
    paths = sorted(given.glob(f"*{LIFECYCLE_SUFFIX}")) if given.is_dir() else [given]
    found: dict[str, LifecycleStats] = {}
    with OutputFiles() as files:
        for path in paths:
            try:
                columns = read_lifecycle(path)
            except InputError as error:
                if len(paths) == 1:
                    raise
                warn(f"skipped a file: {error}")
                continue
            name = path.stem.removesuffix("_lifecycle")
            folder = Path(args.output or path.parent / "lifecycle")
            found[name] = stats_of(columns)
            document = msgspec.json.format(msgspec.json.encode(found[name]))
            files.stage(folder / f"{name}_stats.json").write_bytes(document + b"\n")
            for ending, charts in ({} if args.stats_only else lifecycle_charts(columns)).items():
                save_png(charts, files.stage(folder / f"{name}_{ending}.png"))
    if not found:
        raise InputError(
            f"{given} holds no readable *{LIFECYCLE_SUFFIX}; "
            "make one with `kvopt run --export-lifecycle`"
        )
    text = "\n\n".join(_describe(name, stats) for name, stats in found.items())
    return Answer(text, {"instances": found}, files.paths)


def _describe(name: str, stats: LifecycleStats) -> str:
    lines = [
        f"{printable(name)}: {stats.stays:,} stays of {stats.unique_keys:,} keys, including "
        f"{stats.alive_stays:,} that the end of the trace cut short",
        f"Revived: {stats.revived_keys:,} keys "
        f"({percent(stats.revived_keys / stats.unique_keys)}), "
        f"at most {stats.most_revivals:,} times",
        *(
            f"{label}: {count:,} stays ({percent(count / stats.stays)})"
            for label, count in [
                ("Evicted at once", stats.evicted_at_once),
                ("Never accessed", stats.never_accessed),
            ]
        ),
        f"Utilization: {percent(stats.utilization)} (mean active over mean physical lifespan)",
    ]
    quantities = {
        "Physical lifespan (s)": stats.physical_lifespan_seconds,
        "Active lifespan (s)": stats.active_lifespan_seconds,
        "Access count": stats.access_count,
    }
    header = ("", "Mean", "Median", "Std", "Min", "Max", "P25", "P75", "P90", "P95", "P99")
    rows = [
        (label, *("-" if value is None else f"{value:,.3f}" for value in astuple(values)))
        for label, values in quantities.items()
    ]
    return "\n".join([*lines, "", table(header, rows)])
