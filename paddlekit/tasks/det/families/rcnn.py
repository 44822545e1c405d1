"""Faster R-CNN, with PaddleX's options and PaddleDetection's layers."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Decoder
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone, check_deformable
from paddlekit.models.fitting import Fitting
from paddlekit.models.training_method import PRUNING, STEP_DECAY, STOPPING, training_method
from paddlekit.nn import regions
from paddlekit.nn.pyramids import FIVE_STRIDES, FivePyramid, HighResolutionPyramid
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import Batch, Sample, stack_images
from paddlekit.tasks.det.anchors import five_sizes, most_results, object_shapes
from paddlekit.tasks.det.counting.crowds import ANCHORS_FOR_AN_OBJECT, PROPOSALS_FOR_AN_OBJECT
from paddlekit.tasks.det.decoder import RegionDetection
from paddlekit.tasks.det.families.rcnn_losses import RegionLosses
from paddlekit.tasks.det.families.rcnn_network import DELTA_UNITS, FirstStage, RegionNetwork
from paddlekit.tasks.det.families.rcnn_targets import anchor_shapes, box_deltas, pick_anchors
from paddlekit.tasks.det.model import BaseDetector
from paddlekit.tasks.det.nms import Suppression
from paddlekit.weights.paddledet import coco_weights
from paddlekit.weights.pretrained import Weights

_SUPPRESSIONS = {
    "MultiClassNMS": "greedy",
    "MultiClassSoftNMS": "soft",
    "MultiClassCiouNMS": "ciou",
}
RCNN_ORDER = f"{STEP_DECAY} metric use_vdl {STOPPING} resume_checkpoint"
_LONG_RATIO = 3.0  # beyond which objects get anchors of their own shape
MOST_CANDIDATES = 4000
# The graph gives this many whatever their scores, so that an export's check has rows to compare.
_LEAST_CANDIDATES = 200
_PROPOSALS_PER_LEVEL, _FLAT_FACTOR = 1000, 6  # one level without a pyramid needs more


def _positive_numbers(name: str, values: Sequence[float]) -> list[float]:
    if not isinstance(values, list | tuple) or not values:
        raise UsageError(f"{name} must be a list of numbers, not {values!r}.")
    return [checks.number(name, value, 1e-3) for value in values]


def coco_checkpoints(files: dict[str, tuple[str, float | None]]) -> dict[str, Weights]:
    return {
        f"COCO for {form}": coco_weights(f"{name}_coco", ap) for form, (name, ap) in files.items()
    }


class FasterRCNN(BaseDetector):
    """`num_classes` counts the background, which is class 0.

    Fewer `fpn_num_channels`, `box_head_channels`, `regions_per_image` (sampled in training) and
    `train_proposals` make it several times as fast.
    """

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **coco_checkpoints(
            {
                "ResNet34": ("faster_rcnn_r34_fpn_1x", 37.8),
                "ResNet34_vd": ("faster_rcnn_r34_vd_fpn_1x", None),
                "ResNet50": ("faster_rcnn_r50_fpn_2x", 40.0),
                "ResNet50_vd": ("faster_rcnn_r50_vd_fpn_2x", 40.8),
                "ResNet50_vd_ssld": ("faster_rcnn_r50_vd_fpn_ssld_2x", 42.3),
                "ResNet101": ("faster_rcnn_r101_fpn_2x", 41.4),
                "ResNet101_vd": ("faster_rcnn_r101_vd_fpn_2x", 43.0),
                "HRNet_W18": ("faster_rcnn_hrnetv2p_w18_2x", 39.0),
                "ResNet50 without FPN": ("faster_rcnn_r50_1x", 36.7),
                "ResNet101 without FPN": ("faster_rcnn_r101_1x", 39.0),
                "ResNet50 with DCN": ("faster_rcnn_dcn_r50_fpn_1x", 42.1),
                "ResNet50_vd with DCN": ("faster_rcnn_dcn_r50_vd_fpn_2x", 43.7),
                "ResNet101_vd with DCN": ("faster_rcnn_dcn_r101_vd_fpn_1x", 45.1),
            }
        ),
    }
    stand_ins: ClassVar = {"COCO for ResNet18": "IMAGENET"}
    decoder_class: ClassVar[type[Decoder]] = RegionDetection
    _mask_shape: tuple[int, int] | None = None

    def __init__(
        self,
        num_classes: int = 81,
        backbone: str = "ResNet50",
        with_fpn: bool = True,
        aspect_ratios: Sequence[float] = [0.5, 1.0, 2.0],
        anchor_sizes: Sequence[float] = [32, 64, 128, 256, 512],
        with_dcn: bool = False,
        rpn_cls_loss: str = "SigmoidCrossEntropy",
        rpn_focal_loss_alpha: float = 0.25,
        rpn_focal_loss_gamma: float = 2,
        rcnn_bbox_loss: str = "SmoothL1Loss",
        rcnn_nms: str = "MultiClassNMS",
        keep_top_k: int = 100,
        nms_threshold: float = 0.5,
        score_threshold: float = 0.05,
        softnms_sigma: float = 0.5,
        bbox_assigner: str = "BBoxAssigner",
        fpn_num_channels: int = 256,
        input_channel: int = 3,
        rpn_batch_size_per_im: int = 256,
        rpn_fg_fraction: float = 0.5,
        test_pre_nms_top_n: int | None = None,
        test_post_nms_top_n: int = 1000,
        *,
        box_head_channels: int = 1024,
        regions_per_image: int = 512,
        train_proposals: int = 2000,
    ) -> None:
        method = _SUPPRESSIONS[checks.one_of("rcnn_nms", rcnn_nms, _SUPPRESSIONS)]
        nms = Suppression.checked(
            method,
            checks.number("score_threshold", score_threshold, 0, 1),
            -1,
            checks.whole_number("keep_top_k", keep_top_k, -1),
            checks.number("nms_threshold", nms_threshold, 0, 1),
            checks.number("softnms_sigma", softnms_sigma, 1e-6) if method == "soft" else None,
        )
        if num_classes == 1:
            raise UsageError("An R-CNN's num_classes counts the background, so one class makes 2.")
        super().__init__(num_classes, backbone, nms, input_channel)
        self.with_fpn, self.with_dcn = bool(with_fpn), bool(with_dcn)
        if self.backbone.startswith(("HRNet", "DINOv2")) and not with_fpn:
            logging.warning(f"{self.backbone}'s maps need their pyramid, so with_fpn is on.")
            self.with_fpn = True
        if with_dcn:
            check_deformable(self.backbone, "with_dcn")
        self.strides = FIVE_STRIDES if self.with_fpn else (16,)
        self._shapes = self._anchor_shapes(anchor_sizes, aspect_ratios)
        self._width = checks.whole_number("fpn_num_channels", fpn_num_channels)
        self._box_width = checks.whole_number("box_head_channels", box_head_channels)
        self._anchors_learned = (
            checks.whole_number("rpn_batch_size_per_im", rpn_batch_size_per_im, 2),
            checks.number("rpn_fg_fraction", rpn_fg_fraction, 0, 1),
        )
        factor = 1 if self.with_fpn else _FLAT_FACTOR
        before = _PROPOSALS_PER_LEVEL * factor if test_pre_nms_top_n is None else test_pre_nms_top_n
        self._proposals = (
            checks.whole_number("test_pre_nms_top_n", before),
            checks.whole_number("test_post_nms_top_n", test_post_nms_top_n),
        )
        focal = (
            checks.number("rpn_focal_loss_alpha", rpn_focal_loss_alpha, 0, 1),
            checks.number("rpn_focal_loss_gamma", rpn_focal_loss_gamma),
        )
        objectness = checks.one_of(
            "rpn_cls_loss", rpn_cls_loss, ("SigmoidCrossEntropy", "SigmoidFocalLoss")
        )
        fit = checks.one_of("rcnn_bbox_loss", rcnn_bbox_loss, ("SmoothL1Loss", "CIoULoss"))
        sampler = checks.one_of(
            "bbox_assigner", bbox_assigner, ("BBoxAssigner", "LibraBBoxAssigner")
        )
        count = checks.whole_number("train_proposals", train_proposals)
        self._losses = RegionLosses(
            focal=focal if objectness == "SigmoidFocalLoss" else None,
            uses_ciou=fit == "CIoULoss",
            balanced=sampler == "LibraBBoxAssigner",
            regions_per_image=checks.whole_number("regions_per_image", regions_per_image, 4),
            proposals=(count * factor, count),
        )

    def _anchor_shapes(self, sizes: Sequence[float], ratios: Sequence[float]) -> list[np.ndarray]:
        sizes = _positive_numbers("anchor_sizes", sizes)
        ratios = _positive_numbers("aspect_ratios", ratios)
        if not self.with_fpn:
            return [anchor_shapes(sizes, ratios)]
        if len(sizes) != len(self.strides):
            sizes = [sizes[0] * 2**level for level in range(len(self.strides))]
            logging.warning(f"With FPN each of five levels has one anchor size. Using {sizes}.")
        return [anchor_shapes([size], ratios) for size in sorted(sizes)]

    # With a freeze_bn of None, BatchNorm is frozen unless the weights start random.
    train = training_method(
        f"{RCNN_ORDER} {PRUNING}",
        train_batch_size=2,
        learning_rate=0.0025,
        warmup_steps=500,
        warmup_start_lr=1.0 / 1200,
        lr_decay_epochs=[8, 11],
        freeze_bn=None,
    )

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        if not fitting.is_shape_free:
            return {}
        shapes = object_shapes(fitting.dataset, fitting.image_size)
        flat, tall = np.quantile(shapes[:, 1] / shapes[:, 0], [0.1, 0.9]).tolist()
        ratios = [0.5, 1.0, 2.0]
        if flat < 1 / _LONG_RATIO:
            ratios.insert(0, flat)
        if tall > _LONG_RATIO:
            ratios.append(tall)
        most = most_results(fitting.dataset)
        fitted: dict[str, object] = {
            "backbone": fitting.usual_backbone,
            "anchor_sizes": np.rint(five_sizes(shapes, 32)).astype(int).tolist(),
            "aspect_ratios": [float(f"{ratio:.2g}") for ratio in ratios],
            "keep_top_k": most,
        }
        if fitting.is_light:
            fitted.update(fpn_num_channels=64, box_head_channels=256, regions_per_image=128)
        before, after = (each * most for each in (ANCHORS_FOR_AN_OBJECT, PROPOSALS_FOR_AN_OBJECT))
        if fitting.is_light or before > _PROPOSALS_PER_LEVEL:
            after = after if fitting.is_light else max(after, _PROPOSALS_PER_LEVEL)
            fitted.update(test_pre_nms_top_n=before, test_post_nms_top_n=after)
        if fitting.is_light:
            fitted["train_proposals"] = before
        return fitted

    def build_net(self) -> nn.Layer:
        stages = ((1, 2, 3) if self.with_fpn else (1, 2)) if self.with_dcn else ()
        backbone = build_backbone(self.backbone, self.card.input_channel, stages)
        pyramid = HighResolutionPyramid if self.backbone.startswith("HRNet") else FivePyramid
        neck = pyramid(backbone.channels, self._width) if self.with_fpn else None
        heads = self._box_width, self._mask_shape, self.num_classes - 1
        return RegionNetwork(backbone, neck, self._width, self._shapes, *heads)

    def published_weights(self, name: object) -> Weights | None:
        if str(name).upper() != "COCO" or f"COCO for {self.backbone}" in self.stand_ins:
            return super().published_weights(name)
        dcn, fpn = " with DCN" if self.with_dcn else "", "" if self.with_fpn else " without FPN"
        return self.weights.get(f"COCO for {self.backbone}{dcn}{fpn}")

    def head_names(self) -> list[str]:
        layers = ["box_head.classes", "box_head.deltas"]
        if self.has_masks:
            layers.append("mask_head.logits")
        return [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]

    def head_rows(self, name: str, classes: int) -> list[int | None]:
        if name.startswith("box_head.deltas"):
            return [row // 4 for row in range(4 * classes)]
        return [*range(classes), None] if name.startswith("box_head") else [*range(classes)]

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        with_fpn, with_dcn = "without FPN" not in form, "with DCN" in form
        return {"backbone": form.split()[0], "with_fpn": with_fpn, "with_dcn": with_dcn}

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        self.check_samples(samples)
        images, rows = stack_images(samples), []
        grid = self.grid_of(images)
        for number, sample in enumerate(samples):
            picks = pick_anchors(
                sample.objects.boxes, grid, self._shapes, *self._anchors_learned, rng
            ).outside(sample.ignored)
            objects, others = sample.objects[picks.objects], len(picks.slots) - len(picks.objects)
            deltas = box_deltas(picks.boxes[: len(objects)], objects.boxes)
            rows.append(
                {
                    "slots": picks.slots + number * sum(grid.counts) * len(self._shapes[0]),
                    "is_object": np.arange(len(picks.slots)) < len(objects),
                    "weights": np.append(objects.shares, np.ones(others)),
                    "deltas": np.pad(deltas, ((0, others), (0, 0))),
                }
            )
        targets = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
        return Batch(images, samples, {**targets, "seed": rng.integers(2**63, size=1)})

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        return self._losses(self.net, FirstStage.of(outputs), batch)

    def _candidates(self, stage: FirstStage, most: int) -> list[paddle.Tensor]:
        """Return the best boxes with their scores and classes, best first, before NMS."""
        count = self.num_classes - 1
        proposals = self.net.proposals(stage, 0, *self._proposals)
        logits, deltas = self.net.classify(self.net.pooled(stage.levels, proposals))
        scores = paddle.split(functional.softmax(logits), [count, 1], axis=1)[0]
        region_numbers = paddle.cumsum(paddle.ones_like(scores), 0).flatten() - 1
        classes = paddle.cumsum(paddle.ones_like(scores), 1).flatten() - 1
        scores = scores.flatten()
        rows = regions.best(scores, most)
        is_likely = paddle.gather(scores, rows) > self.card.postprocess["score_threshold"]
        rows = paddle.gather(rows, regions.passing(is_likely, _LEAST_CANDIDATES))
        starts = paddle.gather(proposals, paddle.gather(region_numbers, rows).astype("int64"))
        boxes = regions.moved_boxes(
            starts, paddle.gather(deltas, rows) * regions.constant(DELTA_UNITS)
        )
        return [
            regions.clipped(boxes, stage.size),
            paddle.gather(scores, rows),
            paddle.gather(classes, rows),
        ]

    def _by_class(self, scores: paddle.Tensor, classes: paddle.Tensor) -> paddle.Tensor:
        """Spread scores to [1, candidates, classes], with 0 for all but a candidate's class."""
        distances = (classes.unsqueeze(1) - regions.constant(range(self.num_classes - 1))).abs()
        return ((distances < 0.5).astype("float32") * scores.unsqueeze(1)).unsqueeze(0)

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        boxes, scores, classes = self._candidates(FirstStage.of(outputs), MOST_CANDIDATES)
        return [boxes.unsqueeze(0), self._by_class(scores, classes)]
