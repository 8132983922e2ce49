"""A policy of your own. Blocks that have been read again are protected from a flood of new ones.

kvopt run trace.jsonl --capacity 2000blocks --policy examples/segmented_lru.py:SegmentedLru
"""

from collections import OrderedDict

import kvopt


class SegmentedLru(kvopt.Policy):
    tail_first = True  # a prompt's head ends up newest, so its tail is evicted first

    def __init__(self, params):
        super().__init__(params)
        self.protected_share = params.get("protected_share", 0.8)
        self.on_trial = OrderedDict()  # both oldest first
        self.protected = OrderedDict()

    def add(self, block, time_ns):
        self.on_trial[block] = None

    def touch(self, block, time_ns):
        self.remove(block)
        self.protected[block] = None

    def remove(self, block):
        self.on_trial.pop(block, None)
        self.protected.pop(block, None)

    def evict(self, count):
        for _ in range(count):
            cached = len(self.on_trial) + len(self.protected)
            too_many = len(self.protected) > self.protected_share * cached
            queue = self.protected if too_many or not self.on_trial else self.on_trial
            yield queue.popitem(last=False)[0]
