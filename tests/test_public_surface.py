"""What users may depend on. public_surface.txt may gain names and flags, but never lose one."""

import argparse
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import kvopt
import kvopt.service
from kvopt.cli.commands import COMMANDS

PINNED = Path(__file__).with_name("public_surface.txt")


def parameters(function):
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return inspect.Signature([p for p in plain if not p.name.startswith(("_", "self"))])


def python_lines(module):
    for name in module.__all__:
        value, title = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.isfunction(value):
            yield f"{title}{parameters(value)}"
            continue
        fields = getattr(value, "__struct_fields__", None) or [
            field.name
            for field in (dataclasses.fields(value) if dataclasses.is_dataclass(value) else ())
        ]
        yield title
        for member in sorted({*fields, *vars(value)}):
            found = vars(value).get(member)
            is_handwritten = member == "__init__" and not fields
            if is_handwritten or not member.startswith("_"):
                yield f"{title}.{member}{parameters(found) if inspect.isfunction(found) else ''}"


def command_lines():
    seen = {}
    for name, command in COMMANDS.items():
        if seen.setdefault(command.module, name) != name:
            yield f"kvopt {name} = kvopt {seen[command.module]}"
            continue
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"kvopt.cli.{command.module}").add_arguments(parser)
        words = (word for a in parser._actions for word in a.option_strings or [a.dest.upper()])
        yield f"kvopt {name} {' '.join(sorted(words))}"


def surface():
    return [*python_lines(kvopt), *python_lines(kvopt.service), *command_lines()]


def test_the_surface_is_the_pinned_one():
    pinned, found = set(PINNED.read_text().splitlines()), surface()
    assert pinned - set(found) == set()
    # A class may have members that are not promised.
    assert [line for line in set(found) - pinned if not re.match(r"[a-z.]+[A-Z]\w+\.", line)] == []


def test_the_manual_names_the_whole_python_api():
    manual = PINNED.parents[1].joinpath("docs/python.md").read_text()
    assert [name for name in kvopt.__all__ if name not in manual] == []
