"""PaddleX 2's classifiers."""

from collections.abc import Mapping
from typing import Any, ClassVar

from paddlekit.data.loading.dataset import Dataset
from paddlekit.paddlex.v2 import training
from paddlekit.paddlex.v2.compose import CLASSES, Transforms
from paddlekit.paddlex.v2.model import Images, StepDecayModel

_ARGUMENTS = training.arguments(
    64, 10, "IMAGENET", 0.025, **training.step_decay(30, 60, 90), label_smoothing=None
)


class BaseClassifier(StepDecayModel):
    task = CLASSES

    def __init__(self, num_classes: int = 1000, **params: Any) -> None:
        self._build(locals())

    train = training.training(_ARGUMENTS)
    quant_aware_train = training.quant_aware_training(_ARGUMENTS, 2.5e-5)

    def evaluate(
        self, eval_dataset: Dataset, batch_size: int = 1, return_details: bool = False
    ) -> Any:
        """Return the top-1 and top-k accuracy, and with `return_details` the details too."""
        dataset = self._for_scoring(eval_dataset)
        return self.native.evaluate(dataset, batch_size, return_details=return_details)

    def predict(self, img_file: Images, transforms: Transforms | None = None, topk: int = 1) -> Any:
        """List the `topk` best classes of a path or a BGR array, or of each in a list."""
        return self._predict(img_file, transforms, topk)


class _Scaled(BaseClassifier):
    def __init__(self, num_classes: int = 1000, scale: float = 1.0, **params: Any) -> None:
        self._build(locals())


class _Distilled(BaseClassifier):
    """PaddleX 2 trains the stages of these ResNets at 0.1 to 0.3 of the head's rate."""

    fixed_options: ClassVar[Mapping[str, object]] = {
        **BaseClassifier.fixed_options,
        "backbone_lr_factor": 0.2,
    }


class PPLCNet(_Scaled):
    fixed_options: ClassVar[Mapping[str, object]] = {
        **BaseClassifier.fixed_options,
        "lr_schedule": "cosine",
        "weight_decay": 3e-5,
    }
    train = training.training({**_ARGUMENTS, "learning_rate": 0.1})


class PPLCNet_ssld(PPLCNet):
    pass


class AlexNet(BaseClassifier):
    pass


class DarkNet53(BaseClassifier):
    pass


class DenseNet121(BaseClassifier):
    pass


class DenseNet161(BaseClassifier):
    pass


class DenseNet169(BaseClassifier):
    pass


class DenseNet201(BaseClassifier):
    pass


class DenseNet264(BaseClassifier):
    pass


class HRNet_W18_C(BaseClassifier):
    pass


class HRNet_W30_C(BaseClassifier):
    pass


class HRNet_W32_C(BaseClassifier):
    pass


class HRNet_W40_C(BaseClassifier):
    pass


class HRNet_W44_C(BaseClassifier):
    pass


class HRNet_W48_C(BaseClassifier):
    pass


class HRNet_W64_C(BaseClassifier):
    pass


class MobileNetV3_large_ssld(BaseClassifier):
    pass


class ResNet18(BaseClassifier):
    pass


class ResNet18_vd(BaseClassifier):
    pass


class ResNet34(BaseClassifier):
    pass


class ResNet34_vd(BaseClassifier):
    pass


class ResNet50(BaseClassifier):
    pass


class ResNet50_vd(BaseClassifier):
    pass


class ResNet101(BaseClassifier):
    pass


class ResNet101_vd(BaseClassifier):
    pass


class ResNet152(BaseClassifier):
    pass


class ResNet152_vd(BaseClassifier):
    pass


class ResNet200_vd(BaseClassifier):
    pass


class ShuffleNetV2_swish(BaseClassifier):
    pass


class Xception41(BaseClassifier):
    pass


class Xception65(BaseClassifier):
    pass


class Xception71(BaseClassifier):
    pass


class MobileNetV1(_Scaled):
    pass


class MobileNetV2(_Scaled):
    pass


class MobileNetV3_large(_Scaled):
    pass


class MobileNetV3_small(_Scaled):
    pass


class MobileNetV3_small_ssld(_Scaled):
    pass


class ShuffleNetV2(_Scaled):
    pass


class ResNet50_vd_ssld(_Distilled):
    pass


class ResNet101_vd_ssld(_Distilled):
    pass
