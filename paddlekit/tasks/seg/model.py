"""What all semantic segmenters share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from paddlekit import models  # noqa: F401 - it imports Paddle with our settings, so it comes first

# isort: split
import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.errors import DataError, UsageError
from paddlekit.inference.protocols import TrainMethod
from paddlekit.models.on_backbone import OnBackbone, backbone_part
from paddlekit.models.training_method import USUAL_ENDING, training_method
from paddlekit.nn import unannotated
from paddlekit.nn.cpu import softmax
from paddlekit.nn.layers import Conv2D, ConvNorm, resized_to
from paddlekit.nn.losses import divergence, muted, tensor
from paddlekit.nn.pixel_losses import PixelLoss, checked_mix
from paddlekit.options.settings import TrainSettings
from paddlekit.paddlex.methods import SegmenterMethods
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.shared import HALF
from paddlekit.runtime import checks
from paddlekit.structures.sample import IGNORE_LABEL, Batch, Sample, stack_images
from paddlekit.tasks.seg.decoder import Segmentation
from paddlekit.weights import paddleseg
from paddlekit.weights.first_layer import InputForm, change_form
from paddlekit.weights.inputs import form_of
from paddlekit.weights.state import State, state_of

ClassWeight = Sequence[float] | str | None
Maps = list[paddle.Tensor]

_PADDLEX_FORM = InputForm(False, HALF, HALF)
_LEAST_PRIOR = 0.01  # of the commonest class's; from lower, a short run is spent on raising it
_TALLIED_STEP = 5  # It is odd, so that the pixels do not all lie alike within a network's cells.


def class_layer(in_channels: int, num_classes: int, kernel_size: int = 1) -> nn.Layer:
    start = nn.initializer.Normal(std=0.01)
    return Conv2D(in_channels, num_classes, kernel_size, 1, kernel_size // 2, weight_attr=start)


class PixelHead(nn.Layer):
    def __init__(self, in_channels: int, width: int, num_classes: int) -> None:
        super().__init__()
        self.hidden = ConvNorm(in_channels, width, 3, activation=functional.relu)
        self.classes = class_layer(width, num_classes)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return self.classes(self.hidden(x))


def segmenter_training(weights: str, decay: float = 4e-5) -> TrainMethod:
    """Declare PaddleX's `train` for a segmenter, with that family's weights and weight decay."""
    return training_method(
        f"lr_decay_power {USUAL_ENDING}",
        train_batch_size=2,
        pretrain_weights=weights,
        learning_rate=0.01,
        lr_schedule="polynomial",
        weight_decay=decay,
    )


class BaseSegmenter(OnBackbone, SegmenterMethods):
    """Subclass it with a `build_net` whose network gives [N, num_classes, H, W] logits.

    It may give a list: those logits, and then auxiliary ones, weighed by `loss_weights`.
    """

    model_type = Segmentation.model_type
    decoder_class = Segmentation
    adapts_to_normalisation = True
    loss_weights: Sequence[float] = (1.0,)

    def __init__(
        self,
        num_classes: int = 2,
        use_bce_loss: bool = False,
        use_dice_loss: bool = False,
        class_weight: ClassWeight = None,
        ignore_index: int = 255,
        input_channel: int = 3,
    ) -> None:
        count = checks.whole_number("num_classes", num_classes)
        count = 2 if count == 1 and (use_bce_loss or use_dice_loss) else count
        if not 2 <= count <= IGNORE_LABEL:
            raise UsageError(
                f"num_classes counts the background too, and must be 2 to 255, not {count}."
            )
        super().__init__(count, input_channel)
        loss = PixelLoss.checked(count, use_bce_loss, use_dice_loss, class_weight, ignore_index)
        self.card.postprocess, self.card.to_rgb = {"ignore_index": loss.ignore_index}, False
        self._given_loss = loss
        self._input_form: InputForm | None = None
        self._last_answers: tuple[paddle.Tensor, np.ndarray, np.ndarray] | None = None

    train = segmenter_training("IMAGENET")

    @property
    def _loss(self) -> PixelLoss:
        return replace(self._given_loss, ignore_index=self.ignore_index, mix=self.card.loss_mix)

    def mix_losses(self, weights: Mapping[str, float]) -> None:
        """Learn from a weighted sum of 'cross_entropy', 'dice' and 'lovasz'.

        It takes the place of the loss that the constructor chose, and checkpoints keep it.
        """
        self.card.loss_mix = checked_mix(weights)

    def fit_priors(self, samples: Iterable[Sample]) -> None:
        """Start the scores at the classes' shares of the loss, unless their biases are trained.

        Else the first steps learn those shares by making the features say 'background'. A rare
        class is then where they are all 0, and its score can't pass that of an untrained network.
        """
        tensors = self.net.state_dict()
        biases = [tensors[name] for name in tensors if name.endswith("classes.bias")]
        if not biases or any(bias.numpy().any() for bias in biases):
            return
        labels = np.concatenate([np.asarray(sample.label_map).ravel() for sample in samples])
        targets = self._loss.targets(np.where(labels < self.num_classes, labels, IGNORE_LABEL))
        counts = np.bincount(targets["label"][targets["valid"]], minlength=self.num_classes)
        shares = counts * targets["by_class"]
        logits = np.log((shares / (shares.max() or 1)).clip(_LEAST_PRIOR)).astype(np.float32)
        for bias in biases:
            bias.set_value(logits)

    def weigh_classes(self, factors: Mapping[int, float]) -> None:
        self._given_loss = replace(self._given_loss, factors=factors)

    def last_tally(self) -> np.ndarray:
        """For some of the last training batch's pixels: each class's hits, labels and answers."""
        if self._last_answers is None:
            return np.zeros((3, self.num_classes), int)
        logits, labels, valid = self._last_answers
        truth, found = labels[valid], logits.astype("float32").numpy().argmax(axis=1)[valid]
        parts = truth[truth == found], truth, found
        return np.array([np.bincount(part, minlength=self.num_classes) for part in parts])

    def _note_answers(self, logits: paddle.Tensor, batch: Batch) -> None:
        some = np.s_[..., ::_TALLIED_STEP, ::_TALLIED_STEP]
        # The logits stay on their device unless somebody asks for the tally.
        kept = logits.detach()[some].contiguous()
        self._last_answers = kept, batch.targets["label"][some], batch.targets["valid"][some]

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        images = stack_images(samples)
        labels = np.full((len(samples), *images.shape[2:]), IGNORE_LABEL, np.uint8)
        for plane, sample in zip(labels, samples, strict=True):
            plane[: sample.size[1], : sample.size[0]] = sample.label_map
            stray = set(plane[(plane >= self.num_classes) & (plane < IGNORE_LABEL)].tolist())
            if stray := stray - {self.ignore_index}:
                raise DataError(
                    f"{sample.name} has the labels {checks.first_few(sorted(stray))} after the "
                    f"transforms, which are not class ids below {self.num_classes}."
                )
        return Batch(images, samples, self._loss.targets(labels))

    def loss(self, outputs: paddle.Tensor | Maps, batch: Batch) -> dict[str, paddle.Tensor]:
        heads = _as_list(outputs)
        wanted = [len(batch.images), self.num_classes, *batch.images.shape[2:]]
        shapes = [getattr(logits, "shape", None) for logits in heads]
        if any(shape != wanted for shape in shapes) or len(heads) > len(self.loss_weights):
            raise UsageError(
                f"The network must give logits of shape {wanted} for this batch, once for each of "
                f"loss_weights, not {shapes}."
            )
        targets = self._loss.on_device(batch.targets)
        if unannotated.has_gaps(batch.samples):
            is_silent = self._may_pass_for_background(batch)
            heads = [muted(logits.astype("float32"), is_silent) for logits in heads]
        if not heads[0].stop_gradient and paddle.in_dynamic_mode():
            self._note_answers(heads[0], batch)
        pairs = zip(heads, self.loss_weights, strict=False)
        main, *others = (self._loss(logits, targets) * weight for logits, weight in pairs)
        if not others:
            return {"loss": main}
        return {"loss": paddle.add_n([main, *others]), "loss_aux": paddle.add_n(others)}

    def _may_pass_for_background(self, batch: Batch) -> paddle.Tensor:
        """Mark the unannotated classes at each pixel of class 0, as which they were painted."""
        gaps = unannotated.marks(batch.samples, self.num_classes)
        gaps[:, 0] = False
        is_background = (batch.targets["label"] == 0) & batch.targets["valid"]
        return tensor(gaps[:, :, None, None]) * tensor(is_background[:, None])

    def distillation_loss(
        self, outputs: paddle.Tensor | Maps, teachers: paddle.Tensor | Maps
    ) -> paddle.Tensor:
        own, theirs = _as_list(outputs)[0], _as_list(teachers)[0]
        return divergence(own, theirs if theirs.shape == own.shape else resized_to(theirs, own), 1)

    def decode(self, outputs: paddle.Tensor | Maps) -> Maps:
        return [softmax.over_channels(_as_list(outputs)[0])]

    # Weights.

    def convert_state(self, state: State) -> State:
        if paddleseg.is_official(state):
            return paddleseg.from_official(state, self.net)
        return super().convert_state(state)

    def load_pretrained(self, state: State, source: str) -> None:
        """Load the weights, of which either side may lack the heads that serve only training."""
        if not backbone_part(state):
            own = {n: a for n, a in state_of(self.net).items() if n.startswith("auxiliary.")}
            kept = {n: a for n, a in state.items() if n in own or not n.startswith("auxiliary.")}
            state = {**own, **kept}
        super().load_pretrained(state, source)

    def note_input_form(self, form: InputForm | None) -> None:
        """Weights for RGB are refitted to what `seg.transforms` give by default."""
        self._input_form = form
        if form is not None and form.is_rgb:
            self._refit(_PADDLEX_FORM)

    def fit_inputs(self, transforms: Chain) -> None:
        self._refit(form_of(Segmentation.transforms.describe(transforms), transforms.to_rgb))

    def _refit(self, form: InputForm | None) -> None:
        old = self._input_form or form_of(self.card.transforms, self.card.to_rgb)
        if old and form and old != form and self.card.input_channel == 3:
            change_form(self.net, old, form)
        self._input_form = form


def _as_list(outputs: paddle.Tensor | Maps) -> Maps:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]
