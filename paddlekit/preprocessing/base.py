"""What a transform is, and the chain that runs them."""

import contextlib
import copy
import functools
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.errors import PaddlekitError, UsageError
from paddlekit.io.imaging.images import (
    DecodeOptions,
    ImageSource,
    is_jpeg,
    read_bytes,
    read_image,
    reduced_jpeg,
    source_name,
    stated_shape,
)
from paddlekit.io.text.plain import to_plain
from paddlekit.preprocessing import scaling
from paddlekit.preprocessing.augmenters import augment, is_augmenter
from paddlekit.preprocessing.geometry import with_shrunk
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.preprocessing.levels import WHITE_8, WHITE_14, WHITE_16, levels_of
from paddlekit.preprocessing.small_copies import SmallCopies, with_planar_image
from paddlekit.runtime import checks, logging
from paddlekit.runtime.threads import ForkSafeLock, between_forks
from paddlekit.stored.pixels import Pixels
from paddlekit.structures.sample import Sample

MODES = ("train", "eval", "test", "quant")


class Transform:
    """A step that takes all its random numbers from `rng`, and moves targets with the image."""

    white_level: float | None = None
    """The pixel value that this step takes as full scale, if it has an opinion."""

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define apply(sample, rng)")

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        """Write what `apply` does into the ONNX graph of an end-to-end export."""
        raise UsageError(
            f"The transform {step_name(self)} can't go into an ONNX graph. Take it out of the "
            "model's transforms, or export without end_to_end."
        )

    def arguments(self) -> dict[str, object]:
        """Return the constructor's arguments, for model.yml."""
        return {
            name: to_plain(getattr(self, name)) for name in inspect.signature(type(self)).parameters
        }

    def __repr__(self) -> str:
        # A user's subclass need not keep its arguments as attributes.
        names = [name for name in inspect.signature(type(self)).parameters if hasattr(self, name)]
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({arguments})"


