"""Names for the array types in use, and the one way an array grows."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Floats = NDArray[np.float64]

_Array = TypeVar("_Array", bound=NDArray[Any])


def grown(array: _Array, size: int) -> _Array:
    """`array` if it has `size` entries already; else a copy, padded with zeros, with room to spare.

    Also takes the typed memoryviews of compiled modules. Spare room costs no memory until it
    is written to, since the system hands out zeroed pages on first use.
    """
    if size <= len(array):
        return array
    old = np.asarray(array)
    new = np.zeros(max(size, 2 * len(old)), old.dtype)
    new[: len(old)] = old
    return new  # type: ignore[return-value]


def ratio(numerator: Int64s, denominator: Int64s) -> Floats:
    """Element by element, with 0 where the denominator is 0."""
    rates = np.zeros(np.broadcast_shapes(numerator.shape, denominator.shape))
    np.divide(numerator, denominator, out=rates, where=denominator != 0)
    return rates
