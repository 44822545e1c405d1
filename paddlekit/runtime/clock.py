"""When the user's call began, which is where a time limit counts from."""

import contextlib
import contextvars
import time
from collections.abc import Iterator

_start: contextvars.ContextVar[float | None] = contextvars.ContextVar("start", default=None)


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Start the clock, unless a caller has."""
    token = _start.set(started())
    try:
        yield
    finally:
        _start.reset(token)


def started() -> float:
    """Return the `time.monotonic()` at which the clock started, or now if it is not running."""
    start = _start.get()
    return time.monotonic() if start is None else start


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
