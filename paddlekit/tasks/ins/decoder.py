"""From an instance segmenter's outputs to objects with masks."""

from typing import Any

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.inference.decoder import Decoder
from paddlekit.structures.fields import Field
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.sample import Sample
from paddlekit.structures.standard_fields import MASKS
from paddlekit.tasks.det.decoder import Detection, EndToEndBoxes, RegionDetection


class WithMasks(Detection):
    """The base of every decoder whose objects have masks."""

    task_name = "ins"
    fields = (MASKS,)

    def prepared(self, dataset: Any) -> Dataset:
        return dataset.with_masks()

    @classmethod
    def lacking_in(cls, other: type[Decoder]) -> str | None:
        return None if issubclass(other, WithMasks) else "masks"


class EndToEndMasks(EndToEndBoxes, WithMasks):
    decoding, output_names = "final_masks", ("boxes", "scores", "class_ids", "masks")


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
