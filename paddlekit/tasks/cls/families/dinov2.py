"""A linear head on DINOv2's pooled tokens, alone or blended with another on a second DINOv2."""

import paddle
from paddle import nn

from paddlekit.errors import UsageError
from paddlekit.models.backbones import dinov2
from paddlekit.models.training_method import STEP_DECAY, USUAL_ENDING, training_method
from paddlekit.nn import feature_cache
from paddlekit.nn.layers import global_average
from paddlekit.runtime import checks
from paddlekit.tasks.cls.model import ZooClassifier
from paddlekit.weights.state import State

STAGES, POOLINGS = 4, 5
_LEAST_VARIANCE = 1e-6  # The square root has no gradient at 0, which a blank image would give.


class _Classifier(nn.Layer):
    """Its head reads the class token and the patches' mean."""

    def __init__(self, name: str, input_channel: int, num_classes: int, vectors: int = 2) -> None:
        super().__init__()
        self.backbone = dinov2.Encoder(name, input_channel)
        self.as_map = dinov2.AsMap(self.backbone.width)
        width = vectors * self.backbone.width
        self.head = nn.Linear(width, num_classes, nn.initializer.Normal(std=1e-3))
        self.probe: _Classifier | None = None
        self.probe_share = 0.0

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        # Beside a frozen probe it learns alone. Two models that err apart make the better blend.
        if self.probe is None or (self.training and self.probe.head.weight.stop_gradient):
            return self._logits(image)
        # The probe goes first, since Grad-CAM takes the last map.
        return self.probe(image) * self.probe_share + self._logits(image) * (1 - self.probe_share)

    def _logits(self, image: paddle.Tensor) -> paddle.Tensor:
        is_kept = paddle.in_dynamic_mode() and self.backbone.keeps_results()
        embedding = self.kept_embedding(image) if is_kept else self._embedding(image)
        return self.head(self._for_head(embedding[0]))

    def kept_embedding(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        """The pooled tokens, from the active feature cache if there is one."""
        return feature_cache.cached(self.as_map, self._embedding, image)

    def _cells(self, tokens: paddle.Tensor, image: paddle.Tensor) -> paddle.Tensor:
        return self.as_map(tokens, image.shape[2] // dinov2.PATCH, image.shape[3] // dinov2.PATCH)

    def _embedding(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        tokens = self.backbone.norm(self.backbone.states(image)[-1])
        mean = global_average(self._cells(tokens, image)).flatten(1)
        return [paddle.concat([tokens[:, 0], mean], axis=1)]

    def _for_head(self, embedding: paddle.Tensor) -> paddle.Tensor:
        return embedding


class _WideClassifier(_Classifier):
    """Its head also reads the patches' extremes and deviation, in which a small mark shows.

    The embedding has all four stages, so that kept features serve a head on any number of them.
    """

    def __init__(self, name: str, input_channel: int, num_classes: int, stages: int) -> None:
        super().__init__(name, input_channel, num_classes, stages * POOLINGS)
        self._width = width = self.head.weight.shape[0]
        self.register_buffer("centre", paddle.zeros([width]))
        self.register_buffer("scale", paddle.full([width], width**-0.5))

    def _embedding(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        pooled = []
        for tokens in self.backbone(image):
            patches = self._cells(tokens, image).flatten(2)
            mean = patches.mean(axis=2)
            gaps = patches - mean.unsqueeze(2)
            deviation = ((gaps * gaps).mean(axis=2) + _LEAST_VARIANCE).sqrt()
            pooled += [tokens[:, 0], mean, patches.max(axis=2), patches.min(axis=2), deviation]
        return [paddle.concat(pooled, axis=1)]

    def _for_head(self, embedding: paddle.Tensor) -> paddle.Tensor:
        return (embedding[:, -self._width :] - self.centre) * self.scale


class _DINOv2(ZooClassifier):
    """DINOv2 takes images of any size, but ignores what lies past the last whole patch of 14.

    With `pooled_stages`, the head reads five poolings of each of so many last stages. `probe` names
    a second DINOv2, whose head reads `probe_stages` so, and gives `probe_share` of the logits.
    """

    def __init__(
        self,
        num_classes: int = 1000,
        input_channel: int = 3,
        *,
        pooled_stages: int = 0,
        probe: str | None = None,
        probe_stages: int = STAGES,
        probe_share: float = 0.5,
    ) -> None:
        super().__init__(num_classes, input_channel)
        self._stages = checks.whole_number("pooled_stages", pooled_stages, 0)
        self._probe = None if probe is None else checks.one_of("probe", probe, dinov2.WEIGHTS)
        self._probe_stages = checks.whole_number("probe_stages", probe_stages, 0)
        self._probe_share = checks.number("probe_share", probe_share, 0, 1)
        if max(self._stages, self._probe_stages) > STAGES:
            raise UsageError(f"pooled_stages and probe_stages can't be over DINOv2's {STAGES}.")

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
        def classifier(name: str, stages: int) -> _Classifier:
            sizes = name, self.card.input_channel, self.num_classes
            return _WideClassifier(*sizes, stages) if stages else _Classifier(*sizes)

        network = classifier(self.backbone, self._stages)
        if self._probe:
            network.probe = classifier(self._probe, self._probe_stages)
            network.probe_share = self._probe_share
        return network

    def head_names(self) -> list[str]:
        return [name for name in self.net.state_dict() if name.startswith(("head.", "probe.head."))]

    def load_pretrained(self, state: State, source: str) -> None:
        """Weights that lack the probe leave it DINOv2's published ones."""
        missing = {name: tensor.numpy() for name, tensor in self.net.named_buffers()}
        if self._probe and not any(name.startswith("probe.") for name in state):
            missing |= {f"probe.{n}": a for n, a in dinov2.WEIGHTS[self._probe].load().items()}
        super().load_pretrained(missing | state, source)

    def convert_state(self, state: State) -> State:
        return dinov2.from_transformers(state) if dinov2.is_from_transformers(state) else state


class DINOv2_small(_DINOv2, weights=dinov2.WEIGHTS):
    pass


class DINOv2_base(_DINOv2, weights=dinov2.WEIGHTS):
    pass
