"""Times runners against each other."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

Argument = TypeVar("Argument")

_LEAST_ROUNDS, _MOST_ROUNDS = 5, 200


def median_seconds(
    calls: Sequence[tuple[Callable[[Argument], object], Argument]], budget: float = 1.0
) -> list[float]:
    """Times each function on its argument. They take turns, so a busy spell slows all alike."""
    times: list[list[float]] = [[] for _ in calls]
    started = time.perf_counter()
    for number in range(_MOST_ROUNDS):
        for own, (work, argument) in zip(times, calls, strict=True):
            work(argument)  # the one before may have left its threads spinning
            before = time.perf_counter()
            work(argument)
            own.append(time.perf_counter() - before)
        is_late = time.perf_counter() - started > budget * len(calls)
        if number >= _LEAST_ROUNDS and is_late:
            break
    return [statistics.median(own[1:]) for own in times]
