"""OWL-ViT as a detector whose classes were given by words or examples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NoReturn

import numpy as np
import paddle
import xxhash
from paddle import nn
from paddle.nn import functional
from typing_extensions import Self

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Outputs
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.result import Result
from paddlekit.io.imaging.images import ImageSource
from paddlekit.models.base import BaseAPI
from paddlekit.nn.cpu import fusing, precision
from paddlekit.nn.programs import Decoded, Program, device_of
from paddlekit.paddlex.methods import DetectorMethods
from paddlekit.preprocessing.base import global_rng
from paddlekit.preprocessing.geometry import boxes_to_source
from paddlekit.runtime import checks
from paddlekit.structures.sample import Instances, stack_images
from paddlekit.tasks.det import word_thresholds
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.det.owlvit import published
from paddlekit.tasks.det.owlvit.encoded import RIVALRY, Encoded
from paddlekit.tasks.det.owlvit.network import ImageTower, Shape
from paddlekit.weights.state import State, assign

_SUPPRESSION = Suppression("greedy", 0.001, 100, 300, 0.4)
_MOST_REMEMBERED = 64


class _MostlyInBfloat16(nn.Layer):
    """The heads stay in float32, since they cost little and a box needs the digits."""

    def __init__(self, tower: ImageTower) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        with precision.mixed():
            tokens = self.tower.tokens(image)
        return self.tower.heads(tokens)


class OWLViT(BaseAPI, DetectorMethods):
    """A detector that needs no training. `load_model("OWLViT", find="raccoon,cat")` gives one.

    It predicts in bfloat16 on a CPU that has it, unless `amp` is set to False.
    """

    model_type = Detection.model_type
    decoder_class: ClassVar = Detection
    amp = True
    white_level: float | None = None
    """What stands for white in the images that `encode` reads, if they are not 8-bit."""

    def __init__(self, num_classes: int, shape: Sequence[int] = Shape()) -> None:
        super().__init__(num_classes)
        self._shape = Shape(*(checks.whole_number("shape", size) for size in shape))
        self._remembered: dict[bytes, Outputs] = {}
        size = [self._shape.image_size] * 2
        record = replace(
            published.WEIGHTS, sizing=({"SmoothResize": {"size": size, "interp": "CUBIC"}},)
        )
        known = self.decoder_class.transforms
        self.card.transforms = known.describe(known.build(record.transforms, True))
        self.card.fixed_input_shape, self.card.score_threshold = size, word_thresholds.DEFAULT
        self.card.postprocess = _SUPPRESSION.to_dict()

    @classmethod
    def of(cls, state: State, shape: Shape, names: Sequence[str]) -> Self:
        """Build a model from an image tower's tensors. Its `queries` are still to be set."""
        model = cls(len(names), list(shape))
        blank = {"queries": np.zeros((len(names), shape.query_size), np.float32)}
        model._net = published.filled(model.build_net, {**state, **blank})
        model.card.labels = list(names)
        model.move_to(paddle.get_device())
        model._seal()
        return model

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "_remembered": {}}

    def build_net(self) -> nn.Layer:
        return ImageTower(self._shape, self.num_classes)

    @property
    def _tower(self) -> ImageTower:
        """The network, without giving up its packed weights as `net` does."""
        return self.net if self._net is None else self._net

    @property
    def queries(self) -> np.ndarray:
        """A vector for each class, by which the boxes' embeddings are multiplied."""
        return self._tower.queries.numpy()

    @queries.setter
    def queries(self, queries: np.ndarray) -> None:
        assign(self._tower.queries, queries)

    def decode(self, outputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        boxes, embeddings, shift, scale = outputs
        likeness = paddle.matmul(embeddings, self._tower.queries, transpose_y=True)
        logits = (likeness + shift) * scale
        gaps = logits.max(axis=2, keepdim=True) - logits
        return [boxes, functional.sigmoid(logits - RIVALRY * gaps)]

    def train(self, *arguments: object, **keywords: object) -> NoReturn:
        raise UsageError(
            "OWLViT is not trained here. To teach a small model, call train(images, find=...)."
        )

    def _fix_shape(self, shape: list[int] | None) -> None:
        if shape != self.fixed_input_shape:
            raise UsageError(f"OWLViT's network takes only {self.fixed_input_shape}.")

    # Prediction.

    def _run(self, image: np.ndarray, remember: bool = False) -> Encoded:
        """Encode one transformed image, whose boxes are in its own pixels."""
        key = xxhash.xxh3_128_digest(image.tobytes()) if remember or self._remembered else b""
        if (outputs := self._remembered.pop(key, None)) is None:
            tower = self._tower
            is_mixed = self.amp and device_of(tower) == "cpu" and fusing.has_bfloat16()
            program = Program(Decoded(_MostlyInBfloat16(tower) if is_mixed else tower), False)
            outputs = [output[0] for output in program.run(image[None], self._prepared)]
        if remember and len(self._remembered) < _MOST_REMEMBERED:
            self._remembered[key] = outputs
        boxes, embeddings, shift, scale = outputs
        return Encoded(
            boxes, embeddings, shift[:, 0], scale[:, 0], (image.shape[2], image.shape[1])
        )

    def _detect(self, images: np.ndarray) -> Outputs:
        """One image fills the kernels, so a batch would only take more memory."""
        queries = self.queries
        found = [(own.boxes, own.scores(queries)) for own in map(self._run, images)]
        return [np.stack(part) for part in zip(*found, strict=True)]

    def pipeline(self, device: str | None = None) -> Pipeline:
        if device is not None:
            self.move_to(device)
        return Pipeline(self.decoder_class(self.card), self._detect, self._test_transforms)

    def encode(self, images: Iterable[ImageSource], remember: bool = False) -> Iterator[Encoded]:
        """Yield the boxes of each image, with what scores them for any query.

        With `remember`, the next prediction of the same pixels does not run the network again.
        """
        chain = self.pipeline().arranged(None, "test")
        chain.white_level = self.white_level
        for image in images:
            sample = chain.load(image, global_rng())
            encoded = self._run(stack_images([sample])[0], remember)
            boxes = boxes_to_source(sample, encoded.boxes)
            yield encoded._replace(boxes=boxes, size=sample.source_size)

    def candidates(self, encoded: Encoded) -> Instances:
        """Give all that suppression leaves of an image's boxes, however faint, best first."""
        decoder = Detection(self.card)
        return decoder.suppress(encoded.boxes, encoded.scores(self.queries), None, decoder.spared)

    def result_of(self, encoded: Encoded) -> Result:
        """Give the objects that pass the model's thresholds."""
        decoder = Detection(self.card)
        return decoder.select(
            decoder._result_of(self.candidates(encoded), encoded.size), 1, "model"
        )
