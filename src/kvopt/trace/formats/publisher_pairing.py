"""Finds the read that a logged write belongs to."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from kvopt.arrays import Int64s
from kvopt.trace.chaining import chain_keys
from kvopt.trace.event import Event

_ANY_ONE_KEY_READ = "one key"


@dataclass(eq=False)
class _Waiting:
    read: Event | None  # None once it is paired
    number: int


class WaitingReads:
    """A read fits a write of its instance if it is no later, and its keys, less the last, begin
    the write's. The latest in the file wins. Reads are indexed by that stem."""

    def __init__(self) -> None:
        self._all: dict[int, Event] = {}
        self._count = 0
        self._buckets: dict[tuple[str, int, Hashable], list[_Waiting]] = {}
        self._stem_lengths: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def __iter__(self) -> Iterator[Event]:
        return iter(self._all.values())

    def add(self, read: Event) -> None:
        self._count += 1
        self._all[self._count] = read
        waiting, length = _Waiting(read, self._count), len(read.keys) - 1
        if length > 0:
            self._stem_lengths[read.instance_id][length] += 1
        for name in _bucket_names(read.keys):
            self._buckets.setdefault((read.instance_id, length, name), []).append(waiting)

    def take_partner(self, write: Event) -> Event | None:
        lengths, chained = self._stem_lengths[write.instance_id], chain_keys(write.keys)
        tried = lengths if len(lengths) < len(chained) else range(1, len(chained) + 1)
        fits = [self._latest(write, n, chained.item(n - 1)) for n in tried if n <= len(chained)]
        # A read of one key has an empty stem and fits anything, so its key must speak for it.
        fits += [self._latest(write, 0, key) for key in write.keys[:1].tolist()]
        best = max(filter(None, fits), key=lambda waiting: waiting.number, default=None)
        best = best or self._latest(write, 0, _ANY_ONE_KEY_READ)
        if best is None:
            return None
        read, best.read = self._all.pop(best.number), None
        length = len(read.keys) - 1
        lengths[length] -= 1
        if lengths[length] <= 0:
            del lengths[length]
        for name in _bucket_names(read.keys):
            self._tidy((read.instance_id, length, name))
        return read

    def _latest(self, write: Event, length: int, name: Hashable) -> _Waiting | None:
        for waiting in reversed(self._buckets.get((write.instance_id, length, name), ())):
            read = waiting.read
            if (
                read is not None
                and read.timestamp_ns <= write.timestamp_ns
                and np.array_equal(read.keys[:length], write.keys[:length])
            ):
                return waiting
        return None

    def _tidy(self, place: tuple[str, int, Hashable]) -> None:
        bucket = self._buckets[place]
        while bucket and bucket[-1].read is None:
            bucket.pop()
        if not bucket:
            del self._buckets[place]


def _bucket_names(keys: Int64s) -> list[Hashable]:
    if len(keys) == 1:
        return [keys.item(0), _ANY_ONE_KEY_READ]
    return [chain_keys(keys).item(len(keys) - 2)] if len(keys) else []
