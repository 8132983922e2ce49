"""The entry point: picks the command, prints its answer, and turns failures into one message."""

import argparse
import gc
import importlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import kvopt
from kvopt import progress
from kvopt.cli.answer import Answer
from kvopt.cli.commands import COMMANDS, USAGE_EXITS_WITH_1
from kvopt.cli.progress_bar import progress_bar
from kvopt.errors import InputError, KvoptWarning, suggestion
from kvopt.report.text import printable

_MAX_FILES_LISTED = 20


def main() -> NoReturn:
    _run_as_program(sys.argv[1:])


def reference_main() -> NoReturn:
    """The entry point of the executables that carry the reference Optimizer's names."""
    _run_as_program([Path(sys.argv[0]).name, *sys.argv[1:]])


def _run_as_program(argv: Sequence[str]) -> NoReturn:
    # kvopt does no linear algebra, and starting BLAS threads slows the import of numpy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, so the default pace only wastes time on them.
    gc.set_threshold(100_000)
    # Being terminated unwinds like Ctrl-C, so that no temporary file stays behind.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # an ASCII locale could not print users' names
    status = run_command(argv)
    gc.freeze()  # spares the exit a last collection
    sys.exit(status)


def run_command(argv: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    words = 2 if " ".join(argv[:2]) in COMMANDS else 1
    name = " ".join(argv[:words])
    if name not in COMMANDS:
        return _explain_commands(argv)
    try:
        return _run(name, argv[words:])
    except InputError as error:
        return _fail(str(error))
    except BrokenPipeError:
        # Python flushes stdout at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory; use a shorter trace, larger blocks or a larger machine")
    except KeyboardInterrupt:
        print("kvopt: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT


def _run(name: str, argv: Sequence[str]) -> int:
    command = importlib.import_module(f"kvopt.cli.{COMMANDS[name].module}")
    parser = argparse.ArgumentParser(
        prog=f"kvopt {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    # Makes `-5GB` a value, which gets its own error, and not an unknown flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the answer as one JSON object")
    try:
        args = parser.parse_intermixed_args(argv)
        args.usage_error = parser.error
        notes: list[str] = []
        args.warnings = notes
        progress.display.set(progress_bar if sys.stderr.isatty() else None)
        with warnings.catch_warnings():
            warnings.simplefilter("always", KvoptWarning)
            warnings.showwarning = lambda message, *_: _note(str(message), notes)
            answer = command.run(args)
    except SystemExit as stop:
        return 1 if stop.code == 2 and name in USAGE_EXITS_WITH_1 else int(stop.code or 0)
    if output := _as_json(answer, notes) if args.json else _as_text(answer):
        print(output, flush=True)
    return int(answer.exit_status)


def _note(message: str, notes: list[str]) -> None:
    if (shown := _printable_lines(message)) not in notes:
        notes.append(shown)
        _say("warning", message)


def _fail(message: str) -> int:
    _say("error", message)
    return 1


def _say(level: str, message: str) -> None:
    print(f"kvopt: {level}:", _printable_lines(message), file=sys.stderr)


def _printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def _as_json(answer: Answer, notes: list[str]) -> str:
    import msgspec

    files = [printable(str(path)) for path in answer.files]
    data = {**answer.data, "files": files, "warnings": notes}
    return msgspec.json.format(msgspec.json.encode(data)).decode()


def _as_text(answer: Answer) -> str:
    listed = [f"Wrote {printable(str(path))}" for path in answer.files[:_MAX_FILES_LISTED]]
    if len(answer.files) > _MAX_FILES_LISTED:
        listed.append(f"and {len(answer.files) - _MAX_FILES_LISTED:,} more files")
    return "\n\n".join(filter(None, [answer.text, "\n".join(listed)]))


def _explain_commands(argv: Sequence[str]) -> int:
    if list(argv) == ["--version"]:
        print(f"kvopt {kvopt.__version__} (compiled core)")
        return 0
    listed = {name: command.summary for name, command in COMMANDS.items() if command.summary}
    overview = "\n".join(
        [
            f"usage: kvopt COMMAND [options]\n\n{kvopt.__doc__}\n\ncommands:",
            *(f"  {name:<23}{summary}" for name, summary in listed.items()),
            "\n`kvopt COMMAND --help` explains a command; `kvopt --version` prints the version.",
        ]
    )
    if {"-h", "--help", "help"} & set(argv[:2]):
        print(overview)
        return 0
    print(overview, file=sys.stderr)
    if argv:
        _say("error", f"unknown command {argv[0]!r}{suggestion(argv[0], listed)}")
    return 2
