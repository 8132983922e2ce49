"""The compiled parts of reading, against obvious models."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kvopt.trace.int_arrays import lift_int_arrays
from kvopt.trace.prefix_index import PrefixIndex

EDGES = [sign * (n + d) for sign in (1, -1) for n in (2**63, 2**64, 10**19) for d in (-1, 0, 1)]
NUMBERS = st.integers(-(2**65), 2**65) | st.sampled_from(EDGES) | st.floats(0, 9)


@given(st.lists(NUMBERS, max_size=5), st.text('"\\keys:[1] '), st.sampled_from([",", " , "]))
def test_lifting_changes_no_value(keys, note, comma):
    text = json.dumps({"note": note, "keys": keys}, separators=(comma, ":")).encode() + b"\n"
    rest, values, bounds = lift_int_arrays(text, b"keys")
    if all(type(key) is int and -(2**63) <= key < 2**64 for key in keys):
        assert json.loads(rest) == {"note": note, "keys": {"#": 0}}
        assert values[: bounds[1]].view(np.uint64).tolist() == [key % 2**64 for key in keys]
    else:
        assert rest == text


@given(st.lists(st.lists(st.integers(0, 2), max_size=7), max_size=60))
def test_each_distinct_prefix_has_the_next_id(requests):
    index, ids = PrefixIndex(), {}
    for keys in requests:
        runs = index.insert(np.array(keys, np.int64))
        found = [
            first + n
            for first, size in zip(runs[::2], runs[1::2], strict=True)
            for n in range(size)
        ]
        assert found == [ids.setdefault(tuple(keys[: n + 1]), len(ids)) for n in range(len(keys))]
