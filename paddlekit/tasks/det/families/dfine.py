"""D-FINE (Peng et al., 2024)."""

from typing import ClassVar

import numpy as np
import paddle
from paddle import nn

from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone, hgnet
from paddlekit.models.fitting import FineTuning
from paddlekit.models.training_method import training_method
from paddlekit.nn import detection
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import checks
from paddlekit.structures.sample import Batch, Sample, stack_images
from paddlekit.tasks.det.families import dfine_losses, queries
from paddlekit.tasks.det.families.dfine_network import Form, Network, Stage
from paddlekit.tasks.det.model import DETECTOR_ORDER
from paddlekit.weights import transformer_detectors as published
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.state import State

SIZES = {
    "N": Form("PPHGNetV2_B0", 128, 21, 2, 3, (6, 6)),
    "S": Form("PPHGNetV2_B0", 256, 64, 1, 3, (3, 6, 3)),
    "M": Form("PPHGNetV2_B2", 256, 128, 2, 4, (3, 6, 3)),
}


class DFINE(queries._QueryDetector):
    """`size` is 'N', 'S' or 'M'. `backbone` replaces that size's PP-HGNetV2.

    One pass finds at most `num_queries` objects, so a fuller image is predicted in parts.
    """

    presets: ClassVar = {f"DFINE-{size}": {"size": size} for size in SIZES}
    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{f"COCO for {size}": record for size, record in published.DFINE.items()},
    }
    fine_tuning: ClassVar = FineTuning(
        "COCO",
        32,
        {
            "optimizer": "adamw",
            "learning_rate": 2.5e-4,
            "backbone_lr_factor": 0.5,
            "weight_decay": 1.25e-4,
            "clip_grad_norm": 0.1,
            "use_ema": True,
        },
    )
    lr_scale, squashes_images = 0.25, True

    def __init__(
        self,
        num_classes: int = 80,
        size: str = "S",
        *,
        backbone: str | None = None,
        num_queries: int = 300,
        score_threshold: float = 0.01,
        input_channel: int = 3,
    ) -> None:
        self._size = checks.one_of("size", size, SIZES)
        self._form, count = SIZES[self._size], checks.whole_number("num_queries", num_queries)
        super().__init__(
            num_classes, backbone or self._form.backbone, count, score_threshold, input_channel
        )

    train = training_method(
        DETECTOR_ORDER,
        train_batch_size=8,
        **fine_tuning.as_defaults(),
    )

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"size": form}

    def published_weights(self, name: object) -> Weights | None:
        if str(name).upper() == "COCO" and self.backbone == self._form.backbone:
            return published.DFINE[self._size]
        return super().published_weights(name)

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        if self.backbone in hgnet.WEIGHTS:
            backbone.stem.edge = "constant"  # as D-FINE's authors trained it
        return Network(backbone, self._form, self.queries, self.num_classes)

    def head_names(self) -> list[str]:
        return [n for n in self.net.state_dict() if {"classes", "hints"} & set(n.split("."))]

    def head_rows(self, name: str, classes: int) -> list[int | None]:
        return [*range(classes), None] if name.startswith("hints.") else [*range(classes)]

    def convert_state(self, state: State) -> State:
        if published.is_dfine(state):
            return published.from_dfine(state, self._form.points)
        return super().convert_state(state)

    def _truths(self, images: np.ndarray, samples: list[Sample]) -> list[queries.Truth]:
        return [queries.Truth.of(sample, images.shape[:1:-1]) for sample in samples]

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        self.check_samples(samples)
        images = stack_images(samples)
        noisy = dfine_losses.noisy_copies(self._truths(images, samples), self.num_classes, rng)
        return Batch(images, samples, noisy)

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        levels, truths = outputs[1:], self._truths(batch.images, batch.samples)
        count = min(self.queries, sum(level.shape[2] * level.shape[3] for level in levels))
        denoising = dfine_losses.denoising_queries(batch.targets, count) if batch.targets else None
        stages = [
            stage._replace(boxes=stage.boxes.clip(0, 1))
            for stage in self.net.stages(levels, denoising)
        ]
        parts = []
        if denoising is not None:
            denoised = [_part_of(stage, slice(-count)) for stage in stages[1:]]
            stages[1:] = [_part_of(stage, slice(-count, None)) for stage in stages[1:]]
            pairs = dfine_losses.denoising_pairs(batch.targets, truths)
            parts = [
                dfine_losses.stage_loss(stage, pairs, denoised[-1], batch.samples)
                for stage in denoised
            ]
        boxes, logits = [stage.boxes for stage in stages], [stage.logits for stage in stages]
        pairings = queries.matched(boxes, logits, truths, dfine_losses.focal_cost)
        for stage, pairs in zip(stages, pairings, strict=True):
            parts.append(dfine_losses.stage_loss(stage, pairs, stages[-1], batch.samples))
        return queries.summed(parts)

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        last = self.net.stages(outputs[1:])[-1]
        return [
            queries.in_pixels(last.boxes, outputs[0]),
            detection.sigmoid_power(last.logits, 1.0),
        ]


def _part_of(stage: Stage, rows: slice) -> Stage:
    return Stage._make(None if values is None else values[:, rows] for values in stage)
