"""The reference raises RuntimeError, where kvopt raises InputError."""

from collections.abc import Iterator
from contextlib import contextmanager

from kvopt.errors import InputError


class OptimizerError(InputError, RuntimeError):
    pass


@contextmanager
def as_runtime_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise OptimizerError(str(error)) from error
