"""Recognises each runtime's out-of-memory errors, and pauses the garbage collector."""

import contextlib
import gc
import re
from collections.abc import Iterator

from paddlekit.errors import OutOfMemoryError, PaddlekitError

_SIGNS = re.compile(
    r"out of memory|ResourceExhausted|_STATUS_ALLOC_FAILED|Failed to allocate memory"
    r"|bad.alloc|Available memory of \d+ is smaller",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    # Our own messages may only guess at it, as for a rank that was killed.
    return not isinstance(error, PaddlekitError) and _SIGNS.search(str(error)) is not None


@contextlib.contextmanager
def explained(message: str) -> Iterator[None]:
    """Turn any runtime's lack of memory into an OutOfMemoryError with `message`."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) and not isinstance(error, OutOfMemoryError):
            raise OutOfMemoryError(message) from error
        raise


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Pause the garbage collector, which would scan many new small objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
