"""Ends a rank that has stopped making progress, leaving its stack behind."""

import contextlib
import faulthandler
from collections.abc import Iterator

DEFAULT_TIMEOUT = 600.0
WAITING_GRACE = 10.0  # so that the rank that hangs ends before those that wait for it
STARTUP_SECONDS = 120.0


class Watchdog:
    """A timer that ends the process. It is faulthandler's, which fires even without the GIL."""

    def __init__(self, timeout: float, descriptor: int | None) -> None:
        """`descriptor` receives the stack. With None, the watchdog does nothing."""
        self.timeout = timeout
        self._descriptor = descriptor

    def tick(self, extra: float = 0.0) -> None:
        """Note progress. The next must come within the timeout and `extra` seconds."""
        if self._descriptor is not None:
            faulthandler.dump_traceback_later(
                self.timeout + extra, file=self._descriptor, exit=True
            )

    @contextlib.contextmanager
    def waiting_for_peers(self, extra: float = 0.0) -> Iterator[None]:
        self.tick(WAITING_GRACE + extra)
        yield
        self.tick()

    def stop(self) -> None:
        if self._descriptor is not None:
            faulthandler.cancel_dump_traceback_later()
