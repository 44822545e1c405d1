"""The choices made for a folder of objects with masks."""

import math
from typing import ClassVar

import numpy as np

from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.det.recipe import DetectionRecipe
from paddlekit.tasks.det.sizing import SIZE_RANGE, SMALL_OBJECT
from paddlekit.tasks.recipe import DemoArguments
from paddlekit.tasks.search import Budget

_SHOWN_OFTEN = 12  # times in a run, from which a network begins to learn an image by heart
# Cutting out regions gains less from a faster CPU than convolutions do, so the steps grow slowly.
_GROWTH_WITH_SPEED, _MOST_GROWTH = 0.4, 2


class InstanceRecipe(DetectionRecipe):
    batch_for_a_rank: ClassVar = {"cpu": 2, "gpu": 4}
    steps_wanted: ClassVar = {"cpu": 580, "gpu": 4000}  # a step with masks takes far longer
    epoch_range: ClassVar = {"cpu": (4, 100), "gpu": (24, 200)}
    rate_at_batch = 1e-3, 2
    most_enlargement = 1.5
    selftest_floor = "segm_mmap", 0.1

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        return {**super().demo_arguments(), "model": "SOLOv2", "epochs": 12}

    def model_name(self) -> str:
        return "MaskRCNN"

    @property
    def _steps(self) -> float:
        """`steps_wanted` is what the slowest kind of CPU manages."""
        speed = self.budget.gflop / Budget().gflop if self.kind == "cpu" else 1
        return self.steps_wanted[self.kind] * np.clip(speed**_GROWTH_WITH_SPEED, 1, _MOST_GROWTH)

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        return int(np.clip(math.ceil(self._steps / steps_per_epoch), *self.epoch_range[self.kind]))

    def usual_augmentation(self, size: int) -> Kinds:
        showings = self._steps * self.batch_for_a_rank[self.kind] / self.images
        is_varied = showings >= _SHOWN_OFTEN and self.kind == "cpu"
        kinds = self._varied_views() if is_varied else self.basic_augmentation(size)
        return kinds | self._measured_turns()

    def _window(self, size: int) -> tuple[int, int]:
        """The regions take most of a step's time, so a smaller crop would save little."""
        return self._canvas(size)

    def _on_cpu_windows(self, size: int) -> bool:
        return False

    def _size_for_whole_images(self) -> int:
        """A mask needs more pixels than a box, so small objects may be enlarged."""
        long_side = np.median([max(annotation.size) for _, annotation in self.data.splits["train"]])
        wanted = min(
            SMALL_OBJECT / self._small_share(),
            long_side * self.most_enlargement,
            SIZE_RANGE[self.kind][1],
        )
        return max(super()._size_for_whole_images(), round(wanted / 32) * 32)
