"""Hands the first rank's log records to the application's handlers, which are in its parent."""

import json
import logging
from pathlib import Path

from paddlekit.runtime.logging import CONSOLE, LOGGER, application_prints

_FILE = "log"


def levels() -> tuple[int, int]:
    """Return the log level for a rank, and the level from which its parent prints for it."""
    if CONSOLE not in LOGGER.handlers:
        return LOGGER.getEffectiveLevel(), logging.NOTSET
    standard = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
    return LOGGER.getEffectiveLevel(), next(filter(application_prints, standard), logging.CRITICAL)


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps([record.levelno, record.getMessage()])


def start_sending(folder: Path, least: int, printed_from: int) -> None:
    """Send this rank's log to its parent. The rank still prints, in step with its progress bar."""
    handler = logging.FileHandler(folder / _FILE, encoding="ascii")
    handler.setFormatter(_AsJson())
    LOGGER.addHandler(handler)
    LOGGER.setLevel(least)
    CONSOLE.addFilter(lambda record: record.levelno < printed_from)


class Receiver:
    def __init__(self, folder: Path) -> None:
        self._path, self._position = folder / _FILE, 0

    def pass_on(self) -> None:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in filter(lambda line: line.endswith(b"\n"), file):
                self._position += len(line)
                LOGGER.log(*json.loads(line), extra={"is_shown": True})
