"""A multi-label head that scores each place, and pools as Pinheiro and Collobert (2015) do."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.errors import DataError
from paddlekit.models.backbones import build_backbone, dinov2
from paddlekit.models.fitting import Fitting
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.models.training_method import training_method
from paddlekit.nn import losses, unannotated
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.layers import Conv2D
from paddlekit.options.settings import TrainSettings
from paddlekit.paddlex.dictionaries import Category
from paddlekit.paddlex.methods import ThresholdMethods
from paddlekit.structures.sample import Batch, Sample, stack_images
from paddlekit.tasks.multilabel.decoder import Tagging

_TEMPERATURE = 2


class ClassMapNetwork(nn.Layer):
    """A network that scores each class at each place, and pools the map by log-sum-exp.

    A mean would drown a small object, and a hard maximum would teach only one place an image.
    """

    def __init__(self, backbone: Backbone | dinov2.PatchMaps, num_classes: int) -> None:
        super().__init__()
        self.backbone, start = backbone, nn.initializer.Normal(std=0.01)
        self.classes = Conv2D(backbone.channels[-1], num_classes, 1, weight_attr=start)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        places = self.classes(self.backbone(image)[-1]).flatten(2)
        peak = places.max(axis=2, keepdim=True).detach()
        return paddle.log(paddle.exp(places - peak).mean(axis=2)) + peak.squeeze(2)


class MultiLabelClassifier(OnBackbone, ThresholdMethods[Category]):
    """An independent score from 0 to 1 for each class, on any backbone."""

    model_type = Tagging.model_type
    decoder_class = Tagging

    def __init__(
        self, num_classes: int = 80, backbone: str = "ResNet50", input_channel: int = 3
    ) -> None:
        super().__init__(num_classes, input_channel)
        self.choose_backbone(backbone)

    train = training_method(
        "",
        train_batch_size=32,
        optimizer="adamw",
        learning_rate=1e-3,
        lr_schedule="cosine",
        weight_decay=0.01,
    )

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"backbone": fitting.usual_backbone}

    def build_net(self) -> nn.Layer:
        # DINOv2's patches tell classes apart as they are, so it needs no pyramid.
        build = dinov2.PatchMaps if self.backbone in dinov2.WEIGHTS else build_backbone
        return ClassMapNetwork(build(self.backbone, self.card.input_channel), self.num_classes)

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        for sample in samples:
            if np.shape(sample.label) != (self.num_classes,):
                raise DataError(
                    f"{sample.name} has the label {sample.label!r} after the transforms, which is "
                    f"not 0 or 1 for each of {self.num_classes} classes."
                )
        marks = np.array([sample.label for sample in samples], np.float32)
        return Batch(stack_images(samples), samples, {"marks": marks})

    def loss(self, outputs: paddle.Tensor, batch: Batch) -> dict[str, paddle.Tensor]:
        marks = losses.tensor(batch.targets["marks"])
        each = losses.cross_entropy(outputs.astype("float32"), marks)
        if unannotated.has_gaps(batch.samples):
            each = each * losses.tensor(~unannotated.marks(batch.samples, self.num_classes))
        return {"loss": each.mean()}

    def distillation_loss(self, outputs: paddle.Tensor, teachers: paddle.Tensor) -> paddle.Tensor:
        """Return the divergence of each class's softened score from the teacher's."""
        own, theirs = (x.astype("float32") / _TEMPERATURE for x in (outputs, teachers))
        wanted = functional.sigmoid(theirs)
        gap = losses.cross_entropy(own, wanted) - losses.cross_entropy(theirs, wanted)
        return gap.mean() * _TEMPERATURE**2

    def decode(self, outputs: paddle.Tensor) -> list[paddle.Tensor]:
        return [functional.sigmoid(outputs)]
