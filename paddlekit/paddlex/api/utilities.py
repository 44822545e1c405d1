"""PaddleX's small helpers for durations and paths."""

import os


def seconds_to_hms(seconds: float) -> str:
    """Format a duration as PaddleX does, without leading zeros.

    Args:
        seconds: The duration. A fraction of a second is dropped.

    Example:
        >>> pdx.utils.seconds_to_hms(3725)
        '1:2:5'
    """
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60}:{rest}"


def path_normalization(path: str | os.PathLike[str]) -> str:
    """Return a path with this system's separators.

    Args:
        path: A path with slashes or backslashes.

    Example:
        >>> path = pdx.utils.path_normalization("photos/a.jpg")
    """
    return os.fspath(path).replace("\\", "/").replace("/", os.sep)
