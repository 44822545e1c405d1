"""What all datasets have in common."""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

from paddlekit.data.context import ReadContext
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.loading.windows import WindowSampler, WindowSampling
from paddlekit.data.problems import facts_or_faults
from paddlekit.data.splits.thumbnails import glances_at
from paddlekit.errors import DataError, UsageError
from paddlekit.io.imaging.images import (
    ImageSource,
    check_image,
    own_path,
    size_and_orientation,
    source_name,
)
from paddlekit.preprocessing import scaling
from paddlekit.preprocessing.base import Chain, TrainingContext, global_rng
from paddlekit.preprocessing.levels import OF_8_BITS, Levels, levels_of
from paddlekit.preprocessing.small_copies import PreparedImages
from paddlekit.runtime import checks, cpu, logging
from paddlekit.runtime.threads import prefetch
from paddlekit.stored.paths import Roots
from paddlekit.stored.pixels import Pixels
from paddlekit.structures.sample import Sample


class Dataset:
    """Labelled images and how to load them. Each entry of `file_list` starts with the image."""

    model_type: str
    default_metric: str | None = None
    has_names = True
    """False if its labels only stand for ids, which are then taken as the model's."""
    _format: str | None = None
    unlearned: Sequence[str] = ()
    """Classes that the scored model lacks. They are numbered after its own, and count as missed."""
    prepared: PreparedImages | None = None
    """Set for a run's val set, which is always loaded with the same transforms."""
    sampler: WindowSampler | None = None
    """Set if each sample is a random window of its image."""
    origin: object = None
    """How `datasets.load` made it, so that it can be made again to suit a model."""
    root: Roots | None = None
    """The dataset's folder, from which reports and details give the paths of its images."""
    unannotated: Mapping[str, frozenset[str]] = {}
    """The classes that some images have no labels for, by each image's `source_name`."""
    context = ReadContext()
    """Where it reports the flaws of labels that are read only when a model needs them."""

    def __init__(
        self,
        file_list: list[list[Any]],
        labels: list[str],
        transforms: Chain | None,
        num_workers: int | str,
        buffer_size: int,
        parallel_method: str,
        shuffle: bool,
    ) -> None:
        if not isinstance(transforms, Chain):
            raise UsageError(f"A dataset needs transforms=Compose([...]), not {transforms!r}.")
        self.file_list, self.labels, self.transforms = file_list, labels, transforms
        if num_workers == "auto":
            num_workers = min(8, max(1, cpu.usable_cores() // 2))
        self.num_workers = checks.whole_number("num_workers", num_workers, 0)
        self.buffer_size = checks.whole_number("buffer_size", buffer_size)
        # Even with 'process', a few workers are threads: OpenCV and NumPy release the GIL.
        self.parallel_method = checks.one_of(
            "parallel_method", parallel_method, ("process", "thread")
        )
        self.shuffle = shuffle
        self._limit: int | None = None

    @property
    def states_class_ids(self) -> bool:
        """Whether its files give each class's id. PaddleX's lists do, and class folders don't."""
        return self._format in (None, "lists")

    def under(self, found: FolderData, context: ReadContext | None = None) -> Self:
        """Tells this dataset its folder and the context in which that was read, and returns it."""
        self.root, self.context = found.roots, context or self.context
        self._format = found.format
        self.unannotated = {source_name(image): own for image, own in found.unannotated.items()}
        return self

    def _unannotated_in(self, index: int) -> frozenset[str]:
        return self.unannotated.get(source_name(self.file_list[index][0]), frozenset())

    def unannotated_ids(self, index: int) -> tuple[int, ...]:
        """Returns the classes that `file_list[index]` has no labels for."""
        if not self.unannotated:
            return ()
        names = self._unannotated_in(index)
        return tuple(number for number, name in enumerate(self.labels) if name in names)

    @property
    def num_samples(self) -> int:
        return len(self.file_list[: self._limit]) if self._limit else len(self.file_list)

    def __len__(self) -> int:
        return self.num_samples

    def __getitem__(self, index: int) -> Sample:
        """One image with its labels, after the transforms. Random steps draw anew each time."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"The dataset has {len(self)} images, and so no number {index}.")
        return self.load(index % len(self), self.transforms, global_rng())

    def __repr__(self) -> str:
        classes = f"{checks.counted(len(self.labels), 'class')} ({checks.first_few(self.labels)})"
        return f"<{type(self).__name__}: {checks.counted(len(self), 'image')}, {classes}>"

    def set_num_samples(self, num_samples: int) -> None:
        """Use only this many samples a pass: the first ones, or random ones if shuffling."""
        self._limit = checks.whole_number("num_samples", num_samples)

    def targets(self, index: int) -> dict[str, Any]:
        """Returns the fields of the Sample for `file_list[index]`, other than the image."""
        raise NotImplementedError

    def with_labels(self, labels: Sequence[str]) -> "Dataset":
        """This dataset with its class ids changed, by name, to positions in `labels`."""
        raise NotImplementedError

    def without_classes(self, names: Collection[str]) -> "Dataset":
        """Returns a copy in which nothing has those classes, so the others can be scored."""
        raise NotImplementedError

    def ignoring(self, names: Collection[str]) -> "Dataset":
        """Returns a copy in which those classes are neither to be found, nor wrong to find."""
        return self.without_classes(names)

    def load_like(self, other: "Dataset") -> None:
        """Take the settings with which `other` is read."""
        for name in ("num_workers", "buffer_size", "shuffle", "_limit"):
            setattr(self, name, getattr(other, name))

    def used_images(self) -> list[Any]:
        """Lists each image that a pass can give, once."""
        entries = self.file_list if self.shuffle else self.file_list[: self.num_samples]
        return list(dict.fromkeys(entry[0] for entry in entries))

    def matched_to(self, training: "Dataset") -> "Dataset":
        """This dataset, with its annotations read as those of `training` are."""
        return self.with_labels(training.labels)

    def image(self, index: int) -> ImageSource:
        return self.file_list[index][0]

    def size_of(self, index: int) -> tuple[int, int]:
        """The width and height of an image, as the transforms read it."""
        (width, height), orientation = size_and_orientation(own_path(self.file_list[index][0]))
        return (width, height) if self.transforms.upright or orientation < 5 else (height, width)

    def labels_alone(self, index: int) -> Sample:
        """An image's labels without its pixels, which spares decoding a large photo."""
        width, height = self.size_of(index)
        blank = np.broadcast_to(np.uint8(0), (height, width, 1))
        return Sample.of(blank, source_name(self.file_list[index][0]), **self.targets(index))

    def labels_key(self, index: int) -> Hashable:
        """Tells an image's labels from those that a changed copy of this dataset would give."""
        return id(self.file_list[index][1]), *self.labels

    def in_windows(self, sampling: WindowSampling) -> Self:
        """Returns a copy whose samples are random windows of the images."""
        windowed = copy.copy(self)
        windowed.sampler = WindowSampler(sampling)
        return windowed

    def in_tiles(self, side: int, pads: bool = False) -> Self:
        """Returns a copy with enough random windows of that side to cover each image in a pass."""
        sizes = np.array([self.size_of(index) for index in range(len(self.file_list))])
        pixels = sizes.prod(axis=1, dtype=float).sum()
        tiled = self.in_windows(WindowSampling(side, pads=pads, total_pixels=pixels))
        counts = zip(self.file_list, (-(-sizes // side)).prod(axis=1), strict=True)
        tiled.file_list = [entry for entry, count in counts for _ in range(count)]
        return tiled

    def check_trainable(self) -> None:
        """Raise DataError if training on it could teach nothing."""

    def load(
        self, index: int, transforms: Chain, rng: np.random.Generator, epoch: int | None = None
    ) -> Sample:
        """`epoch`, from 1, is given in training, where transforms may mix in other samples."""
        if transforms.views and epoch is not None:
            rng = np.random.default_rng([index, int(rng.integers(transforms.views))])
        draw = functools.partial(self._draw, index)
        context = None if epoch is None else TrainingContext(epoch, draw)
        if self.sampler:
            return transforms.transformed(self._decoded(index, transforms, rng), rng, context)
        image, targets = self.file_list[index][0], self.targets(index)
        load = functools.partial(transforms.load, image, rng, context, **targets)
        if self.prepared is None or not isinstance(image, str) or "label_map" in targets:
            return load()
        return self.prepared.of(image, targets, load)

    def _decoded(self, index: int, transforms: Chain, rng: np.random.Generator) -> Sample:
        image = self.file_list[index][0]
        if self.sampler is None:
            return transforms.decode(image, self.targets(index))
        labelled = functools.partial(self.labels_alone, index)
        return self.sampler.draw(image, self.labels_key(index), labelled, transforms, rng)

    def _draw(self, first: int, transforms: Chain, rng: np.random.Generator) -> Sample:
        """Draws an image to mix with the `first`.

        It has labels for the same classes, so that the mixture has them for every part of it.
        """
        count = len(self.file_list) if self.shuffle else self.num_samples
        index = int(rng.integers(count))
        while self.unannotated and self._unannotated_in(index) != self._unannotated_in(first):
            index = int(rng.integers(max(count, first + 1)))
        return self._decoded(index, transforms, rng)

    def order(self, rng: np.random.Generator) -> np.ndarray:
        """Returns the indices of one pass."""
        count = len(self.file_list)
        return (rng.permutation(count) if self.shuffle else np.arange(count))[: self.num_samples]

    def unlike_indices(self, count: int) -> list[int]:
        """Picks `count` evenly spread samples, and any that the labels show to be extreme."""
        return np.unique(np.linspace(0, self.num_samples - 1, count).astype(int)).tolist()

    def batches_ahead(self, batch_size: int) -> int:
        return max(self.num_workers + 1, self.buffer_size // batch_size)

    def generator(
        self, batch_size: int = 1, drop_last: bool = True
    ) -> Callable[[], Iterator[list[tuple[object, ...]]]]:
        """A function that starts a pass, which gives lists of what the transforms return."""
        size = checks.whole_number("batch_size", batch_size)
        chain: Any = self.transforms
        epochs = itertools.count(1)

        def one_pass() -> Iterator[list[tuple[object, ...]]]:
            rng, epoch = global_rng(), next(epochs)
            order, seed = self.order(rng), int(rng.integers(2**63))

            def load(start: int) -> list[tuple[object, ...]]:
                own = np.random.default_rng([seed, start])
                samples = [self.load(i, chain, own, epoch) for i in order[start : start + size]]
                return list(map(chain.as_tuple, chain.finish_batch(samples, own)))

            starts = range(0, len(order) - (size - 1 if drop_last else 0), size)
            return prefetch(load, starts, self.num_workers, self.batches_ahead(size))

        return one_pass

    def check_images(self, transforms: Chain | None = None) -> Pixels:
        """Name the images that `transforms` can't take now, so that none stops a later epoch.

        Gives the scale that they will be brought to. Training images set it themselves.
        """
        chain = (transforms or self.transforms).copy()
        if chain.is_for_training:
            chain.pixels = None
        reading = chain.reading if chain.has_model else chain.reading._replace(channels=None)

        places = {entry[0]: index for index, entry in enumerate(self.file_list)}

        def measure(image: ImageSource) -> Levels:
            if chain.keep_small_copy(image, lambda: self.targets(places[image])):
                return OF_8_BITS
            return levels_of(check_image(image, reading), image)

        images = self.used_images()
        measured = dict.fromkeys(map(source_name, images), OF_8_BITS)
        if reading.channels in (None, 3) and all(isinstance(i, str | Path) for i in images):
            # Sound photos need no second look, unless a small copy is to be kept of them.
            sides = glances_at(images).of("photo_size").max(axis=1)
            large = 2 * chain.small_copies.long_side if chain.small_copies else math.inf
            images = list(itertools.compress(images, (sides == 0) | (sides >= large)))
        problems, results = [], facts_or_faults(measure, images, "Checking images")
        for image, found in zip(images, results, strict=True):
            if isinstance(found, DataError):
                problems.append(str(found))
            else:
                measured[source_name(image)] = found
        _refuse(problems)
        return _common_scale(measured, chain)


def _common_scale(images: dict[str, Levels], chain: Chain) -> Pixels:
    """Refuses the images, given by name, that can't be brought to it."""
    is_for_8_bits = chain.expects_8_bits()
    usual = chain.pixels or scaling.pixels_of_training(images, is_for_8_bits, chain.input_channel)
    taken = scaling.as_steps_take(usual, is_for_8_bits)
    _refuse(list(scaling.misfits(images, taken).values()))
    rescaled = [name for name, own in images.items() if scaling.factor_for(own, taken, name) != 1]
    if rescaled:
        logging.info(
            f"Rescaling {checks.counted(len(rescaled), 'image')} to the {usual.type} scale of the "
            f"other training images: {checks.first_few(rescaled, 3)}."
        )
    if is_for_8_bits:
        chain.warn_if_dim(usual.type, usual.high)
    return usual


def _refuse(problems: list[str]) -> None:
    if problems:
        raise DataError(
            f"{checks.counted(len(problems), 'image')} can't be used. "
            + checks.first_few(problems, 10, " ")
        )
