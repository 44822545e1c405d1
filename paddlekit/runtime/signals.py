"""Holds back Ctrl-C and SIGTERM until the work has been saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block ends, for short work that must be finished."""
    signals = StopSignals(is_patient=True)
    try:
        with signals:
            yield
    finally:
        if signals.received is not None:
            signal.raise_signal(signals.received)


class StopSignals:
    """Inside the block, the first signal only sets `received`. A second Ctrl-C acts at once.

    With `is_patient`, the second one waits too.
    """

    def __init__(self, *, is_patient: bool = False) -> None:
        self._is_patient = is_patient
        self.received: int | None = None
        self._previous: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def rearm(self) -> None:
        """Install the handlers again, since importing Paddle replaces the one for SIGTERM."""
        for number in self._previous:
            signal.signal(number, self._note)

    def __exit__(self, *exception: object) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT and not self._is_patient:
            raise KeyboardInterrupt
        self.received = number

    def deliver(self) -> None:
        """Call this after the block, to let the signal do what it would have done without us."""
        if self.received is not None:
            signal.raise_signal(self.received)
        raise KeyboardInterrupt
