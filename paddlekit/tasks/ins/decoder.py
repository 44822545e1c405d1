"""From an instance segmenter's outputs to objects with masks."""

import itertools
from typing import Any

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Decoder, Outputs
from paddlekit.structures.fields import Field
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import Patch
from paddlekit.structures.sample import Instances, Sample
from paddlekit.structures.standard_fields import MASKS
from paddlekit.tasks.det.decoder import Detection, EndToEndBoxes, RegionDetection

RUNS = "mask_runs"
"""An end-to-end export's [runs, 4]: an object's row, y, the first x, and the x after the last."""


class WithMasks(Detection):
    """The base of every decoder whose objects have masks."""

    task_name = "ins"
    fields = (MASKS,)

    def prepared(self, dataset: Any) -> Dataset:
        return dataset.with_masks()

    @classmethod
    def lacking_in(cls, other: type[Decoder]) -> str | None:
        return None if issubclass(other, WithMasks) else "masks"


def _masks_from_runs(runs: np.ndarray, count: int) -> np.ndarray:
    def mask(own: np.ndarray) -> Mask:
        if not len(own):
            return Mask(Patch(0, 0, np.zeros((0, 0), bool)))
        _, y, starts, ends = own.T
        left, top = int(starts.min()), int(y[0])
        changes = np.zeros((y[-1] + 1 - top, ends.max() + 1 - left), bool)
        changes[y - top, starts - left] = changes[y - top, ends - left] = True
        return Mask(Patch(left, top, np.logical_xor.accumulate(changes, axis=1)[:, :-1]))

    bounds = np.searchsorted(runs[:, 0], np.arange(count + 1))
    return mask_array(mask(runs[first:end]) for first, end in itertools.pairwise(bounds))


class EndToEndMasks(EndToEndBoxes, WithMasks):
    decoding, output_names = "final_masks", ("boxes", "scores", "class_ids", "masks")

    def detections(self, outputs: Outputs, sample: Sample) -> Instances:
        if outputs[-1].ndim == 2:  # a file that can take a photo in windows gives runs last
            outputs = [*outputs[:3], _masks_from_runs(outputs[-1], len(outputs[0]))]
        return super().detections(outputs, sample)


class EndToEndMaskedRegions(EndToEndMasks):
    decoding, first_class = "final_masked_regions", 1


class MaskedRegions(WithMasks, RegionDetection):
    """Mask R-CNN: each candidate has a small mask that fills its box."""

    decoding = "masked_regions"
    output_names = ("boxes", "scores", "masks")

    def field_values(
        self, field: Field, values: np.ndarray, boxes: np.ndarray, sample: Sample
    ) -> np.ndarray:
        return super().field_values(
            field, mask_array(map(Mask.in_box, values, boxes)), boxes, sample
        )
