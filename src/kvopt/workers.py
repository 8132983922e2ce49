"""Runs independent tasks on this machine's cores, or on a Dask cluster."""

import itertools
import os
import signal
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kvopt import progress
from kvopt.errors import InputError, collected_warnings, needs_extra, warn

_Shared = TypeVar("_Shared")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Given a task's function and its item, starts it and returns a future.
_Submit = Callable[[Callable[[Any, Any], Any], Any], Any]

_CONNECT_SECONDS = 5
_TASKS_AHEAD_PER_WORKER = 2

_inherited: Any = None  # in a local worker: what its tasks share


@dataclass(frozen=True)
class Workers:
    """Where tasks run. Results never depend on it."""

    count: int = 0  # local processes; 0 or less is one per core, and 1 is this process
    scheduler: str | None = None  # a Dask scheduler's address, in place of local processes


class Pool(Generic[_Shared]):
    def __init__(self, shared: _Shared, submit: _Submit | None, size: int) -> None:
        self.size = size
        self._shared = shared
        self._submit = submit

    def map(
        self, function: Callable[[_Shared, _Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
        """Yields `function(shared, item)` in order. It runs only a little ahead of its reader."""
        if self._submit is None:
            yield from (function(self._shared, item) for item in items)
            return
        futures = (self._submit(function, item) for item in items)
        ahead = deque(itertools.islice(futures, _TASKS_AHEAD_PER_WORKER * self.size))
        # Tasks left ahead are dropped, not cancelled: Python 3.11's executor prints a traceback
        # for a cancelled task when its workers are killed, and Dask forgets dropped ones.
        while ahead:
            result, notes = ahead.popleft().result()
            ahead.extend(itertools.islice(futures, 1))
            for note in notes:
                warn(note)
            yield result


@contextmanager
def open_pool(shared: _Shared, workers: Workers | None = None) -> Iterator[Pool[_Shared]]:
    """Each worker gets `shared` once. Leaving the block ends whatever still runs."""
    workers = workers or Workers()
    count = workers.count if workers.count > 0 else core_count()
    if workers.scheduler is not None:
        with _on_cluster(shared, workers.scheduler) as pool:
            yield pool
    elif count == 1:
        yield Pool(shared, None, 1)
    else:
        with _on_processes(shared, count) as pool:
            yield pool


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def _on_processes(shared: _Shared, count: int) -> Iterator[Pool[_Shared]]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    # Forking shares the trace without copying it, but only Linux does it safely.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    executor = ProcessPoolExecutor(count, context, _become_worker, (shared,))
    try:
        yield Pool(shared, lambda *task: executor.submit(_run_inherited, *task), count)
    except BrokenExecutor as error:
        raise InputError(
            "a worker process died, probably for lack of memory; use fewer workers"
        ) from error
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        # A worker killed while it sends a result would leave the executor's thread waiting.
        executor._result_queue._writer.close()  # type: ignore[attr-defined]
        executor.shutdown()


@contextmanager
def _on_cluster(shared: _Shared, address: str) -> Iterator[Pool[_Shared]]:
    with needs_extra("cluster", "--scheduler"):
        import distributed

    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address}; start one with `dask scheduler`, "
            "and give its address as tcp://HOST:PORT"
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"the scheduler at {address} has no workers; start some with `dask worker`"
            ) from error
        # Unlike scattered data, a plug-in stays on every worker, and reaches those that join later.
        carrier, name = dask.WorkerPlugin(), f"kvopt-{uuid.uuid4()}"
        carrier.shared = shared
        try:
            client.register_plugin(carrier, name)
            size = sum(client.nthreads().values())
            yield Pool(
                shared, lambda *task: client.submit(_run_carried, name, *task, pure=False), size
            )
        except (CancelledError, dask.KilledWorker, dask.comm.CommClosedError) as error:
            raise InputError(f"the cluster at {address} lost its work: {error}") from error
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.unregister_worker_plugin(name)


def _become_worker(shared: object) -> None:
    import multiprocessing

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    global _inherited
    _inherited = shared
    progress.display.set(None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and ends the workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run_inherited(function: Callable[[Any, Any], Any], item: Any) -> tuple[Any, list[str]]:
    return _run(_inherited, function, item)


def _run_carried(
    name: str, function: Callable[[Any, Any], Any], item: Any
) -> tuple[Any, list[str]]:
    import distributed

    carrier: Any = distributed.get_worker().plugins[name]
    return _run(carrier.shared, function, item)


def _run(shared: Any, function: Callable[[Any, Any], Any], item: Any) -> tuple[Any, list[str]]:
    with collected_warnings() as notes:
        result = function(shared, item)
    return result, notes
