"""Work on other threads: read-ahead for loaders, and one steady thread for native runtimes."""

import collections
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, depth: int
) -> Generator[Result, None, None]:
    """`map(work, items)`, at most `depth` results ahead. An exception arrives in its turn."""
    if workers == 0:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="paddlekit-loader")
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@functools.cache
def _compute_thread(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process because a fork inherits the pool but not its thread.
    return ThreadPoolExecutor(1, thread_name_prefix="paddlekit-compute")


_compute_lock = threading.Lock()


def on_steady_thread(work: Callable[[], Result]) -> Result:
    """Run `work`, one call at a time, on a thread that outlives it.

    Paddle and OpenMP keep caches for every thread that has called them and never free those.
    """
    with _compute_lock:
        if threading.current_thread() is threading.main_thread():
            return work()
        return _compute_thread(os.getpid()).submit(work).result()
