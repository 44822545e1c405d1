"""How much of DINOv2 a run can afford to tune, and for how many steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.models.backbones import dinov2
from paddlekit.tasks.cls.families.dinov2 import STAGES

BATCH = 16
LEAST_SAMPLES = 40 * BATCH  # A new head has learned little before then.
_USUAL_SAMPLES, _MOST_EPOCHS, _EPOCHS_OF_LARGE_SETS = 200 * BATCH, 20, 3
_LEAST_SHARE, _LEAST_FOR_A_CLASS = 0.6, 15
_RACE_SHARE = 0.35  # of the samples
# A step's memory grows with its work. So many GFLOP in its forward pass keep a run under 3 GB.
_WORK_IN_A_STEP, _LEAST_BATCH = 100, 4


def batch_for(backbone: str, size: int, stages: int) -> int:
    """The usual batch, halved until the tuned stages' activations fit into a laptop's memory."""
    fitting = _WORK_IN_A_STEP / (dinov2.gflop(backbone, size) * stages / STAGES)
    return int(np.clip(2 ** np.floor(np.log2(fitting)), _LEAST_BATCH, BATCH))


@dataclass(frozen=True)
class Tuning:
    """The last `stages` of a backbone learn from so many `samples` in all."""

    backbone: str
    size: int
    stages: int
    samples: int

    @property
    def name(self) -> str:
        part = "" if self.stages == STAGES else f" in its last {3 * self.stages} blocks"
        return f"{self.backbone} tuned{part} at {self.size} px"

    @property
    def race_samples(self) -> int:
        return max(LEAST_SAMPLES, round(_RACE_SHARE * min(self.samples, _USUAL_SAMPLES)))

    def gflop(self, samples: int, images: int) -> float:
        """The frozen stages see each of the `images` once, and the others see each sample."""
        share = self.stages / STAGES
        passes = 3 * share * samples + (1 - share) * images
        return passes * dinov2.gflop(self.backbone, self.size)


class Counts(NamedTuple):
    train: int
    val: int
    classes: int

    @classmethod
    def of(cls, found: FolderData) -> "Counts":
        val = found.splits.get(found.scored_split, ())
        return cls(len(found.splits["train"]), len(val), len(found.labels))


def affordable_tuning(
    backbone: str, size: int, counts: Counts, gflop: float, epochs: int | None
) -> Tuning | None:
    """Tune as many stages as the work allows, since that gains more than further steps do.

    `epochs` is the user's, if any. The race and the evaluations are counted in.
    """
    images, val, classes = counts
    wanted = min(_MOST_EPOCHS * images, max(_USUAL_SAMPLES, _EPOCHS_OF_LARGE_SETS * images))
    wanted = max(wanted, LEAST_SAMPLES)
    least = max(images, _LEAST_SHARE * min(wanted, _USUAL_SAMPLES), _LEAST_FOR_A_CLASS * classes)
    lengths = np.linspace(max(wanted, least), least, 8)
    if epochs:
        lengths = np.array([epochs * images] if epochs * images >= least else [])
    for stages in (STAGES, 2, 1):
        for samples in lengths:
            tuning = Tuning(backbone, size, stages, int(samples))
            # After the race, the run takes the user's epochs, or at least one.
            seen = max(tuning.samples, (epochs or 1) * images + tuning.race_samples)
            # Three evaluations of an image cost as much as learning from it once.
            if tuning.gflop(seen + val, images + min(images, tuning.race_samples) + val) <= gflop:
                return tuning
    return None
