"""Threads: read-ahead for loaders, a steady one for native runtimes, and forks beside them."""

import collections
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, depth: int
) -> Generator[Result, None, None]:
    """Yield `map(work, items)`, which threads compute up to `depth` results ahead."""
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


class ForkSafeLock:
    """A reentrant lock that a forked child finds free. The thread that held it is not there."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def free_in_child(self) -> None:
        if self._lock.acquire(blocking=False):  # it is free, or the forking thread's own
            self._lock.release()
        else:
            self._lock = threading.RLock()


class _ForkGate:
    """Makes a fork wait for native calls, whose own locks nothing could free in the child."""

    def __init__(self) -> None:
        self._changed, self._forks = threading.Condition(), 0
        self._depths: dict[int, int] = {}  # by thread

    @contextlib.contextmanager
    def closed(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: thread in self._depths or not self._forks)
            self._depths[thread] = self._depths.get(thread, 0) + 1
        try:
            yield
        finally:
            with self._changed:
                if depth := self._depths.pop(thread) - 1:
                    self._depths[thread] = depth
                self._changed.notify_all()

    def before(self) -> None:
        self._changed.acquire()
        self._forks += 1
        # Not for ever: a user's code in such a call may be waiting for this very fork.
        own = {threading.get_ident()}
        self._changed.wait_for(lambda: self._depths.keys() <= own, FORK_WAIT_SECONDS)

    def in_parent(self) -> None:
        self._forks -= 1
        self._changed.notify_all()
        self._changed.release()

    def in_child(self) -> None:
        own = threading.get_ident()
        self._forks, self._depths = 0, {t: depth for t, depth in self._depths.items() if t == own}
        self._changed.release()
        for lock in _locks:
            lock.free_in_child()


FORK_WAIT_SECONDS = 5
_locks: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()
_gate, _compute_lock = _ForkGate(), ForkSafeLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_gate.before, after_in_parent=_gate.in_parent, after_in_child=_gate.in_child
    )


def between_forks() -> contextlib.AbstractContextManager[None]:
    """Make a fork on any other thread wait until this block has ended."""
    return _gate.closed()


def on_steady_thread(work: Callable[[], Result]) -> Result:
    """Run `work`, one call at a time, on a thread that outlives it.

    Paddle and OpenMP keep caches for every thread that has called them and never free those.
    """
    with between_forks(), _compute_lock:
        if threading.current_thread() is threading.main_thread():
            return work()
        return _compute_thread(os.getpid()).submit(work).result()
