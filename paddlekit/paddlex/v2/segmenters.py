"""PaddleX 2's segmenters."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.paddlex.v2 import training
from paddlekit.paddlex.v2.compose import LABEL_MAPS, Transforms
from paddlekit.paddlex.v2.model import BaseModel, Images
from paddlekit.runtime import checks

MixedLoss = bool | Sequence[tuple[str, float]]

_ARGUMENTS = training.arguments(2, 2, "CITYSCAPES", 0.01, lr_decay_power=0.9)
_LOSSES = {"CrossEntropyLoss": "cross_entropy", "DiceLoss": "dice", "LovaszSoftmaxLoss": "lovasz"}
_USUAL_MIX = (("CrossEntropyLoss", 0.8), ("LovaszSoftmaxLoss", 0.2))


def _loss_weights(wanted: MixedLoss) -> dict[str, float]:
    pairs: Any = _USUAL_MIX if wanted is True else wanted or ()
    try:
        weights = dict(pairs)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"use_mixed_loss must be True, False or (name, weight) pairs, not {wanted!r}."
        ) from error
    return {_LOSSES[checks.one_of("A loss", name, _LOSSES)]: own for name, own in weights.items()}


class BaseSegmenter(BaseModel):
    """`use_mixed_loss=True` takes 0.8 of cross-entropy and 0.2 of the Lovasz-Softmax loss.

    It may also be a list of (name, weight), with the names 'CrossEntropyLoss', 'DiceLoss' and
    'LovaszSoftmaxLoss'.
    """

    task = LABEL_MAPS
    fixed_options: ClassVar[Mapping[str, object]] = {
        "lr_schedule": "polynomial",
        "weight_decay": 4e-5,
    }

    def _build(self, arguments: dict[str, Any]) -> None:
        super()._build(arguments)
        self.native.mix_losses(_loss_weights(arguments["use_mixed_loss"]))

    train = training.training(_ARGUMENTS)
    quant_aware_train = training.quant_aware_training(_ARGUMENTS, 1e-4)

    def default_optimizer(
        self,
        parameters: object,
        learning_rate: float,
        num_epochs: int,
        num_steps_each_epoch: int,
        lr_decay_power: float = 0.9,
    ) -> Any:
        """Momentum with a polynomial schedule, to pass to `train`."""
        return self._momentum(
            parameters,
            num_steps_each_epoch,
            learning_rate=learning_rate,
            num_epochs=num_epochs,
            lr_decay_power=lr_decay_power,
            **self.fixed_options,
        )

    def evaluate(
        self, eval_dataset: Dataset, batch_size: int = 1, return_details: bool = False
    ) -> Any:
        """Return `miou` and the other scores, and with `return_details` the details too."""
        dataset = self._for_scoring(eval_dataset)
        return self.native.evaluate(dataset, batch_size, return_details=return_details)

    def predict(self, img_file: Images, transforms: Transforms | None = None) -> Any:
        """Give the `label_map` and `score_map` of a path or a BGR array, or of each in a list."""
        return self._predict(img_file, transforms)


class UNet(BaseSegmenter):
    def __init__(
        self,
        num_classes: int = 2,
        use_mixed_loss: MixedLoss = False,
        use_deconv: bool = False,
        align_corners: bool = False,
        **params: Any,
    ) -> None:
        self._build(locals())


class DeepLabV3P(BaseSegmenter):
    def __init__(
        self,
        num_classes: int = 2,
        backbone: str = "ResNet50_vd",
        use_mixed_loss: MixedLoss = False,
        output_stride: int = 8,
        backbone_indices: Sequence[int] = (0, 3),
        aspp_ratios: Sequence[int] = (1, 12, 24, 36),
        aspp_out_channels: int = 256,
        align_corners: bool = False,
        **params: Any,
    ) -> None:
        self._build(locals())


class FastSCNN(BaseSegmenter):
    def __init__(
        self,
        num_classes: int = 2,
        use_mixed_loss: MixedLoss = False,
        align_corners: bool = False,
        **params: Any,
    ) -> None:
        self._build(locals())


class HRNet(BaseSegmenter):
    def __init__(
        self,
        num_classes: int = 2,
        width: int = 48,
        use_mixed_loss: MixedLoss = False,
        align_corners: bool = False,
        **params: Any,
    ) -> None:
        self._build(locals())


class BiSeNetV2(BaseSegmenter):
    def __init__(
        self,
        num_classes: int = 2,
        use_mixed_loss: MixedLoss = False,
        align_corners: bool = False,
        **params: Any,
    ) -> None:
        self._build(locals())
