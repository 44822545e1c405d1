"""YOLOv3 (Redmon and Farhadi, 2018) and PP-YOLO (Long et al., 2020), with PaddleX's arguments."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import paddle
from paddle import nn

from paddlekit.errors import UsageError
from paddlekit.models.backbones import IMAGENET_WEIGHTS, build_backbone, check_deformable
from paddlekit.models.fitting import Fitting
from paddlekit.models.training_method import training_method
from paddlekit.nn.detection import DetectorNetwork
from paddlekit.options.keywords import TrainOptions
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks
from paddlekit.structures.sample import Batch, Instances
from paddlekit.tasks.det.anchors import cluster_anchors
from paddlekit.tasks.det.assignment import Grid, match_anchors
from paddlekit.tasks.det.families.yolo_coding import STRIDES, YoloCoding
from paddlekit.tasks.det.families.yolo_network import (
    NeckOptions,
    TinyNeck,
    TwoWayNeck,
    YoloHead,
    YoloNeck,
)
from paddlekit.tasks.det.model import DETECTOR_ORDER, BaseDetector, Targets
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.det.transforms.batches import SHAPES, BatchRandomShape
from paddlekit.weights.paddledet import coco_weights, squashed, voc_weights

Anchors = Sequence[Sequence[float]]
Masks = Sequence[Sequence[int]]

_ANCHORS = [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119]]
_ANCHORS += [[116, 90], [156, 198], [373, 326]]
_MASKS = [[6, 7, 8], [3, 4, 5], [0, 1, 2]]
_TRAINING: TrainOptions = {
    "save_interval_epochs": 20,
    "learning_rate": 1.0 / 8000,
    "warmup_steps": 1000,
    "lr_decay_epochs": [213, 240],
    "weight_decay": 5e-4,
}


def _checked_anchors(anchors: Anchors | None, masks: Masks | None) -> tuple[list, list[list[int]]]:
    try:
        pairs = [
            [checks.number("An anchor's side", side, 0.1) for side in (width, height)]
            for width, height in (_ANCHORS if anchors is None else anchors)
        ]
        levels = [
            [checks.whole_number("An anchor's number", index, 0) for index in mask]
            for mask in (_MASKS if masks is None else masks)
        ]
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"anchors must be [width, height] pairs, and anchor_masks lists of numbers: {error}"
        ) from error
    used = {index for mask in levels for index in mask}
    if not 1 <= len(levels) <= 3 or not all(levels) or used != set(range(len(pairs))):
        raise UsageError(
            f"anchor_masks must share the {len(pairs)} anchors among one to three levels, coarsest "
            f"first, as {_MASKS} does for nine."
        )
    return pairs, levels


class YOLOv3(BaseDetector):
    """A prediction whose IoU with an object is over `ignore_threshold` is not taught as background.

    Each training batch is resized to a square from `train_random_shapes`, unless that is empty or
    the transforms have a BatchRandomShape. Each box trains its best anchor, and any whose shape
    fits it with an IoU over `anchor_iou_threshold`. Fewer `neck_channels` make it faster.
    `with_dcn_v2` gives a ResNet's last stage deformable convolutions.
    """

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        "COCO for DarkNet53": coco_weights("yolov3_darknet53_270e_coco", 39.0, squashed(608)),
        "COCO for ResNet34": coco_weights("yolov3_r34_270e_coco", 36.2, squashed(608)),
        "COCO for MobileNetV1": coco_weights("yolov3_mobilenet_v1_270e_coco", 29.4, squashed(608)),
        "COCO for MobileNetV3_large": coco_weights(
            "yolov3_mobilenet_v3_large_270e_coco", 31.4, squashed(608)
        ),
        "COCO for MobileNetV1_ssld": coco_weights(
            "yolov3_mobilenet_v1_ssld_270e_coco", None, squashed(608)
        ),
        "COCO for ResNet50_vd_ssld": coco_weights(
            "yolov3_r50vd_dcn_270e_coco", None, squashed(608)
        ),
        **{
            f"PASCALVOC for {backbone}": voc_weights(f"yolov3_mobilenet_{name}_270e_voc")
            for backbone, name in (
                ("MobileNetV1", "v1"),
                ("MobileNetV1_ssld", "v1_ssld"),
                ("MobileNetV3_large", "v3_large"),
                ("MobileNetV3_large_ssld", "v3_large_ssld"),
            )
        },
    }
    _neck_class: ClassVar[type[YoloNeck | TinyNeck | TwoWayNeck]] = YoloNeck

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "MobileNetV1",
        anchors: Anchors | None = None,
        anchor_masks: Masks | None = None,
        ignore_threshold: float = 0.7,
        nms_score_threshold: float = 0.01,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.45,
        label_smooth: bool = False,
        train_random_shapes: Sequence[int] | None = SHAPES,
        input_channel: int = 3,
        *,
        neck_channels: int = 512,
        anchor_iou_threshold: float = 1.0,
        with_dcn_v2: bool = False,
    ) -> None:
        nms = Suppression.checked(
            "greedy", nms_score_threshold, nms_topk, nms_keep_topk, nms_iou_threshold
        )
        super().__init__(num_classes, backbone, nms, input_channel)
        self.anchors, self.anchor_masks = _checked_anchors(anchors, anchor_masks)
        self.strides = STRIDES[: len(self.anchor_masks)]
        self.outputs_per_cell = [len(mask) for mask in self.anchor_masks]
        self._anchor_iou = checks.number("anchor_iou_threshold", anchor_iou_threshold, 0, 1)
        self._shapes = BatchRandomShape(train_random_shapes) if train_random_shapes else None
        self._neck = NeckOptions(checks.whole_number("neck_channels", neck_channels, 4))
        if neck_channels % 4:
            raise UsageError(f"neck_channels must be a multiple of 4, not {neck_channels}.")
        if with_dcn_v2:
            check_deformable(self.backbone)
        self._deformable = [3] if with_dcn_v2 else []  # the backbone's stages
        self._coding = YoloCoding(
            [[self.anchors[index] for index in mask] for mask in self.anchor_masks],
            self.num_classes,
            checks.number("ignore_threshold", ignore_threshold, 0, 1),
            bool(label_smooth),
        )

    train = training_method(DETECTOR_ORDER, train_batch_size=8, **_TRAINING)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        fitted: dict[str, object] = {"train_random_shapes": None}  # the recipe varies the scale
        if fitting.is_shape_free:
            anchors = cluster_anchors(fitting.dataset, len(_ANCHORS), fitting.image_size)
            fitted.update(
                backbone=fitting.usual_backbone, anchors=anchors, anchor_iou_threshold=0.6
            )
            if fitting.is_light:
                fitted["neck_channels"] = 128
        return fitted

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"backbone": form, **({"with_dcn_v2": True} if "_vd" in form else {})}

    def build_net(self) -> nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel, self._deformable)
        neck = self._neck_class(backbone.channels[-len(self.strides) :], self._neck)
        counts = [len(mask) for mask in self.anchor_masks]
        head = YoloHead(neck.channels, counts, self.num_classes, self._coding.iou_aware)
        return DetectorNetwork(backbone, neck, head)

    def head_names(self) -> list[str]:
        return [name for name in self.net.state_dict() if name.startswith("head.")]

    def head_rows(self, name: str, classes: int) -> list[int | None]:
        anchors = len(self._coding.level_anchors[int(name.split(".")[2])])
        each: list[int | None] = [*[None] * 5, *range(classes)]
        return [*[None] * (anchors if self._coding.iou_aware else 0), *each * anchors]

    def arrange_transforms(self, transforms: Chain, mode: str = "train") -> Chain:
        chain = super().arrange_transforms(transforms, mode)
        has_shapes = any(isinstance(step, BatchRandomShape) for step in chain.transforms)
        if mode == "train" and self._shapes and not has_shapes:
            chain.transforms.insert(-1, self._shapes)
        return chain

    def assign(self, objects: Instances, grid: Grid) -> Targets:
        anchors, masks = self.anchors, self.anchor_masks
        return match_anchors(objects.boxes, grid, anchors, masks, self._anchor_iou)._asdict()

    def loss(self, outputs: list[paddle.Tensor], batch: Batch) -> dict[str, paddle.Tensor]:
        return self._coding.loss(outputs, batch)

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return self._coding.decode(outputs)


class PPYOLO(YOLOv3):
    """YOLOv3 with the additions of the PP-YOLO paper, each of which can be turned off.

    Matrix NMS lowers scores instead of dropping boxes, so it has no use for `nms_iou_threshold`.
    A `light_neck` has two convolutions on each level in place of six, as suits a small backbone.
    """

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        "COCO for ResNet50_vd_ssld": coco_weights("ppyolo_r50vd_dcn_2x_coco", 45.3, squashed(608)),
    }
    # Their published necks lack parts that PaddleX 2's have.
    stand_ins: ClassVar = {
        f"COCO for {backbone}": "IMAGENET"
        for backbone in ("ResNet18_vd", "MobileNetV3_small_ssld", "MobileNetV3_large_ssld")
    }

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50_vd_ssld",
        with_dcn_v2: bool = True,
        anchors: Anchors | None = None,
        anchor_masks: Masks | None = None,
        use_coord_conv: bool = True,
        use_iou_aware: bool = True,
        use_spp: bool = True,
        use_drop_block: bool = True,
        scale_x_y: float = 1.05,
        ignore_threshold: float = 0.7,
        label_smooth: bool = False,
        use_iou_loss: bool = True,
        use_matrix_nms: bool = True,
        nms_score_threshold: float = 0.01,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.45,
        train_random_shapes: Sequence[int] | None = SHAPES,
        input_channel: int = 3,
        *,
        neck_channels: int = 512,
        anchor_iou_threshold: float = 1.0,
        light_neck: bool = False,
    ) -> None:
        super().__init__(
            num_classes,
            backbone,
            anchors,
            anchor_masks,
            ignore_threshold,
            nms_score_threshold,
            nms_topk,
            nms_keep_topk,
            nms_iou_threshold,
            label_smooth,
            train_random_shapes,
            input_channel,
            neck_channels=neck_channels,
            anchor_iou_threshold=anchor_iou_threshold,
            with_dcn_v2=with_dcn_v2,
        )
        self._neck = NeckOptions(neck_channels, use_coord_conv, use_spp, use_drop_block, light_neck)
        self._coding = dataclasses.replace(
            self._coding,
            scale_x_y=checks.number("scale_x_y", scale_x_y, 1, 2),
            iou_aware=bool(use_iou_aware),
            iou_loss=bool(use_iou_loss),
        )
        self.card.postprocess["method"] = "matrix" if use_matrix_nms else "greedy"

    train = training_method(
        f"{DETECTOR_ORDER} use_ema ema_decay", train_batch_size=8, **_TRAINING | {"use_ema": True}
    )

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        fitted = YOLOv3.fitted_arguments(fitting)
        if fitting.is_shape_free:
            fitted["with_dcn_v2"] = not fitting.is_light and fitting.usual_backbone.startswith(
                "ResNet"
            )
        return fitted
