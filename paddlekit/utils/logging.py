"""Messages and progress bars. All go to stderr, at the level that `paddlekit.log_level` sets."""

import contextlib
import contextvars
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from paddlekit.errors import PaddlekitError

ERROR, WARNING, INFO, DEBUG = range(4)
TERMINAL_VARIABLE = "PADDLEKIT_TERMINAL"  # set for a rank whose stderr is relayed to a terminal

_said: set[str] = set()
listener: contextvars.ContextVar[Callable[[str], object] | None] = contextvars.ContextVar(
    "listener", default=None
)
"""While one is set, it gets the warnings instead of stderr."""


def level() -> int:
    return sys.modules["paddlekit"].log_level


def set_level(value: int) -> None:
    vars(sys.modules["paddlekit"])["log_level"] = value


@contextlib.contextmanager
def at_most(value: int) -> Iterator[None]:
    before = level()
    set_level(min(before, value))
    try:
        yield
    finally:
        set_level(before)


def on_terminal() -> bool:
    return TERMINAL_VARIABLE in os.environ or bool(sys.stderr and sys.stderr.isatty())


def _bars() -> Any:
    from tqdm import tqdm  # not at the top: it would add a tenth to a first prediction

    return tqdm


def _write(message_level: int, name: str, message: str, use_color: bool) -> None:
    if level() < message_level or sys.stderr is None:
        return
    line = f"{time.strftime('%H:%M:%S')} [{name}] {message}"
    if use_color and on_terminal() and "NO_COLOR" not in os.environ:
        line = f"\033[33m{line}\033[0m"
    _bars().write(line, file=sys.stderr)


def debug(message: str = "", use_color: bool = False) -> None:
    _write(DEBUG, "DEBUG", message, use_color)


def info(message: str = "", use_color: bool = False) -> None:
    _write(INFO, "INFO", message, use_color)


def warning(message: str = "", use_color: bool = True) -> None:
    if heard := listener.get():
        heard(message)
    else:
        _write(WARNING, "WARNING", message, use_color)


def error(message: str = "", use_color: bool = True, exit: bool = True) -> None:
    """With `exit`, raises where PaddleX ended the process."""
    _write(ERROR, "ERROR", message, use_color)
    if exit:
        raise PaddlekitError(message)


def warning_once(message: str, kind: str = "") -> None:
    """Once for each `kind`, or without one for each message."""
    if listener.get():
        warning(message)
    elif (kind or message) not in _said:
        _said.add(kind or message)
        warning(message)


def progress_bar(total: int, description: str, done: int = 0) -> Any:
    """A bar with an ETA on a terminal. Elsewhere it prints nothing."""
    shown = on_terminal() and level() >= INFO
    return _bars()(
        total=total, initial=done, desc=description, leave=False, file=sys.stderr, disable=not shown
    )
