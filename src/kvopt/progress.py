"""Progress of long jobs. The library only reports it; the command line decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def task(description: str, total: int | None) -> Iterator[Advance]:
    """Yields a function to call with each amount of work done. Only the outermost task shows."""
    show = display.get()
    if show is None:
        yield lambda _amount: None
        return
    outer = display.set(None)
    try:
        with show(description, total) as advance:
            yield advance
    finally:
        display.reset(outer)
