"""A linear head on DINOv2's class token and the mean of its patches."""

import paddle
from paddle import nn

from paddlekit.models.backbones import dinov2
from paddlekit.models.training_method import STEP_DECAY, USUAL_ENDING, training_method
from paddlekit.nn import feature_cache
from paddlekit.nn.layers import global_average
from paddlekit.tasks.cls.model import ZooClassifier
from paddlekit.weights.state import State


class _Classifier(nn.Layer):
    def __init__(self, name: str, input_channel: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = dinov2.Encoder(name, input_channel)
        self.as_map = dinov2.AsMap(self.backbone.width)
        self.head = nn.Linear(2 * self.backbone.width, num_classes, nn.initializer.Normal(std=1e-3))

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and self.backbone.keeps_results():
            return self.head(self.kept_embedding(image)[0])
        return self.head(self._embedding(image)[0])

    def kept_embedding(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        """The head's input, from the active feature cache if there is one."""
        return feature_cache.cached(self, self._embedding, image)

    def _embedding(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        tokens = self.backbone.norm(self.backbone.states(image)[-1])
        cells = self.as_map(tokens, image.shape[2] // dinov2.PATCH, image.shape[3] // dinov2.PATCH)
        return [paddle.concat([tokens[:, 0], global_average(cells).flatten(1)], axis=1)]


class _DINOv2(ZooClassifier):
    """DINOv2 takes images of any size, but ignores what lies past the last whole patch of 14."""

    train = training_method(
        f"{STEP_DECAY} {USUAL_ENDING}",
        train_batch_size=32,
        optimizer="adamw",
        learning_rate=1e-3,
        lr_schedule="cosine",
        weight_decay=0.01,
        label_smoothing=0.0,
        mixup_alpha=0.0,
        cutmix_alpha=0.0,
    )

    def build_net(self) -> nn.Layer:
        return _Classifier(self.backbone, self.card.input_channel, self.num_classes)

    def convert_state(self, state: State) -> State:
        return dinov2.from_transformers(state) if dinov2.is_from_transformers(state) else state


class DINOv2_small(_DINOv2, weights=dinov2.WEIGHTS):
    pass


class DINOv2_base(_DINOv2, weights=dinov2.WEIGHTS):
    pass
