import threading
import time

import pytest

from kvopt.workers import Workers, open_pool

pytestmark = pytest.mark.slow


def first_is_quick(_, number):
    time.sleep(60 if number else 0)
    return number


def test_leaving_a_pool_early_is_quiet(monkeypatch):
    failures = []
    monkeypatch.setattr(threading, "excepthook", failures.append)
    for _ in range(50):
        # So many workers that some of the tasks sent ahead still wait in this process.
        with open_pool(None, Workers(4)) as pool:
            assert next(pool.map(first_is_quick, range(100))) == 0
    assert not failures
