"""Picks the oldest of a sample, breaking ties exactly as the reference Optimizer does.

One request stamps all its blocks alike, so ties are the normal case, and any other heap
procedure would give other hit rates.
"""

import numpy as np

from kvopt.arrays import Int32s, Int64s, grown


class Candidates:
    """A list of blocks with their times, which the caller fills after `resize`."""

    def __init__(self) -> None:
        self.blocks = np.zeros(0, np.int32)
        self.times_ns = np.zeros(0, np.int64)
        self.size = 0

    def resize(self, size: int) -> None:
        if size > len(self.blocks):
            self.blocks = grown(self.blocks, size)
            self.times_ns = grown(self.times_ns, size)
        self.size = size

    def select_oldest(self, count: int) -> None:
        """Brings the `count` oldest to the front, oldest first. `count` is from 1 to `size`."""
        blocks = self.blocks
        times = self.times_ns
        for position in range(count // 2 - 1, -1, -1):
            _sift(blocks, times, position, count, blocks[position], times[position])
        for position in range(count, self.size):
            if times[position] < times[0]:
                _swap_with_root(blocks, times, position, count)
        for position in range(count - 1, 0, -1):
            _swap_with_root(blocks, times, position, position)


def _swap_with_root(blocks: Int32s, times: Int64s, position: int, size: int) -> None:
    block = blocks[position]
    time = times[position]
    blocks[position] = blocks[0]
    times[position] = times[0]
    _sift(blocks, times, 0, size, block, time)


def _sift(blocks: Int32s, times: Int64s, start: int, size: int, block: int, time: int) -> None:
    """Sinks a gap from `start` to the bottom of a max-heap, then raises it to the entry's place."""
    gap = start
    child = 2 * gap + 2
    while child < size:
        child -= times[child] < times[child - 1]
        blocks[gap] = blocks[child]
        times[gap] = times[child]
        gap = child
        child = 2 * gap + 2
    if child == size:
        blocks[gap] = blocks[child - 1]
        times[gap] = times[child - 1]
        gap = child - 1
    while gap > start:
        parent = (gap - 1) >> 1
        if times[parent] >= time:
            break
        blocks[gap] = blocks[parent]
        times[gap] = times[parent]
        gap = parent
    blocks[gap] = block
    times[gap] = time
