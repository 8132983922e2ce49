"""Says how a trace was understood, so that a wrong guess can be seen."""

from typing import Any

from kvopt.report.text import printable
from kvopt.trace.trace import Trace


def trace_data(trace: Trace) -> dict[str, Any]:
    sizes = _block_sizes(trace)
    return {
        "trace_files": list(map(printable, trace.source.files)),
        "format": trace.source.format,
        "block_size": sizes[0] if len(sizes) == 1 else None,
        "time_unit": trace.source.time_unit,
    }


def trace_text(trace: Trace) -> str:
    source = trace.source
    sizes = " and ".join(map(str, _block_sizes(trace))) or "unknown"
    return (
        f"Trace: {printable(source.name)} "
        f"(format {source.format}, block size {sizes}, times in {source.time_unit})"
    )


def _block_sizes(trace: Trace) -> list[int]:
    return sorted({instance.block_size for instance in trace.instances if instance.block_size})
