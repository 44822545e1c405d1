"""PaddleX's small helpers for durations and paths."""

import os


def seconds_to_hms(seconds: float) -> str:
    """A duration in PaddleX's form, without leading zeros.

    Args:
        seconds: Any fraction is dropped.

    Example:
        >>> pdx.utils.seconds_to_hms(3725)
        '1:2:5'
    """
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60}:{rest}"


def path_normalization(path: str | os.PathLike[str]) -> str:
    """A path with this system's separators.

    Args:
        path: One with either kind.

    Example:
        >>> path = pdx.utils.path_normalization("photos/a.jpg")
    """
    return os.fspath(path).replace("\\", "/").replace("/", os.sep)
