"""The choices made for a folder of objects with masks."""

from typing import ClassVar

import numpy as np

from paddlekit.tasks.det.recipe import SIZE_RANGE, SMALL_OBJECT, DetectionRecipe
from paddlekit.tasks.recipe import DemoArguments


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

    def _size_for_whole_images(self) -> int:
        """A mask needs more pixels than a box, so small objects may be enlarged."""
        long_side = np.median([max(annotation.size) for _, annotation in self.data.splits["train"]])
        wanted = min(
            SMALL_OBJECT / self._small_share(),
            long_side * self.most_enlargement,
            SIZE_RANGE[self.kind][1],
        )
        return max(super()._size_for_whole_images(), round(wanted / 32) * 32)