class Arrange(Transform):
    """Marks the end of a chain. The loader lays out the batch, so only direct calls use it."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = checks.one_of("mode", mode, MODES)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        return picture


class Mixing(Transform):
    """Combines several training samples. Outside training it does nothing."""

    last_epoch: int | None = None
    """The last epoch, counted from 1, in which it mixes. None means that it always does."""

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        return picture

    def mix(self, sample: Sample, draw: Callable[[], Sample], rng: np.random.Generator) -> Sample:
        """`draw()` gives a random sample that has been through the steps before this one."""
        raise NotImplementedError


class BatchStep(Transform):
    """Acts on a whole training batch, after all other steps."""

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        return picture

    def apply_to_batch(self, samples: list[Sample], rng: np.random.Generator) -> list[Sample]:
        return samples

    def at_largest(self) -> "BatchStep":
        """Return a version of this step that always makes its largest batch."""
        return self


class TrainingContext(NamedTuple):
    """What mixing needs: the epoch, from 1, and a way to draw a sample that no step has seen."""

    epoch: int
    draw: Callable[["Chain", np.random.Generator], Sample]


Step = Transform | Callable[..., object]


def global_rng() -> np.random.Generator:
    """Return a generator for direct calls, which `numpy.random.seed` governs as in PaddleX."""
    return np.random.default_rng(np.random.randint(2**31 - 1))


class Chain:
    """Decodes an image and runs steps on it. Each task's `Compose` adds its calling convention."""

    to_rgb = True
    band_order = "usual"
    pair: tuple[str, ...] = ()
    pixels: Pixels | None = None
    """The pixel scale of the model's training images. Other images are rescaled or refused."""
    white_level: float | None = None
    """The value that the user says is white, in images that are not 8-bit."""
    is_for_training = False
    _settled_factor: float | None = None
    small_copies: SmallCopies | None = None
    views: int | None = None
    """If set, training shows each sample in only so many forms, whose frozen features are kept."""

    def __init__(self, transforms: Sequence[Step], *, upright: bool = True) -> None:
        """Without `upright`, EXIF tags are ignored, as some labelling tools ignore them."""
        self.transforms = _checked_steps(transforms)
        self.input_channel, self.upright = 3, bool(upright)
        self.has_model = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.transforms!r})"

    @property
    def reading(self) -> DecodeOptions:
        return DecodeOptions(self.input_channel, self.upright, self.band_order, self.pair)

    def add_augmenters(self, augmenters: Sequence[Step]) -> None:
        """Put `augmenters` before the present steps."""
        self.transforms = _checked_steps(augmenters) + self.transforms

    def copy(self) -> "Chain":
        duplicate = copy.copy(self)
        duplicate.transforms = list(self.transforms)
        return duplicate

    def at_largest(self) -> "Chain":
        """Return a copy whose batch steps always choose their largest size."""
        largest = self.copy()
        largest.transforms = [
            step.at_largest() if isinstance(step, BatchStep) else step for step in self.transforms
        ]
        return largest

    def load(
        self,
        source: ImageSource,
        rng: np.random.Generator,
        context: TrainingContext | None = None,
        **targets: object,
    ) -> Sample:
        """Decode `source` and transform it with its targets."""
        copies = self.small_copies
        is_kept = context and self.pixels and copies and copies.keeps_transformed
        if not (copies and is_kept and isinstance(source, str)) or "label_map" in targets:
            return self.transformed(self.decode(source, targets), rng, context)
        chain = self.pixels, self.reading, repr(self)  # A hook may replace or change a step.
        sample, done = copies.transformed(
            source, targets, chain, lambda: self._before_chance(self.decode(source, targets))
        )
        return self._run(sample, self.transforms, rng, context, first=done)

    def transformed(
        self, sample: Sample, rng: np.random.Generator, context: TrainingContext | None = None
    ) -> Sample:
        return self._run(sample, self.transforms, rng, context)

    def _before_chance(self, sample: Sample) -> tuple[Sample, int]:
        """Run the first steps that give the same in every epoch, and count them.

        A built-in step is among those if it draws no random number.
        """
        rng = np.random.default_rng(0)
        untouched = rng.bit_generator.state
        for position, step in enumerate(self.transforms):
            if isinstance(step, Mixing) or not type(step).__module__.startswith("paddlekit."):
                return sample, position
            after = self._run(sample, [step], rng, None)
            if rng.bit_generator.state != untouched:
                return sample, position
            sample = after
        return with_planar_image(sample), len(self.transforms)

    def finish_batch(self, samples: list[Sample], rng: np.random.Generator) -> list[Sample]:
        for step in self.transforms:
            if isinstance(step, BatchStep):
                samples = step.apply_to_batch(samples, rng)
        return samples

    def keep_small_copy(
        self, source: ImageSource, targets: Callable[[], Mapping[str, object]]
    ) -> bool:
        """Decode and cache a large JPEG now if training would anyway. Return whether it did."""
        copies = self.small_copies
        if copies is None or not copies.has_room or self.input_channel != 3 or not is_jpeg(source):
            return False
        if not self.expects_8_bits():  # so its scale depends on the other images
            return False
        if max(stated_shape(read_bytes(source)) or [0]) < 2 * copies.long_side:
            return False
        self.decode(source, targets())
        return True

    def decode(self, source: ImageSource, targets: Mapping[str, object]) -> Sample:
        """The image with its targets, before any step."""
        decode = functools.partial(self._decode_whole, source, targets)
        if self.small_copies is None or not isinstance(source, str) or "label_map" in targets:
            return decode()
        if not self.small_copies.is_smooth:
            return self.small_copies.of(source, targets, decode)
        side = self.small_copies.long_side
        return self.small_copies.of(
            source, targets, lambda: self._decode_reduced(source, targets, side) or decode()
        )

    def _decode_reduced(self, path: str, targets: Mapping[str, object], side: int) -> Sample | None:
        is_photo = self.pixels is None or self.pixels.type == "uint8"
        if not is_photo or (reduced := reduced_jpeg(path, self.reading, side)) is None:
            return None
        image, (width, height) = reduced
        blank = np.broadcast_to(np.uint8(0), (height, width, 3))  # which takes no memory
        small = image[..., ::-1] if self.to_rgb else image
        return with_shrunk(Sample.of(blank, path, **targets), small)

    def _decode_whole(self, source: ImageSource, targets: Mapping[str, object]) -> Sample:
        image, name = self._read(source), source_name(source)
        factor = self._settled_factor or self.factor_for(image, source, "label_map" in targets)
        return Sample.of(self.in_own_form(image, factor), name, **targets)

    def in_own_form(self, image: np.ndarray, factor: float) -> np.ndarray:
        """Bring decoded pixels to the colour order that the steps take, and scale their values."""
        if self.to_rgb and image.shape[2] == 3:
            image = image[..., ::-1]
        return image if factor == 1 else np.multiply(image, factor, dtype=np.float32)

    def settled_on(self, whole: np.ndarray, source: ImageSource) -> "Chain":
        """Return a copy for the tiles of one image, which scales all their values alike.

        The scale is the one that suits `whole`, which may be a shrunken copy of a very large image.
        """
        settled = self.copy()
        settled._settled_factor = self.factor_for(whole, source)
        return settled

    def factor_for(self, image: np.ndarray, source: ImageSource, has_mask: bool = False) -> float:
        """The factor that brings a decoded image's values to the scale that the steps expect."""
        trained, kind = self.pixels, image.dtype.name
        if trained is None:
            return self._plain_factor(image)
        is_array = isinstance(source, np.ndarray)
        # Training has checked its images whole, and cuts those with masks into tiles.
        is_checked = self.is_for_training or (is_array and has_mask)
        if kind == trained.type and (kind == "uint8" or is_checked):
            return self._unit(kind)
        found, name = levels_of(image, source), source_name(source)
        trained = scaling.as_steps_take(trained, self.expects_8_bits())
        try:
            factor = scaling.factor_for(found, trained, name, self.white_level, is_array)
        except scaling.ScaleError:
            if not self.is_for_training:
                raise
            return self._unit(kind)  # the card is still that of the model which is fine-tuned
        if factor != 1 and not self.is_for_training:
            logging.info_once(
                f"{name} has {found}. Such images are multiplied by {factor:.4g}, which brings "
                "them to the scale of the training images.",
                kind=f"{kind} pixels times {factor}",
            )
        return factor * self._unit(trained.type)

    def _unit(self, kind: str) -> float:
        """Return the factor that brings 16-bit pixels to 0..255, if the steps expect 8 bits."""
        return WHITE_8 / WHITE_16 if kind == "uint16" and self.expects_8_bits() else 1

    def _plain_factor(self, image: np.ndarray) -> float:
        """Return the factor for a chain that has no model's pixel scale to follow."""
        if image.dtype != np.uint8 and self.expects_8_bits():
            self.warn_if_dim(image.dtype.name, image.max())
        return self._unit(image.dtype.name)

    def warn_if_dim(self, kind: str, high: float) -> None:
        """Warn if hand-built steps, which keep PaddleX's white of 255, would darken the image."""
        if kind != "uint8" and 0 < high <= (WHITE_14 if kind == "uint16" else 1):
            logging.warning_once(
                f"These {kind} pixels go up to only {high:g}, so the transforms make them dark. "
                "Set Normalize's max_val to their own range.",
                kind="dim pixels",
            )

    def _read(self, source: ImageSource) -> np.ndarray:
        if self.has_model or self.input_channel != 3:
            return read_image(source, self.reading)
        # Until a model says how many channels it takes, a raster keeps all its bands.
        image = read_image(source, self.reading._replace(channels=None))
        is_photo = image.shape[2] == 1 or (image.shape[2] == 4 and isinstance(source, np.ndarray))
        return read_image(image, 3) if is_photo and self.to_rgb else image

    def _run(
        self,
        sample: Sample,
        steps: list[Step],
        rng: np.random.Generator,
        context: TrainingContext | None,
        first: int = 0,
    ) -> Sample:
        def draw(count: int) -> Sample:
            assert context is not None
            return self._run(context.draw(self, rng), steps[:count], rng, context)

        for position, step in enumerate(steps[first:], first):
            try:
                if not isinstance(step, Mixing):
                    sample = self._run_step(step, sample, rng)
                elif context and (step.last_epoch is None or context.epoch <= step.last_epoch):
                    sample = step.mix(sample, functools.partial(draw, position), rng)
            except Exception as error:
                _add_context(error, f"in {step_name(step)}, on {sample.name}")
                raise
        return sample

    def expects_8_bits(self) -> bool:
        return {getattr(step, "white_level", None) for step in self.transforms} - {None} == {255}

    def _run_step(self, step: Step, sample: Sample, rng: np.random.Generator) -> Sample:
        if isinstance(step, Transform) and not _has_users_call(step):
            with between_forks():  # OpenCV's thread pool has locks
                return step.apply(sample, rng)
        with _seeded_globals(rng):
            if is_augmenter(step):
                return augment(step, sample)
            assert callable(step)
            return self._call_users_step(step, sample)

    def _call_users_step(self, step: Callable[..., object], sample: Sample) -> Sample:
        """Run a step that is written in the task's calling convention."""
        raise NotImplementedError


