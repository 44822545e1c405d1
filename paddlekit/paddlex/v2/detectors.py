"""PaddleX 2's detectors. None of them counts a background among its classes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from paddlekit.data.loading.dataset import Dataset
from paddlekit.paddlex.v2 import training
from paddlekit.paddlex.v2.compose import BOXES, Transforms
from paddlekit.paddlex.v2.model import Images, StepDecayModel

Rows = Sequence[Sequence[int]]

_ARGUMENTS = training.arguments(
    64, 10, "IMAGENET", 0.001, **training.step_decay(216, 243), metric=None, use_ema=False
)
_ANCHORS = [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119]]
_ANCHORS += [[116, 90], [156, 198], [373, 326]]
_TINY_ANCHORS = [[10, 15], [24, 36], [72, 42], [35, 87], [102, 96], [60, 170]]
_TINY_ANCHORS += [[220, 125], [128, 222], [264, 266]]
_MASKS = [[6, 7, 8], [3, 4, 5], [0, 1, 2]]
_SIZES = [[32], [64], [128], [256], [512]]


class BaseDetector(StepDecayModel):
    task = BOXES

    train = training.training(_ARGUMENTS)
    quant_aware_train = training.quant_aware_training(_ARGUMENTS, 1e-5)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        metric: str | None = None,
        return_details: bool = False,
    ) -> Any:
        """Return the mAP by the `metric` 'VOC' or 'COCO', and perhaps the details too."""
        dataset = self._for_scoring(eval_dataset)
        return self.native.evaluate(
            dataset, batch_size, metric=metric, return_details=return_details
        )

    def predict(self, img_file: Images, transforms: Transforms | None = None) -> Any:
        """List the objects in a path or a BGR array, or in each of a list. Unlikely ones stay."""
        return self._predict(img_file, transforms)


class PicoDet(BaseDetector):
    """The first design of PicoDet, which is `paddlekit.det.PicoDetV1`."""

    fixed_options: ClassVar[Mapping[str, object]] = {
        **BaseDetector.fixed_options,
        "lr_schedule": "cosine",
        "weight_decay": 4e-5,
    }

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ESNet_m",
        nms_score_threshold: float = 0.025,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.6,
        **params: Any,
    ) -> None:
        self._build(locals())


class YOLOv3(BaseDetector):
    """Its batches vary in size only if the transforms have a `BatchRandomResize`."""

    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "MobileNetV1",
        anchors: Rows = _ANCHORS,
        anchor_masks: Rows = _MASKS,
        ignore_threshold: float = 0.7,
        nms_score_threshold: float = 0.01,
        nms_topk: int = 1000,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.45,
        label_smooth: bool = False,
        **params: Any,
    ) -> None:
        self._build(locals())

    @property
    def anchors(self) -> Rows:
        return self.native.anchors

    @property
    def anchor_masks(self) -> Rows:
        return self.native.anchor_masks


class PPYOLO(YOLOv3):
    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50_vd_dcn",
        anchors: Rows | None = None,
        anchor_masks: Rows | None = None,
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
        nms_topk: int = -1,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.45,
        **params: Any,
    ) -> None:
        self._build(locals())


class PPYOLOTiny(YOLOv3):
    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "MobileNetV3",
        anchors: Rows = _TINY_ANCHORS,
        anchor_masks: Rows = _MASKS,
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
        **params: Any,
    ) -> None:
        self._build(locals())


class PPYOLOv2(YOLOv3):
    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50_vd_dcn",
        anchors: Rows = _ANCHORS,
        anchor_masks: Rows = _MASKS,
        use_iou_aware: bool = True,
        use_spp: bool = True,
        use_drop_block: bool = True,
        scale_x_y: float = 1.05,
        ignore_threshold: float = 0.7,
        label_smooth: bool = False,
        use_iou_loss: bool = True,
        use_matrix_nms: bool = True,
        nms_score_threshold: float = 0.01,
        nms_topk: int = -1,
        nms_keep_topk: int = 100,
        nms_iou_threshold: float = 0.45,
        **params: Any,
    ) -> None:
        self._build(locals())


class _RegionDetector(BaseDetector):
    def _fixed_options(self) -> Mapping[str, object]:
        """PaddleX 2 trains a distilled ResNet's stages at 0.05 to 0.15 of the heads' rate."""
        is_distilled = self.native.backbone.endswith("_ssld")
        return {**self.fixed_options, "backbone_lr_factor": 0.1 if is_distilled else 1.0}


class FasterRCNN(_RegionDetector):
    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50",
        with_fpn: bool = True,
        with_dcn: bool = False,
        aspect_ratios: Sequence[float] = [0.5, 1.0, 2.0],
        anchor_sizes: Rows = _SIZES,
        keep_top_k: int = 100,
        nms_threshold: float = 0.5,
        score_threshold: float = 0.05,
        fpn_num_channels: int = 256,
        rpn_batch_size_per_im: int = 256,
        rpn_fg_fraction: float = 0.5,
        test_pre_nms_top_n: int | None = None,
        test_post_nms_top_n: int = 1000,
        **params: Any,
    ) -> None:
        self._build(locals())


class MaskRCNN(_RegionDetector):
    def __init__(
        self,
        num_classes: int = 80,
        backbone: str = "ResNet50_vd",
        with_fpn: bool = True,
        with_dcn: bool = False,
        aspect_ratios: Sequence[float] = [0.5, 1.0, 2.0],
        anchor_sizes: Rows = _SIZES,
        keep_top_k: int = 100,
        nms_threshold: float = 0.5,
        score_threshold: float = 0.05,
        fpn_num_channels: int = 256,
        rpn_batch_size_per_im: int = 256,
        rpn_fg_fraction: float = 0.5,
        test_pre_nms_top_n: int | None = None,
        test_post_nms_top_n: int = 1000,
        **params: Any,
    ) -> None:
        self._build(locals())
