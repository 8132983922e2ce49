"""The reference Optimizer's prefix hash, which makes each key stand for all that came before it.

It is weak on small numbers, so kvopt uses it only where keys are written out or sent to it.
"""

import numpy as np

from kvopt.arrays import Int64s

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def chain_keys(ids: Int64s, state: int = 0) -> Int64s:
    """`state` is the unsigned key before the first id."""
    keys = np.empty(len(ids), np.int64)
    for position in range(len(ids)):
        state ^= ids[position] + _GOLDEN_RATIO + (state << 12) + (state >> 32)
        keys[position] = state
    return np.asarray(keys)
