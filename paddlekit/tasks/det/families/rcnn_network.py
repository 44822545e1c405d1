"""The layers of Faster R-CNN (Ren et al., 2015) and Mask R-CNN (He et al., 2017)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.nn import detection, regions
from paddlekit.nn.layers import Conv2D, global_average
from paddlekit.nn.pyramids import FIVE_STRIDES

Maps = list[paddle.Tensor]
DELTA_UNITS = (0.1, 0.1, 0.2, 0.2)
"""What a 1 in the second stage's box output stands for."""
PROPOSAL_IOU, LEAST_SIDE = 0.7, 1.0
_BOX_SIDE, _WIDE_SIDE = 7, 14


class FirstStage(NamedTuple):
    """The first stage's outputs by level, unpacked from the flat list that `forward` gives."""

    size: paddle.Tensor  # the image's width and height
    levels: Maps
    logits: Maps  # [N, anchors], by shape, row and column
    deltas: Maps  # [N, anchors, 4]

    @classmethod
    def of(cls, outputs: Sequence[paddle.Tensor]) -> "FirstStage":
        return cls(outputs[0], *(list(outputs[start::3]) for start in (1, 2, 3)))


class ProposalHead(nn.Layer):
    def __init__(self, width: int, shapes: int) -> None:
        super().__init__()
        self.shapes = shapes
        self.conv = detection.output_conv(width, width, 3)
        self.logits = detection.output_conv(width, shapes, 1)
        self.deltas = detection.output_conv(width, 4 * shapes, 1)

    def forward(self, level: paddle.Tensor) -> Maps:
        hidden = relu(self.conv(level))
        deltas = self.deltas(hidden).reshape([0, self.shapes, 4, -1]).transpose([0, 1, 3, 2])
        return [self.logits(hidden).flatten(1), deltas.flatten(1, 2)]


class BoxHead(nn.Layer):
    """Gives each region's logits, with the background last, and box deltas for each class."""

    def __init__(self, in_features: int, width: int | None, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            *(
                nn.Sequential(nn.Linear(inputs, width), nn.ReLU())
                for inputs in ((in_features, width) if width else ())
            )
        )
        features = width or in_features
        self.classes = nn.Linear(features, classes + 1, nn.initializer.Normal(std=0.01))
        self.deltas = nn.Linear(features, 4 * classes, nn.initializer.Normal(std=0.001))

    def forward(self, features: paddle.Tensor) -> Maps:
        hidden = self.hidden(features.flatten(1))
        return [self.classes(hidden), self.deltas(hidden).reshape([-1, 4])]


class MaskHead(nn.Layer):
    """Gives mask logits at twice the pooled side, for the class that each region is given."""

    def __init__(self, in_channels: int, width: int, depth: int, side: int, classes: int) -> None:
        super().__init__()
        self.width, self.side, start = width, side, {"weight_attr": nn.initializer.KaimingNormal()}
        inputs = [in_channels] + [width] * depth
        self.convs = nn.LayerList([Conv2D(n, width, 3, 1, 1, **start) for n in inputs[:-1]])
        # A 2x2 transposed convolution, in the form that is several times as fast on a CPU.
        self.quarters = Conv2D(inputs[-1], 4 * width, 1, **start)
        self.logits = detection.output_conv(width, classes, 1)
        self.count = classes

    def forward(self, features: paddle.Tensor, classes: paddle.Tensor) -> paddle.Tensor:
        for conv in self.convs:
            features = relu(conv(features))
        side = self.side
        quarters = relu(self.quarters(features)).reshape([-1, self.width, 4 * side, side])
        planes = self.logits(quarters).reshape([-1, 2, 2, side, side])
        rows = (paddle.cumsum(paddle.ones_like(classes), 0) - 1) * self.count + classes
        chosen = paddle.gather(planes, rows).transpose([0, 3, 1, 4, 2])
        return chosen.reshape([-1, 2 * side, 2 * side])


