"""The recency order over raw 64-bit keys, fed one request at a time.

A key's slot is its place in a hash table. When the table fills it is rebuilt from the live keys
alone, so memory follows those.
"""

import cython
import numpy as np
from cython.cimports.kvopt.litehit.keyed import prefetch

from kvopt.arrays import Int64s, grown
from kvopt.litehit.recency import FORGOTTEN, Recency

MAX_LIVE_KEYS = 2**29

_MULTIPLIER = 0x9E3779B97F4A7C15
_MIN_SLOTS = 64
_LOOKAHEAD = 16


class KeyedRecency:
    def __init__(self, ttl_ns: int = 0, max_blocks: int = MAX_LIVE_KEYS) -> None:
        if not 0 < max_blocks <= MAX_LIVE_KEYS:
            raise ValueError(f"max_blocks must be from 1 to {MAX_LIVE_KEYS}")
        self.recency = Recency(ttl_ns, max_blocks)
        self._keys = np.zeros(0, np.int64)
        self._used_slots = 0
        self._slots = np.zeros(0, np.int32)

    @property
    def memory_bytes(self) -> int:
        return 14 * len(self._keys)  # a key, a stamp, and the bits and counts of its spare stamps

    def visit(self, keys: Int64s, time_ns: int) -> Int64s:
        """Returns the request's hit curve, as rows of (first threshold, length), and touches it."""
        count = len(keys)
        if 4 * (self._used_slots + count) > 3 * len(self._keys):
            self._rebuild(count)
        if count > len(self._slots):  # assigning a view to itself would wrap it, and leak
            self._slots = grown(self._slots, count)
        forgotten = FORGOTTEN
        for position in range(min(count, _LOOKAHEAD)):
            self._prefetch(keys[position])
        for position in range(count):
            if position + _LOOKAHEAD < count:
                self._prefetch(keys[position + _LOOKAHEAD])
            self._slots[position] = self._claim(keys[position], forgotten)
        self.recency.visit(self._slots, count, time_ns)
        return self.recency.take_runs()

    def _home(self, key: int) -> int:
        mixed = key * _MULTIPLIER
        return ((mixed ^ (mixed >> 32)) * _MULTIPLIER >> 32) & (len(self._keys) - 1)

    def _prefetch(self, key: int) -> None:
        """A large table misses the CPU's caches at every key. This overlaps the waits."""
        slot = self._home(key)
        prefetch(cython.address(self._keys[slot]))
        prefetch(cython.address(self.recency.stamps[slot]))

    def _claim(self, key: int, stamp: int) -> int:
        """The key's slot. If it has none yet it gets one, with this stamp."""
        mask = len(self._keys) - 1
        slot = self._home(key)
        while self.recency.stamps[slot]:
            if self._keys[slot] == key:
                return slot
            slot = (slot + 1) & mask
        self._keys[slot] = key
        self.recency.stamps[slot] = stamp
        self._used_slots += 1
        return slot

    def _rebuild(self, more: int) -> None:
        keys, stamps = self._keys, self.recency.stamps
        size = _MIN_SLOTS
        while size < 2 * (self.recency.live_count + more):
            size *= 2
        self._keys, self.recency.stamps = np.zeros(size, np.int64), np.zeros(size, np.uint32)
        self._used_slots = 0
        for slot in range(len(keys)):
            if self.recency.is_live(stamps[slot]):
                self._claim(keys[slot], stamps[slot])
