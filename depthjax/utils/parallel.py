"""Thread pools for work that releases the GIL. Nested calls run sequentially."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKER_COUNT = 8
_THREAD_NAME_PREFIX = "depthjax-worker"


def get_worker_count() -> int:
    """Returns the number of CPUs that this process may run on, up to 8."""
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), _MAX_WORKER_COUNT)
    return min(os.cpu_count() or 1, _MAX_WORKER_COUNT)


def run_parallel(calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Runs short calls on a persistent pool and on the calling thread, with results in order."""
    if len(calls) < 2 or _is_worker_thread() or (worker_count := get_worker_count()) < 2:
        return [call() for call in calls]
    pool = _get_persistent_pool(os.getpid(), worker_count - 1)
    futures = [pool.submit(call) for call in calls[:-1]]
    caller_results = [calls[-1]()]
    while futures and futures[-1].cancel():  # succeeds if no worker has started it
        futures.pop()
        caller_results.append(calls[len(futures)]())
    return [future.result() for future in futures] + caller_results[::-1]


def map_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields `map(function, items)` from a thread pool, with a bounded queue of results."""
    if _is_worker_thread():
        yield from map(function, items)
        return
    worker_count = get_worker_count()
    with ThreadPoolExecutor(worker_count, _THREAD_NAME_PREFIX) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > worker_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def _get_persistent_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """`process_id` is part of the cache key, because a forked process inherits no threads."""
    return ThreadPoolExecutor(thread_count, _THREAD_NAME_PREFIX)


def _is_worker_thread() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)
