"""The types of a row's list of block ids, and their conversion to 64-bit keys."""

import hashlib

import numpy as np

from kvopt.arrays import Int64s

MAX_KEYS_PER_REQUEST = 2**24

_EXACT_FLOATS = 2**53


class Ids:
    """Declares a field of a row as an array of signed or unsigned 64-bit integers."""

    __slots__ = ("keys",)

    def __init__(self, keys: Int64s) -> None:
        if len(keys) > MAX_KEYS_PER_REQUEST:
            raise ValueError(f"more than {MAX_KEYS_PER_REQUEST:,} keys in one request")
        self.keys = keys

    @classmethod
    def from_json(cls, items: object) -> "Ids":
        """The slow way, for a list that was not lifted out of the text."""
        if not isinstance(items, list):
            raise ValueError(f"expected a list of block ids, but found {items!r:.40}")
        return cls(np.array([cls._unsigned(item) for item in items], np.uint64).view(np.int64))

    @staticmethod
    def _unsigned(item: object) -> int:
        if type(item) is not int or not -(2**63) <= item < 2**64:
            raise ValueError(
                f"{item!r:.40} is not a key; write a whole number from -2^63 to 2^64-1, "
                "without quotes or a decimal point"
            )
        return item % 2**64


class AnyIds(Ids):
    """Ids that may also be strings, as in raw logs."""

    __slots__ = ()

    @staticmethod
    def _unsigned(item: object) -> int:
        if isinstance(item, str):
            return text_key(item)
        if isinstance(item, float) and item.is_integer() and abs(item) < _EXACT_FLOATS:
            item = int(item)
        return Ids._unsigned(item)


NO_IDS = AnyIds(np.zeros(0, np.int64))


def text_key(text: str) -> int:
    """An unsigned 64-bit key that is the same on every machine."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
