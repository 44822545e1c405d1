"""A model as it teaches: each image is shown to it in the form that it was trained on."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import paddle

from paddlekit.engine.trainable import Trainable
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.pipeline import Query
from paddlekit.inference.protocols import HasPipeline
from paddlekit.inference.result import Result
from paddlekit.io.files import checksum
from paddlekit.io.imaging.images import ImageSource
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.shared import Normalize, for_channels
from paddlekit.stored.folder import needed_files
from paddlekit.structures.sample import Sample
from paddlekit.weights.state import fingerprint

_STRIDE = 32  # some networks take only its multiples
_NEARLY_THE_SAME = 0.1  # as a share of the scale


def _normalisation(chain: Chain, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """The scale and shift that the transforms apply to each channel's pixels."""
    scale, shift = np.ones(channels), np.zeros(channels)
    for step in chain.transforms:
        if isinstance(step, Normalize):
            names = "mean", "std", "min_val", "max_val"
            mean, std, low, high = (for_channels(step, name, channels) for name in names)
            factor = 1 / ((high - low) * std)
            scale, shift = scale * factor, (shift - low) * factor - mean / std
    return scale, shift


class Conversion(NamedTuple):
    """Turns an image that was prepared for a student into its teacher's input."""

    swaps_channels: bool = False
    scale: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0
    zoom: tuple[float, float] = (1.0, 1.0)
    fixed_size: geometry.Size | None = None
    takes_any_size: bool = True

    @classmethod
    def between(cls, student: Chain, teacher: Chain, image: ImageSource) -> "Conversion":
        """Compare the two models' prediction transforms, by applying them to `image`."""
        samples = [chain.load(image, np.random.default_rng(0)) for chain in (student, teacher)]
        channels = samples[0].image.shape[2]
        swaps = student.to_rgb != teacher.to_rgb and channels == 3
        own_scale, own_shift = (
            part[:: -1 if swaps else 1] for part in _normalisation(student, channels)
        )
        scale, shift = _normalisation(teacher, channels)
        zoom = samples[1].from_source.diagonal()[:2] / samples[0].from_source.diagonal()[:2]
        if not np.abs(zoom - 1).max() > _NEARLY_THE_SAME:  # NaN after a user's own step
            zoom = np.ones(2)
        scale = scale / own_scale
        return cls(swaps, scale, shift - own_shift * scale, (float(zoom[0]), float(zoom[1])))

    @property
    def keeps_size(self) -> bool:
        return self.zoom == (1, 1)

    def __call__(self, image: np.ndarray) -> Sample:
        """A CHW image of the student's, as a sample that can be mapped back to it."""
        pixels = image.transpose(1, 2, 0)[..., :: -1 if self.swaps_channels else 1]
        sample = Sample.of((pixels * self.scale + self.shift).astype(np.float32))
        size = self.fixed_size or sample.size
        if not self.fixed_size and not (self.keeps_size and self.takes_any_size):
            cells = np.rint(np.multiply(size, self.zoom) / _STRIDE).clip(1).astype(int)
            size = int(cells[0]) * _STRIDE, int(cells[1]) * _STRIDE
        return sample if size == sample.size else geometry.resize(sample, size)


class Teacher:
    """An export has no layers to ask, so it teaches by what it predicts."""

    def __init__(self, model: HasPipeline) -> None:
        self.model, self.card = model, model.card
        self.live = cast(Trainable, model) if hasattr(model, "build_program") else None
        self._of_whole_images: dict[str, np.ndarray] = {}

    def __repr__(self) -> str:
        return self.card.folder or self.card.model

    @property
    def decoder(self) -> Decoder:
        return self.live.decoder_class(self.card) if self.live else self.model.pipeline().decoder

    def fingerprint(self) -> int | str:
        """Tells its weights from any others."""
        if self.live:
            return fingerprint(self.live.net)
        return checksum(Path(self.card.folder or "", needed_files(self.card)[-1]))

    def own_transforms(self) -> Chain | None:
        pipeline = self.model.pipeline()
        return pipeline.arranged(None, "test") if pipeline.has_transforms else None

    def raw_outputs(self) -> Callable[[np.ndarray], paddle.Tensor]:
        """A function that runs the network and gives its outputs before decoding."""
        if self.live:
            return self.live.build_program(compile=False).test.raw_for_testing()
        pipeline = self.model.pipeline()

        def logits(images: np.ndarray) -> paddle.Tensor:
            batches = images[:, None] if self.card.takes_one_image else [images]
            parts = [pipeline.decoder.logits(pipeline.runner(batch)) for batch in batches]
            return paddle.to_tensor(np.concatenate(parts))

        return logits

    def of_whole_image(self, image: str) -> np.ndarray:
        """The raw outputs for a whole image file. They are computed once, and then kept."""
        if image not in self._of_whole_images:
            chain = self.model.pipeline().arranged(None, "test")
            pixels = chain.load(image, np.random.default_rng(0)).image.transpose(2, 0, 1)
            outputs = self.raw_outputs()(np.ascontiguousarray(pixels[None], np.float32))
            self._of_whole_images[image] = outputs.astype("float32").numpy()[0]
        return self._of_whole_images[image]

    def result(self, image: str) -> Result:
        """What the teacher finds in that file, at its own thresholds."""
        pipeline = self.model.pipeline()
        decoder = pipeline.decoder
        if not (self.live and decoder.labels_whole_images):
            return next(pipeline.results([image], Query()))
        decoded = self.live.decode(paddle.to_tensor(self.of_whole_image(image)[None]))
        outputs = [output.numpy()[0] for output in decoded]
        result = decoder.result(outputs, Sample.of(np.zeros((1, 1, 1)), image))
        return decoder.select(result, 1, "model")
