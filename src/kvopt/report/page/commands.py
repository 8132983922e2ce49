"""The command lines that reproduce a report's figures."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import msgspec

from kvopt.analysis.findings import Report
from kvopt.config.cache_settings import DEFAULT_POLICY, CacheSettings
from kvopt.trace.input_file import STDIN, STDIN_NAME

_ROUTING_FLAGS = {"shared": {}, "pooled": {"pool": True}, "by_id": {"per_instance": True}}


class Commands:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._plain = report.cache.with_policy(DEFAULT_POLICY)

    def curve(self, **flags: Any) -> str:
        return self._line("curve", replace(self._plain, partial_blocks=False), flags)

    def report(self) -> str:
        return self._line("report", self._report.cache, {"json": True})

    def policy(self, name: str, capacity: str) -> str:
        return self._line("run", self._plain.with_policy(name, capacity), {})

    def chosen(self, **flags: Any) -> str:
        return self._line("run", self._report.cache, flags)

    def plan(self) -> str:
        cache = replace(self._report.cache, capacity="unlimited", gpu_memory=False)
        return self._line("plan", cache, {"hardware": self._report.hardware_path or "HARDWARE"})

    def _line(self, command: str, cache: CacheSettings, more: Mapping[str, Any]) -> str:
        source, usual = self._report.trace.source, asdict(CacheSettings())
        flags = msgspec.to_builtins(source.options)
        if not flags.get("reblock") and not source.one_row_per_request:
            flags["block_size"] = self._report.curve.block_size
        flags |= {name: value for name, value in asdict(cache).items() if value != usual[name]}
        flags |= _ROUTING_FLAGS[flags.pop("routing", "shared")]
        flags |= {"warmup": self._report.warmup, **more}
        words = [word for flag in flags.items() for word in _words(*flag)]
        files = [STDIN if name == STDIN_NAME else name for name in source.files]
        return shlex.join(["kvopt", command, *files, *words])


def _words(name: str, value: Any) -> Iterator[str]:
    flag = "--" + {"converter_config": "converter_config_json"}.get(name, name).replace("_", "-")
    if name == "instance_block_sizes":
        value = ",".join(f"{instance_id}:{size}" for instance_id, size in value.items())
    if value is True:
        yield flag
    elif isinstance(value, dict):
        yield from (flag, json.dumps(value))
    elif value is not None:
        for each in value if isinstance(value, list | tuple) else [value]:
            yield from (flag, str(each))
