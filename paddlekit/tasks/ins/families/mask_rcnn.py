"""Mask R-CNN (He et al., 2017), with PaddleX's options and PaddleDetection's layers."""

from collections.abc import Sequence
from typing import ClassVar

import paddle
from paddle.nn import functional

from paddlekit.models.backbones import IMAGENET_WEIGHTS
from paddlekit.models.fitting import Fitting
from paddlekit.models.training_method import training_method
from paddlekit.nn import regions
from paddlekit.runtime import checks
from paddlekit.tasks.det.families.rcnn import (
    MOST_CANDIDATES,
    RCNN_ORDER,
    FasterRCNN,
    coco_checkpoints,
)
from paddlekit.tasks.det.families.rcnn_network import FirstStage
from paddlekit.tasks.ins.decoder import MaskedRegions

_MOST_MASKS = 1000
_LEAST_MASKS = 12  # whatever their scores, so that an export's check has rows to compare
_ALWAYS_MASKED = 0.5  # a score, which holds whatever thresholds an evaluation goes on to choose
_SPARE_MASKS = 20  # for boxes that prove to lie in the padding


class MaskRCNN(FasterRCNN):
    """Faster R-CNN with a mask for each box. It needs a COCO dataset with masks.

    `mask_head_convs` is by default 4 with FPN and 0 without. The best model is that with the
    best score for boxes.
    """

    weights: ClassVar = {
        **IMAGENET_WEIGHTS,
        **coco_checkpoints(
            {
                "ResNet50": ("mask_rcnn_r50_fpn_2x", 36.7),
                "ResNet50_vd": ("mask_rcnn_r50_vd_fpn_2x", 37.5),
                "ResNet50_vd_ssld": ("mask_rcnn_r50_vd_fpn_ssld_2x", 38.9),
                "ResNet101": ("mask_rcnn_r101_fpn_1x", 36.6),
                "ResNet101_vd": ("mask_rcnn_r101_vd_fpn_1x", 38.1),
                "ResNet50 without FPN": ("mask_rcnn_r50_2x", 34.5),
                "ResNet50 with DCN": ("mask_rcnn_dcn_r50_fpn_1x", 38.4),
                "ResNet50_vd with DCN": ("mask_rcnn_dcn_r50_vd_fpn_2x", 39.8),
                "ResNet101_vd with DCN": ("mask_rcnn_dcn_r101_vd_fpn_1x", 40.6),
            }
        ),
    }
    stand_ins: ClassVar = {"COCO for ResNet18": "IMAGENET", "COCO for HRNet_W18": "IMAGENET"}
    has_masks = True
    decoder_class = MaskedRegions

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
        mask_head_channels: int = 256,
        mask_head_convs: int | None = None,
    ) -> None:
        given = locals()
        super().__init__(**{name: given[name] for name in FasterRCNN.__signature__.parameters})
        usual = 4 if self.with_fpn else 0
        depth = usual if mask_head_convs is None else mask_head_convs
        self._mask_shape = (
            checks.whole_number("mask_head_channels", mask_head_channels),
            checks.whole_number("mask_head_convs", depth, 0),
        )

    train = training_method(
        RCNN_ORDER,
        train_batch_size=1,
        learning_rate=1.0 / 800,
        warmup_steps=500,
        warmup_start_lr=1.0 / 2400,
        lr_decay_epochs=[8, 11],
        freeze_bn=None,
    )

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        fitted = FasterRCNN.fitted_arguments(fitting)
        if fitting.is_shape_free and fitting.is_light:
            fitted.update(mask_head_channels=64, mask_head_convs=2)
        return fitted

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        stage, settings = FirstStage.of(outputs), self.card.postprocess
        is_greedy = settings["method"] == "greedy"
        boxes, scores, classes = self._candidates(
            stage, MOST_CANDIDATES if is_greedy else _MOST_MASKS
        )
        rows = regions.passing(scores > settings["score_threshold"], _LEAST_MASKS)
        if is_greedy:  # spares the masks of boxes that the final suppression would drop
            apart = boxes + classes.unsqueeze(1) * (stage.size.max() + 1)
            rows = regions.survivors(apart, settings["iou_threshold"], MOST_CANDIDATES)
            most = (
                _MOST_MASKS if settings["keep_topk"] < 0 else settings["keep_topk"] + _SPARE_MASKS
            )
            is_likely = paddle.gather(scores, rows) > settings["score_threshold"]
            rows = paddle.gather(rows, regions.passing(is_likely, _LEAST_MASKS))
            # The limit is for faint boxes. Every box that can pass a threshold gets its mask.
            spared = self.decoder_class(self.card).own_thresholds().min()
            spared = max(min(float(spared), _ALWAYS_MASKED), settings["score_threshold"])
            rows = paddle.gather(rows, regions.passing(paddle.gather(scores, rows) >= spared, most))
        boxes = paddle.gather(boxes, rows)
        scores = paddle.gather(scores, rows)
        classes = paddle.gather(classes, rows)
        logits = self.net.masks(self.net.pooled(stage.levels, boxes, True), classes.astype("int64"))
        masks = functional.sigmoid(logits).unsqueeze(0)
        return [boxes.unsqueeze(0), self._by_class(scores, classes), masks]
