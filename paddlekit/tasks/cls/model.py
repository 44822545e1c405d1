"""What all classifiers share."""

from collections.abc import Mapping

from paddlekit import models  # noqa: F401 - it imports Paddle with our settings, so it comes first

# isort: split
import numpy as np
import paddle
from paddle.nn import functional

from paddlekit.errors import DataError, UsageError
from paddlekit.inference.protocols import TrainMethod
from paddlekit.models.backbones import build_backbone
from paddlekit.models.base import BaseAPI
from paddlekit.models.training_method import STEP_DECAY, USUAL_ENDING, training_method
from paddlekit.nn.backbone import ClassifierNetwork
from paddlekit.nn.losses import divergence
from paddlekit.options.settings import TrainSettings
from paddlekit.paddlex.methods import ClassifierMethods
from paddlekit.structures.sample import Batch, Sample, stack_images
from paddlekit.tasks.cls.decoder import Classification
from paddlekit.tasks.cls.metrics import TOP_K, ranked_classes
from paddlekit.tasks.cls.mixing import mix_batch
from paddlekit.weights import paddleclas
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.state import State

_TEMPERATURE = 4


def classifier_training(weights: str) -> TrainMethod:
    """Declare PaddleX's `train` for a classifier, with that model's default weights."""
    return training_method(
        f"{STEP_DECAY} {USUAL_ENDING}",
        train_batch_size=64,
        pretrain_weights=weights,
        learning_rate=0.025,
        lr_decay_epochs=[30, 60, 90],
        label_smoothing=0.0,
        mixup_alpha=0.0,
        cutmix_alpha=0.0,
    )


class BaseClassifier(BaseAPI, ClassifierMethods):
    """Subclass it with a `build_net` whose network gives [N, num_classes] logits."""

    model_type = Classification.model_type
    decoder_class = Classification

    def __init__(self, num_classes: int = 1000, input_channel: int = 3) -> None:
        super().__init__(num_classes, input_channel)

    train = classifier_training("IMAGENET")

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        """The targets are `label`, the class ids, and `distribution`, what the loss aims at."""
        for sample in samples:
            if sample.label not in range(self.num_classes):
                raise DataError(
                    f"{sample.name} has the label {sample.label!r} after the transforms, which is "
                    f"not a class id below {self.num_classes}."
                )
        images, labels = stack_images(samples), np.array([s.label for s in samples], np.int64)
        smoothing = settings.label_smoothing if settings else 0.0
        distribution = np.full((len(samples), self.num_classes), smoothing / self.num_classes)
        distribution[np.arange(len(samples)), labels] += 1 - smoothing
        if settings and (settings.mixup_alpha or settings.cutmix_alpha):
            images, distribution = mix_batch(
                images, distribution, settings.mixup_alpha, settings.cutmix_alpha, rng
            )
        distribution = distribution.astype(np.float32)
        return Batch(images, samples, {"label": labels, "distribution": distribution})

    def loss(self, outputs: paddle.Tensor, batch: Batch) -> dict[str, paddle.Tensor]:
        distribution = batch.targets["distribution"]
        if not paddle.is_tensor(outputs) or outputs.shape != list(distribution.shape):
            raise UsageError(
                f"The network must give logits of shape {list(distribution.shape)} for this "
                f"batch, not {getattr(outputs, 'shape', type(outputs).__name__)}."
            )
        logits = outputs.astype("float32")
        cross_entropy = -functional.log_softmax(logits) * paddle.to_tensor(distribution)
        k = min(TOP_K, self.num_classes)
        hits = ranked_classes(logits.numpy())[:, :k] == distribution.argmax(axis=1)[:, None]
        return {
            "loss": cross_entropy.sum() / len(distribution),
            "acc1": hits[:, 0].mean(),
            f"acc{k}": hits.any(axis=1).mean(),
        }

    def distillation_loss(self, outputs: paddle.Tensor, teachers: paddle.Tensor) -> paddle.Tensor:
        return divergence(outputs, teachers, _TEMPERATURE)

    def decode(self, outputs: paddle.Tensor) -> list[paddle.Tensor]:
        return [functional.softmax(outputs)]


class ZooClassifier(BaseClassifier):
    """A built-in classifier, with a `backbone` that other tasks share and PaddleClas's weights."""

    def __init_subclass__(cls, weights: Mapping[str, Weights] = {}) -> None:
        """Take the entry of `weights`, the family's table, that has the subclass's name."""
        super().__init_subclass__()
        if weights:
            cls.backbone = cls.__name__
            cls.weights = {"IMAGENET": weights[cls.backbone], **vars(cls).get("weights", {})}

    def build_net(self) -> paddle.nn.Layer:
        backbone = build_backbone(self.backbone, self.card.input_channel)
        return ClassifierNetwork(backbone, backbone.channels[-1], self.num_classes)

    def convert_state(self, state: State) -> State:
        if paddleclas.is_official(state):
            return paddleclas.from_official(state, self.backbone, self.net.backbone)
        return state