class RegionNetwork(nn.Layer):
    """An R-CNN. `forward` runs the first stage; `proposals` and `pooled` serve one image.

    Without a `neck`, proposals come from stride 16 and the last stage runs on each region.
    """

    def __init__(
        self,
        backbone: nn.Layer,
        neck: nn.Layer | None,
        width: int,
        shapes: Sequence[np.ndarray],
        box_width: int,
        mask_shape: tuple[int, int] | None,
        classes: int,
    ) -> None:
        """`mask_shape` is the mask head's width and its number of convolutions."""
        super().__init__()
        self.backbone, self.neck, self.shapes = backbone, neck, list(shapes)
        if neck is None:
            self.strides, pooled_width = [16], backbone.channels[-1]
            self.proposer = ProposalHead(backbone.channels[-2], len(shapes[0]))
            self.box_head = BoxHead(pooled_width, None, classes)
        else:
            self.strides, pooled_width = list(FIVE_STRIDES), width
            self.proposer = ProposalHead(width, len(shapes[0]))
            self.box_head = BoxHead(width * _BOX_SIDE**2, box_width, classes)
        if mask_shape is not None:
            side = _BOX_SIDE if neck is None else _WIDE_SIDE
            self.mask_head = MaskHead(pooled_width, *mask_shape, side, classes)

    def forward(self, image: paddle.Tensor) -> Maps:
        if self.neck is None:
            level = self.backbone.stem(image)
            for number in range(len(self.backbone.stages) - 1):
                level = self.backbone.stages[number](level)
            levels = [level]
        else:
            levels = self.neck(self.backbone(image))
        outputs = [detection.size_of(image)]
        for level in levels:
            outputs += [level, *self.proposer(level)]
        return outputs

    def anchors(self, number: int, level: paddle.Tensor) -> paddle.Tensor:
        x, y = detection.cell_numbers(level)
        places = x.unsqueeze(2) * regions.constant([1, 0, 1, 0])
        places = places + y.unsqueeze(2) * regions.constant([0, 1, 0, 1])
        shapes = regions.constant(self.shapes[number][:, None])
        return (shapes + places.reshape([1, -1, 4]) * self.strides[number]).reshape([-1, 4])

    def proposals(self, stage: FirstStage, image: int, before: int, after: int) -> paddle.Tensor:
        """Decode each level's best `before` anchors, run NMS, and keep the best `after` of all."""
        found, scores = [], []
        for number, level in enumerate(stage.levels):
            logits = stage.logits[number][image].detach().astype("float32")
            rows = regions.best(logits, before)
            deltas = paddle.gather(stage.deltas[number][image].detach(), rows).astype("float32")
            anchors = paddle.gather(self.anchors(number, level), rows)
            boxes = regions.clipped(regions.moved_boxes(anchors, deltas), stage.size)
            large = regions.passing(paddle.minimum(*regions.sides_of(boxes)) >= LEAST_SIDE, 1)
            kept = regions.survivors(paddle.gather(boxes, large), PROPOSAL_IOU, before)
            kept = paddle.gather(large, kept)
            found.append(paddle.gather(boxes, kept))
            scores.append(paddle.gather(logits, paddle.gather(rows, kept)))
        return paddle.gather(paddle.concat(found), regions.best(paddle.concat(scores), after))

    def _pooled_side(self, for_masks: bool) -> int:
        return _WIDE_SIDE if for_masks or self.neck is None else _BOX_SIDE

    def pooled(self, levels: Maps, boxes: paddle.Tensor, for_masks: bool = False) -> paddle.Tensor:
        return regions.pooled(levels[:4], self.strides, boxes, self._pooled_side(for_masks))

    def pooled_batch(
        self, levels: Maps, boxes: Sequence[np.ndarray], for_masks: bool = False
    ) -> paddle.Tensor:
        """Pool the regions of a training batch, whose `boxes` the host has sampled."""
        return regions.pooled_batch(levels[:4], self.strides, boxes, self._pooled_side(for_masks))

    def classify(self, pooled: paddle.Tensor) -> Maps:
        """Return [regions, classes + 1] logits, and [regions * classes, 4] deltas."""
        if self.neck is None:
            pooled = global_average(self.backbone.stages[-1](pooled))
        return self.box_head(pooled)

    def masks(self, pooled: paddle.Tensor, classes: paddle.Tensor) -> paddle.Tensor:
        if self.neck is None:
            pooled = self.backbone.stages[-1](pooled)
        return self.mask_head(pooled, classes)
