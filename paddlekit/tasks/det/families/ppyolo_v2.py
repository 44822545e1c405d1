"""PP-YOLOv2 (Huang et al., 2021) and PP-YOLO Tiny, which are PP-YOLO with other necks."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from paddlekit.models.backbones import IMAGENET_WEIGHTS
from paddlekit.models.fitting import Fitting
from paddlekit.tasks.det.families.yolo import PPYOLO, Anchors, Masks, YOLOv3
from paddlekit.tasks.det.families.yolo_network import TinyNeck, TwoWayNeck
from paddlekit.tasks.det.transforms.batches import SHAPES
from paddlekit.weights.paddledet import coco_weights, squashed

_TINY_BACKBONE, _TINY_SHAPES = "MobileNetV3_large_x0.5", tuple(range(192, 513, 32))
_TINY_ANCHORS = [[10, 15], [24, 36], [72, 42], [35, 87], [102, 96], [60, 170]]
_TINY_ANCHORS += [[220, 125], [128, 222], [264, 266]]


class PPYOLOv2(PPYOLO):
    """PP-YOLO with a neck that goes down the levels and up again, and Mish as its activation."""

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **{
            f"COCO for ResNet{depth}_vd_ssld": coco_weights(
                f"ppyolov2_r{depth}vd_dcn_365e_coco", ap, squashed(640)
            )
            for depth, ap in ((50, 49.1), (101, 49.7))
        },
    }
    stand_ins: ClassVar = {}
    _neck_class = TwoWayNeck

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50_vd_ssld",
        *,
        with_dcn_v2: bool = True,
        anchors: Anchors | None = None,
        anchor_masks: Masks | None = None,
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
        neck_channels: int = 512,
        anchor_iou_threshold: float = 1.0,
    ) -> None:
        given = locals()
        own = {name: given[name] for name in PPYOLOv2.__signature__.parameters}
        super().__init__(**own, use_coord_conv=False)
        self._coding = dataclasses.replace(self._coding, iou_share=0.5)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return PPYOLO.fitted_arguments(fitting)


class PPYOLOTiny(PPYOLO):
    """PP-YOLO for phones: half a MobileNetV3, a neck of separable convolutions, and 320 pixels."""

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        f"COCO for {_TINY_BACKBONE}": coco_weights("ppyolo_tiny_650e_coco", None, squashed(320)),
    }
    stand_ins: ClassVar = {}
    _neck_class = TinyNeck

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = _TINY_BACKBONE,
        *,
        anchors: Anchors | None = None,
        anchor_masks: Masks | None = None,
        use_iou_aware: bool = False,
        use_spp: bool = True,
        use_drop_block: bool = True,
        scale_x_y: float = 1.05,
        ignore_threshold: float = 0.5,
        label_smooth: bool = False,
        use_iou_loss: bool = True,
        use_matrix_nms: bool = False,
        nms_score_threshold: float = 0.005,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.45,
        train_random_shapes: Sequence[int] | None = _TINY_SHAPES,
        input_channel: int = 3,
        neck_channels: int = 160,
        anchor_iou_threshold: float = 1.0,
    ) -> None:
        given = locals()
        own = {name: given[name] for name in PPYOLOTiny.__signature__.parameters}
        own["anchors"] = _TINY_ANCHORS if anchors is None else anchors
        super().__init__(**own, with_dcn_v2=False, use_coord_conv=False)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        """It is small on any device, so it keeps its backbone and its neck."""
        backbone = fitting.backbone or _TINY_BACKBONE
        return YOLOv3.fitted_arguments(
            dataclasses.replace(fitting, backbone=backbone, is_light=False)
        )
