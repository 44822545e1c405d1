"""DETR (Carion et al., 2020)."""

import math
from typing import ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.errors import UsageError
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone, resnet
from paddlekit.models.fitting import FineTuning
from paddlekit.models.training_method import training_method
from paddlekit.nn import attention, detection, losses, unannotated
from paddlekit.nn.layers import Conv2D
from paddlekit.nn.regions import constant
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import checks
from paddlekit.structures.sample import Batch, Sample, stack_images
from paddlekit.tasks.det.families import queries
from paddlekit.tasks.det.model import DETECTOR_ORDER
from paddlekit.weights import transformer_detectors as published
from paddlekit.weights.state import State

_QUERIES, _DROPOUT, _NO_OBJECT_WEIGHT = 100, 0.1, 0.1


class _DecoderLayer(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.looking = (attention.Attention(width, _DROPOUT) for _ in range(2))
        self.feed_forward = attention.FeedForward(width, 8 * width, dropout=_DROPOUT)

    def forward(
        self,
        x: paddle.Tensor,
        slots: paddle.Tensor,
        keys: paddle.Tensor,
        memory: paddle.Tensor,
        bias: paddle.Tensor | None,
    ) -> paddle.Tensor:
        placed = x + slots
        x = self.attention(x, placed, placed, x)
        return self.feed_forward(self.looking(x, x + slots, keys, memory, bias))


class _Network(nn.Layer):
    def __init__(self, backbone: nn.Layer, width: int, depth: int, num_classes: int) -> None:
        super().__init__()
        self.backbone, self.width = backbone, width
        self.projection = Conv2D(backbone.channels[-1], width, 1)
        self.encoder = nn.LayerList(
            [attention.EncoderLayer(width, 8 * width, dropout=_DROPOUT) for _ in range(depth)]
        )
        self.slots = self.create_parameter([_QUERIES, width], nn.initializer.Normal())
        self.decoder = nn.LayerList([_DecoderLayer(width) for _ in range(depth)])
        self.norm, self.classes = nn.LayerNorm(width), nn.Linear(width, num_classes + 1)
        self.boxes = attention.Dense(width, width, width, 4)

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        return [detection.size_of(image), self.projection(self.backbone(image)[-1])]

    def _positions(self, level: paddle.Tensor, filled: paddle.Tensor) -> paddle.Tensor:
        """Encode each cell's position as sines, within the [N, 2] cells that its image fills."""
        half = self.width // 2
        rates = 2 * math.pi * 1e4 ** -(np.arange(half) // 2 * 2 / half)
        places = (detection.cell_places(level) + 1) / filled.unsqueeze(1)
        angles = paddle.flip(places, 2).unsqueeze(3) * constant(rates)
        return paddle.sin(angles + constant(np.arange(half) % 2 * math.pi / 2)).flatten(2)

    def states(self, level: paddle.Tensor, filled: np.ndarray | None = None) -> list[paddle.Tensor]:
        """Return the queries after each decoder layer. Cells beyond those `filled` are masked."""
        bias, extent = None, detection.size_of(level).unsqueeze(0)
        if filled is not None:
            extent = losses.tensor(filled)
            is_padding = (detection.cell_places(level) >= extent.unsqueeze(1)).any(axis=2)
            bias = is_padding.astype("float32").unsqueeze([1, 2]) * attention.UNSEEN
        memory, positions = attention.tokens_of(level), self._positions(level, extent)
        for layer in self.encoder:
            memory = layer(memory, positions, bias)
        keys, states = memory + positions, [memory[:, :1] * 0 + paddle.zeros_like(self.slots)]
        for layer in self.decoder:
            states.append(layer(states[-1], self.slots, keys, memory, bias))
        return states[1:]

    def predictions(self, state: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
        """Return each query's box, and its logits with 'no object' last."""
        state = self.norm(state)
        boxes, logits = self.boxes(state).astype("float32"), self.classes(state).astype("float32")
        return functional.sigmoid(boxes), logits


class DETR(queries._QueryDetector):
    """DETR finds at most 100 objects. Start it from COCO, or it needs hundreds of epochs.

    `width` and `layers` are the transformer's.
    """

    weights: ClassVar = {**IMAGENET_WEIGHTS, "COCO for ResNet50": published.DETR}
    fine_tuning: ClassVar = FineTuning(
        "COCO",
        16,
        {
            "optimizer": "adamw",
            "learning_rate": 1e-4,
            "backbone_lr_factor": 0.1,
            "weight_decay": 1e-4,
            "clip_grad_norm": 0.1,
            "freeze_bn": True,
        },
    )
    lr_scale = 0.1

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50",
        *,
        width: int = 256,
        layers: int = 6,
        score_threshold: float = 0.01,
        input_channel: int = 3,
    ) -> None:
        super().__init__(num_classes, backbone, _QUERIES, score_threshold, input_channel)
        self._width = checks.whole_number("width", width)
        self._depth = checks.whole_number("layers", layers)
        if self._width % attention.HEADS:
            raise UsageError(f"width must be a multiple of {attention.HEADS}, not {width}.")

    train = training_method(
        DETECTOR_ORDER,
        train_batch_size=4,
        **fine_tuning.as_defaults() | {"freeze_bn": None},
    )

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        return _Network(backbone, self._width, self._depth, self.num_classes)

    def head_rows(self, name: str, classes: int) -> list[int | None]:
        return [*range(classes), None]

    def convert_state(self, state: State) -> State:
        if published.is_detr(state):
            return published.from_detr(state, resnet.from_torch)
        return super().convert_state(state)

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        self.check_samples(samples)
        return Batch(stack_images(samples), samples)

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        level, sizes = outputs[1], np.array([sample.size for sample in batch.samples])
        filled = -(-sizes * level.shape[:1:-1] // batch.images.shape[:1:-1])
        boxes, logits = zip(*map(self.net.predictions, self.net.states(level, filled)), strict=True)
        log_scores = [functional.log_softmax(stage) for stage in logits]
        truths = [queries.Truth.of(sample, sample.size) for sample in batch.samples]
        pairings = queries.matched(boxes, log_scores, truths, lambda found: -np.exp(found))
        stages = zip(boxes, log_scores, pairings, strict=True)
        return queries.summed([self._stage_loss(*stage, batch.samples) for stage in stages])

    def _stage_loss(
        self,
        boxes: paddle.Tensor,
        log_scores: paddle.Tensor,
        pairs: queries.Pairs,
        samples: list[Sample],
    ) -> dict[str, paddle.Tensor]:
        count, shares = math.prod(boxes.shape[:2]), pairs.objects.shares
        classes, weights = np.full(count, self.num_classes), np.full(count, _NO_OBJECT_WEIGHT)
        real, is_real = pairs.slots[shares > 0], shares > 0
        classes[real], weights[real] = pairs.objects.classes[is_real], shares[is_real]
        weights[pairs.idle] = 0
        if unannotated.has_gaps(samples):
            gaps = unannotated.marks(samples, self.num_classes + 1).repeat(boxes.shape[1], axis=0)
            is_silent = losses.tensor(gaps & (classes == self.num_classes)[:, None])
            rows = log_scores.reshape(gaps.shape).astype("float32")
            log_scores = functional.log_softmax(losses.muted(rows, is_silent))
        right = losses.values_at(log_scores, np.arange(count) * (self.num_classes + 1) + classes)
        sums, objects = queries.box_losses(boxes, pairs)[0], max(1.0, float(shares.sum()))
        return {
            "loss_cls": -(right * losses.tensor(weights / max(weights.sum(), 1.0))).sum(),
            **{name: value / objects for name, value in sums.items()},
        }

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        boxes, logits = self.net.predictions(self.net.states(outputs[1])[-1])
        scores = functional.softmax(logits)[:, :, : self.num_classes]
        return [queries.in_pixels(boxes, outputs[0]), scores]
