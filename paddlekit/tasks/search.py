"""What the recipes' searches share: how much work a run may do, and how a search reports.

A search counts its work, and reads the clock only to keep a user's time limit. So a seed repeats
its choice on the same kind of CPU, however busy the machine is and however many cores it has.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from paddlekit.nn.cpu import precision
from paddlekit.runtime import clock, cpu, logging
from paddlekit.tasks.augmentation import Augment

DEFAULT_SECONDS = 600
# The GFLOP that two cores do in a second, over whole runs of ResNet18 and of DINOv2.
AVX2_SPEED, _AVX512_SPEED, _BFLOAT16_SPEED = 100, 200, 450
_GPU_SPEED = 4000  # This is a guess for a small card that often waits for its images.
_USUAL_CORES, _MOST_CORES = 2, 8  # More cores add little to the small batches of a search.
_SECONDS_FOR_THE_REST = 15  # Reading the folder, loading weights, saving and the report take them.
_SEARCHING_SHARE = 0.5  # of a time limit, past which a search starts nothing new

Searched = Mapping[str, bool | int | float | str | list[int] | list[str]]
"""What a search chose. model.yml keeps it, and a resumed run takes it without searching again."""


class Wishes(NamedTuple):
    """What the user has asked for, which a search must keep to. None leaves it a free choice."""

    size: int | None = None
    epochs: int | None = None
    augment: Augment = None
    upright: bool = True
    seed: int = 0


@dataclass(frozen=True)
class Budget:
    """The work that a run may still do, for its search and its training together.

    A multiply-add is two FLOP, and a training step costs about three forward passes.
    """

    seconds: float = DEFAULT_SECONDS
    speed: float = AVX2_SPEED  # in GFLOP a second
    is_limit: bool = False  # whether the user set the time, which the training then fills
    late_from: float = math.inf  # by `time.monotonic`

    @classmethod
    def for_run(cls, time_limit: float | None, on_cpu: bool, amp: bool) -> "Budget":
        """Ten minutes of two cores, or the user's time limit on the cores that there are."""
        speed: float = _GPU_SPEED
        if on_cpu:
            speed = _AVX512_SPEED if precision.is_possible() else AVX2_SPEED
            speed = _BFLOAT16_SPEED if amp else speed
            if time_limit:
                speed *= min(cpu.usable_cores(), _MOST_CORES) / _USUAL_CORES
        seconds = (time_limit or DEFAULT_SECONDS) - _SECONDS_FOR_THE_REST
        late_from = clock.started() + _SEARCHING_SHARE * (time_limit or math.inf)
        return cls(max(0, seconds), speed, bool(time_limit), late_from)

    @property
    def is_running_late(self) -> bool:
        """Whether a time limit leaves no room to search on, as on an unusually slow machine."""
        return time.monotonic() > self.late_from

    @property
    def gflop(self) -> float:
        return self.seconds * self.speed

    def after(self, gflop: float) -> "Budget":
        """What is left once that much work is done."""
        return replace(self, seconds=max(0, self.seconds - gflop / self.speed))


def say_tried(measure: str, scores: Mapping[str, float], winner: str) -> None:
    """Log a search's result. `measure` says what the scores are, and on which images."""
    found = "; ".join(f"{name}, {score:.3f}" for name, score in scores.items())
    logging.info(f"Tried, by {measure}: {found}. Using {winner}.")
