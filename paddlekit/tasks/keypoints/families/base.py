"""What the keypoint models share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.errors import DataError
from paddlekit.inference.decoder import Decoder
from paddlekit.models.backbones import IMAGENET_WEIGHTS
from paddlekit.options.settings import TrainSettings
from paddlekit.structures.sample import Batch, Sample
from paddlekit.tasks.det.model import BaseDetector
from paddlekit.tasks.keypoints.decoder import KeypointDetection, OnePose
from paddlekit.tasks.keypoints.field import field_in
from paddlekit.tasks.keypoints.heat_maps import heat_targets
from paddlekit.tasks.keypoints.stored_points import KEY, Names, StoredPoints
from paddlekit.weights.pretrained import Weights


class _KeypointModel(BaseDetector):
    """Its network has a `HeatMapHead`, and names `keypoints` each layer that is sized by them."""

    model_type = KeypointDetection.model_type
    decoder_class: ClassVar[type[Decoder]] = KeypointDetection
    weights: ClassVar[dict[str, Weights]] = dict(IMAGENET_WEIGHTS)
    learns_from_windows = True

    def choose_points(
        self, keypoints: int | Names, skeleton: Sequence[Names], of_classes: Sequence[Names] | None
    ) -> None:
        points = StoredPoints.checked(keypoints, skeleton, of_classes, self.num_classes)
        self.card.postprocess[KEY], self.num_keypoints = points.to_dict(), len(points.names)

    def head_names(self) -> list[str]:
        tensors = self.net.state_dict()
        return [name for name in tensors if {"classes", "keypoints"} & set(name.split("."))]

    def check_samples(self, samples: list[Sample]) -> None:
        super().check_samples(samples)
        for sample in (sample for sample in samples if len(sample.objects)):
            field = field_in(sample.objects)
            if field is None or len(field.names) != self.num_keypoints:
                raise DataError(
                    f"{sample.name} does not have the model's {self.num_keypoints} keypoints. "
                    "Load the data with task='keypoints', and keep the points in the transforms."
                )

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        batch, has_one = super().collate(samples, rng, settings), self.decoder_class is OnePose
        heat = heat_targets(samples, batch.images, self.num_keypoints, has_one)
        return replace(batch, targets={**batch.targets, **heat})