def step_name(step: Step) -> str:
    return getattr(step, "__name__", type(step).__name__)


def _checked_steps(steps: Sequence[Step]) -> list[Step]:
    if not isinstance(steps, list | tuple) or not steps:
        raise UsageError(f"Transforms must be a list with at least one step, not {steps!r}.")
    for step in steps:
        if isinstance(step, type):
            raise UsageError(f"{step.__name__} is a class. Write {step.__name__}() to make a step.")
        if not isinstance(step, Transform) and not callable(step) and not is_augmenter(step):
            raise UsageError(f"{step!r} is neither a transform nor a function of an image.")
    return list(steps)


def _has_users_call(step: Transform) -> bool:
    """Whether a subclass does its work in `__call__`, as PaddleX's transforms did."""
    return callable(step) and not type(step).__call__.__module__.startswith("paddlekit.")


def _add_context(error: Exception, context: str) -> None:
    """Say where it happened, while the caller still gets the very exception that was raised."""
    if isinstance(error, OSError) and error.strerror:
        error.strerror = f"{error.strerror} ({context})"
    elif not error.args or (len(error.args) == 1 and isinstance(error.args[0], str)):
        error.args = (f"{''.join(error.args)} ({context})".strip(),)
    if context not in str(error) and not isinstance(error, PaddlekitError):
        logging.warning(f"{type(error).__name__} {context}")


_global_random_lock = ForkSafeLock()


@contextlib.contextmanager
def _seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Users' steps draw from `random` and `numpy.random`. Tie those to the sample's seed."""
    seed = int(rng.integers(2**32))
    with _global_random_lock:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
