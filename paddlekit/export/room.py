"""Tells a full disk from a network that a library can't convert."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

_COPIES = 3  # of the weights, which a converter holds at once in its own temporary files


@contextlib.contextmanager
def blaming_a_full_disk(scratch: Path, weights: Path) -> Iterator[None]:
    """Raise the system's error in place of the block's, if there was no room to work on `weights`.

    These libraries cut a file short without a word, fail on reading it back, and then delete it.
    So by the time that anyone looks, the disk has some room again.
    """
    needed = _COPIES * weights.stat().st_size
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        if shutil.disk_usage(scratch).free < needed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise
