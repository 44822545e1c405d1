"""Where files go that can be fetched or made again."""

import os
from pathlib import Path

CACHE_VARIABLE = "PADDLEKIT_HOME"


def cache_folder(name: str) -> Path:
    if home := os.environ.get(CACHE_VARIABLE):
        return Path(home, name).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "paddlekit", name).expanduser()
