import sys
from pathlib import Path

import pytest
from builders import load_rows, save_rows

from kvopt.trace.plugins.discovery import format_name

PLUGIN = """
import json
from converters.base import BaseConverter
from utils.prefix_hash import apply_prefix_hash

class MyLogConverter(BaseConverter):
    def __init__(self, converter_config=None, **kwargs):
        super().__init__(**kwargs)
        self.config = converter_config

    def convert_to_traces(self, input_file):
        events = []
        for line in open(input_file):
            time, *ids = map(int, line.split())
            keys = apply_prefix_hash(ids)
            events.append(self._create_get_trace(time, keys, input_len=40) | {"own": self.config})
            events.append(self._create_write_trace(time + 1, keys[:2]))
        return events

class OldStyleConverter(BaseConverter):
    def convert(self, input_file, output_file):
        with open(output_file, "w") as file:
            print(json.dumps(self._create_write_trace(5, [1])), file=file)
        return 1
"""


@pytest.fixture
def convert(cli):
    Path("plugins/deep").mkdir(parents=True)
    Path("plugins/deep/json.py").write_text(PLUGIN)
    Path("in.txt").write_text("20 1 2 3\n10 1 2 4\n")
    return lambda *flags: cli("convert", "-i", "in.txt", "-o", "out.jsonl", *flags)


def times():
    return [row["timestamp_ns"] for row in load_rows("out.jsonl")]


def test_a_folder_of_plugins(convert):
    Path("plugins/broken.py").write_text("import nonesuch")
    Path("c.json").write_text('{"a": 1, "b": 1}')
    config = ["--converter-config-file", "c.json", "--converter-config-json", '{"b": 2}']
    outcome = convert("-f", "my_log", "--converter-dir", "plugins", *config)
    assert "broken.py, line 1" in outcome.err
    assert times() == [10, 11, 20, 21]
    first = load_rows("out.jsonl")[0]
    assert first["keys"] == [-7046029254386353130, -8366447756632839738]
    assert first["own"] == {"a": 1, "b": 2}
    assert not {"converters", "utils"} & set(sys.modules)
    convert("-f", "my_log", "--converter-dir", "plugins", "--no-sort")
    assert times() == [20, 21, 10, 11]


def test_one_class_of_a_file(convert):
    flags = ["--converter-module", "plugins/deep/json.py:OldStyleConverter"]
    assert convert("-f", "my_log", *flags).status == 2
    assert convert("-f", "old_style", *flags).status == 0
    assert times() == [5]


def test_an_installed_plugin_serves_every_command(convert, cli, monkeypatch):
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    entry_point = "[kvopt.converters]\nours = my_converters:MyLogConverter\n"
    Path("site/mine-1.dist-info/entry_points.txt").write_text(entry_point)
    Path("site/my_converters.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(Path("site").resolve())
    answer = cli("run", "in.txt", "-f", "ours", "--block-size", 16, "--json").json
    assert (answer["format"], answer["hit_tokens"]) == ("ours", 32)


def test_a_subclass_of_a_built_in_format(cli):
    Path("p.py").write_text(
        "from converters import QwenBailianConverter\n"
        "class ReadsConverter(QwenBailianConverter):\n"
        "    def convert_to_traces(self, path):\n"
        "        return super().convert_to_traces(path)[::2]\n"
    )
    save_rows([{"input_length": 16, "hash_ids": [1]}])
    cli("convert", "log.jsonl", "-o", "out.jsonl", "-f", "reads", "--converter-module", "p.py")
    assert [row["type"] for row in load_rows("out.jsonl")] == ["get"]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("def convert_to_traces(self, i): return 1 / 0", "p.py, line 3: ZeroDivisionError"),
        ("def convert_to_traces(self, i): return [{'type': 'get'}]", "for in.txt, line 1"),
        ("def convert_to_traces(self, i): return []", "holds no events"),
        ("def convert_to_trace_jsonl(self, i, o): return 3", "wrote 0 events for in.txt but"),
        ("def convert(self, i, o): return False", "must return their number"),
        ("pass", "must define one of"),
        ("oops(", "SyntaxError"),
    ],
)
def test_faulty_plugins(method, message, convert):
    Path("p.py").write_text(f"import converters\nclass X(converters.BaseConverter):\n  {method}")
    assert message in convert("-f", "x", "--converter-module", "p.py").error
    assert not Path("out.jsonl").exists()


def test_format_names():
    classes = ["MyCustomConverter", "MyGPTConverter", "HTTPLogV2Converter", "S3Reader"]
    names = [format_name(type(name, (), {})) for name in classes]
    assert names == ["my_custom", "my_gpt", "http_log_v2", "s3_reader"]


def test_block_size_reaches_a_plugin(convert):
    Path("in.txt").write_text("10 1 2 3 4 5\n")
    convert("-f", "my_log", "--converter-dir", "plugins", "--block-size", 8)
    assert len(load_rows("out.jsonl")[0]["keys"]) == 5
