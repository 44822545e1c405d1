"""Messages and progress bars, at the level that `paddlekit.log_level` sets.

Messages go to the standard library's logger "paddlekit", which prints them on stderr.
"""

import contextlib
import contextvars
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, TypeVar

from paddlekit.errors import PaddlekitError
from paddlekit.runtime.threads import between_forks

if TYPE_CHECKING:
    from tqdm import tqdm

ERROR, WARNING, INFO, DEBUG = range(4)
TERMINAL_VARIABLE = "PADDLEKIT_TERMINAL"  # set for a rank whose stderr is relayed to a terminal

LOGGER = logging.getLogger("paddlekit")
_STANDARD_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_PADDLES_FORMAT = "[%(asctime)-15s] [%(levelname)8s] %(filename)s:%(lineno)s - %(message)s"

Item = TypeVar("Item")

_said: set[str] = set()
listener: contextvars.ContextVar[Callable[[str], object] | None] = contextvars.ContextVar(
    "listener", default=None
)
"""While a function is set here, it receives the warnings in place of stderr."""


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


@contextlib.contextmanager
def heard_by(hear: Callable[[str], object]) -> Iterator[None]:
    token = listener.set(hear)
    try:
        yield
    finally:
        listener.reset(token)


def on_terminal() -> bool:
    return TERMINAL_VARIABLE in os.environ or bool(sys.stderr and sys.stderr.isatty())


def _bars() -> "type[tqdm]":
    from tqdm import tqdm  # not at the top: it would add a tenth to a first prediction

    return tqdm


def _is_paddles(handler: logging.Handler) -> bool:
    """Whether this is the root handler that Paddle adds if it is imported before paddlekit."""
    return getattr(handler.formatter, "_fmt", None) == _PADDLES_FORMAT


def _is_not_ours(record: logging.LogRecord) -> bool:
    return record.name != LOGGER.name


def application_prints(standard_level: int) -> bool:
    """Whether a handler of the application's shows such messages on the console already."""
    handlers = [*LOGGER.handlers, *(logging.root.handlers if LOGGER.propagate else ())]
    return any(
        getattr(handler, "stream", False) in (sys.stderr, sys.stdout)
        and handler.level <= standard_level
        and not _is_paddles(handler)
        for handler in handlers
    )


class _Console(logging.Handler):
    """A handler that writes above any progress bar, to whatever `sys.stderr` is at that moment."""

    def emit(self, record: logging.LogRecord) -> None:
        is_shown = getattr(record, "is_shown", False) or application_prints(record.levelno)
        if is_shown or sys.stderr is None:
            return
        line = self.format(record)
        if getattr(record, "use_color", False) and on_terminal() and "NO_COLOR" not in os.environ:
            line = f"\033[33m{line}\033[0m"
        with between_forks():  # tqdm has a lock
            _bars().write(line, file=sys.stderr)


CONSOLE = _Console()
CONSOLE.setFormatter(logging.Formatter("%(asctime)s [%(levelname)s] %(message)s", "%H:%M:%S"))
LOGGER.addHandler(CONSOLE)
if LOGGER.level == logging.NOTSET:  # else the root's level would hide progress
    LOGGER.setLevel(logging.DEBUG)


def _write(message_level: int, message: str, use_color: bool) -> None:
    if level() >= message_level:
        for handler in filter(_is_paddles, logging.root.handlers):
            handler.addFilter(_is_not_ours)
        standard = _STANDARD_LEVELS[message_level]
        # A file's name may not be UTF-8, which an application's handler could not write.
        text = str(message).encode(errors="backslashreplace").decode()
        LOGGER.log(standard, text, extra={"use_color": use_color}, stacklevel=3)


def debug(message: str = "", use_color: bool = False) -> None:
    _write(DEBUG, message, use_color)


def info(message: str = "", use_color: bool = False) -> None:
    _write(INFO, message, use_color)


def warning(message: str = "", use_color: bool = True) -> None:
    if heard := listener.get():
        heard(message)
    else:
        _write(WARNING, message, use_color)


def error(message: str = "", use_color: bool = True, exit: bool = True) -> None:
    """Log an error. With `exit`, also raise PaddlekitError, where PaddleX ended the process."""
    _write(ERROR, message, use_color)
    if exit:
        raise PaddlekitError(message)


def warning_once(message: str, kind: str = "") -> None:
    """Warn only the first time for each `kind`, or without a kind for each message."""
    if listener.get():
        warning(message)
    elif (kind or message) not in _said:
        _said.add(kind or message)
        warning(message)


def info_once(message: str, kind: str = "") -> None:
    """Log only the first time for each `kind` or message. A silenced call does not count."""
    if level() >= INFO and (kind or message) not in _said:
        _said.add(kind or message)
        info(message)


def with_progress(items: Collection[Item], description: str) -> Iterator[Item]:
    """Yield the items, under a progress bar."""
    with progress_bar(len(items), description) as bar:
        for item in items:
            yield item
            bar.update()


def progress_bar(total: int, description: str, done: int = 0) -> "tqdm":
    """Make a progress bar that shows on a terminal, and prints nothing elsewhere."""
    shown = on_terminal() and level() >= INFO
    return _bars()(
        total=total, initial=done, desc=description, leave=False, file=sys.stderr, disable=not shown
    )
