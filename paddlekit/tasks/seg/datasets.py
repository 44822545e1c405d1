"""Images with label maps."""

import copy
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.evidence.edges import edge_contrast
from paddlekit.data.files import roles
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.masks.mask_coding import CodedMask
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import (
    DecodeOptions,
    as_text,
    own_path,
    read_image,
    size_and_orientation,
    source_name,
    turned_upright,
)
from paddlekit.io.maps import geo
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import IGNORE_LABEL

_IMAGES_COMPARED, _CLEARLY = 8, 1.2


class LabelSource(Protocol):
    """One image's label map, which knows its class `ids` and the pixel `counts` of each."""

    @property
    def path(self) -> Path: ...
    @property
    def size(self) -> tuple[int, int]: ...
    @property
    def ids(self) -> np.ndarray: ...
    @property
    def counts(self) -> np.ndarray: ...

    def read(self, ids: np.ndarray) -> np.ndarray:
        """Read the label map, with the given `ids` in place of its own."""


ImagePaths = str | tuple[str, ...]  # change detection stacks a pair of images
Entry = tuple[PathLike | tuple[PathLike, ...], LabelSource]


class SegmentationDataset(Dataset):
    """Each entry of `file_list` is an image and its mask's path."""

    model_type = "segmenter"
    unlisted: Collection[str] = ()
    """The labels that it took from a model, because its own list lacked them."""

    def __init__(
        self,
        entries: Sequence[Entry],
        labels: Sequence[str] | None,
        transforms: Chain | None,
        num_workers: int | str = "auto",
        buffer_size: int = 16,
        parallel_method: str = "process",
        shuffle: bool = False,
        context: ReadContext | None = None,
    ) -> None:
        """Without `labels`, the ids are taken as the model's."""
        self.context = context or self.context
        images = [as_text(i) for i, _ in entries]
        self.masks = {image: mask for image, (_, mask) in zip(images, entries, strict=True)}
        for image, (_, mask) in zip(images, entries, strict=True):
            if mask.path != self.masks[image].path:
                raise DataError(
                    f"{source_name(image)} has two masks, {mask.path} and "
                    f"{self.masks[image].path}. Merge them into one."
                )
        self.has_names, self.white_is_class = labels is not None, False
        if labels is None:
            ids = np.concatenate([mask.ids for mask in self.masks.values()])
            labels = [str(n) for n in range(ids[ids < IGNORE_LABEL].max(initial=1) + 1)]
        if len(labels) > IGNORE_LABEL:
            raise DataError(f"There are {len(labels)} labels, over the limit of {IGNORE_LABEL}.")
        file_list = [[image, str(self.masks[image].path)] for image in images]
        super().__init__(
            file_list, list(labels), transforms, num_workers, buffer_size, parallel_method, shuffle
        )
        self.ignore_index = IGNORE_LABEL
        self._new_ids = np.arange(IGNORE_LABEL + 1)
        self._turns = self._fit_sizes()

    @property
    def states_class_ids(self) -> bool:
        """Classes that come from outlines or colours are numbered only as they are read."""
        return all(
            isinstance(mask, CodedMask) and (mask.colours is None or mask.is_paletted)
            for mask in self.masks.values()
        )

    def _fit_sizes(self) -> dict[ImagePaths, int]:
        """Check the masks' sizes, and return the EXIF orientation by which to turn each."""
        turns, unsure, misfits, repairs = {}, {}, [], Repairs()
        for image, mask in self.masks.items():
            size, orientation = size_and_orientation(own_path(image))
            stored = size[::-1] if orientation > 4 else size
            if not self.transforms.upright:
                size = stored
            elif mask.size == stored != size:
                turns[image] = orientation
                repairs.note("Turned masks drawn without the image's EXIF rotation", mask.path)
            elif orientation != 1 and stored == size:
                unsure[image] = orientation
            if mask.size != size and image not in turns:
                misfits.append("{} is {}x{}, not {}x{}".format(mask.path, *mask.size, *size))
        if misfits:
            raise DataError(
                f"Masks must have their images' sizes, but {checks.first_few(misfits, 5, '; ')}. "
                "If the images were stretched after labelling, resize the masks too, by nearest "
                "pixels. If they were cropped or padded, do the same to the masks."
            )
        repairs.report(self.context)
        return turns | self._turns_by_edges(unsure)

    def _turns_by_edges(self, orientations: dict[ImagePaths, int]) -> dict[ImagePaths, int]:
        """Where an EXIF tag keeps the size, the masks are laid as the images' edges show."""
        as_drawn = turned = 0.0
        for image in roles.sample(list(orientations), _IMAGES_COMPARED):
            mask, pixels = self.masks[image], read_image(own_path(image), DecodeOptions(None))
            label_map = mask.read(mask.ids.clip(0, IGNORE_LABEL))
            as_drawn += edge_contrast(pixels, label_map)
            turned += edge_contrast(pixels, turned_upright(label_map, orientations[image]).copy())
        if turned > _CLEARLY * as_drawn:
            action = "Turned masks that were drawn without their images' EXIF tags"
            self.context.note(action, map(source_name, orientations))
            return orientations
        if as_drawn <= _CLEARLY * turned:
            self.context.notice(_UNSURE_TURN, map(source_name, orientations))
        return {}

    def ids_of(self, mask: LabelSource) -> np.ndarray:
        """Translate a mask's ids to this dataset's class ids. Ignored pixels become 255."""
        is_ignored = (mask.ids == self.ignore_index) | (mask.ids < 0)
        return self._new_ids[np.where(is_ignored, IGNORE_LABEL, mask.ids).clip(max=IGNORE_LABEL)]

    def label_map(self, image: ImagePaths) -> np.ndarray:
        mask = self.masks[image]
        label_map = turned_upright(mask.read(self.ids_of(mask)), self._turns.get(image, 1))
        geo.mark_missing(label_map, image)
        return label_map

    def truth(self, index: int) -> np.ndarray:
        return self.label_map(self.file_list[index][0])

    def size_of(self, index: int) -> tuple[int, int]:
        width, height = self.masks[image := self.file_list[index][0]].size
        return (height, width) if self._turns.get(image, 1) > 4 else (width, height)

    def labels_key(self, index: int) -> Hashable:
        return self._new_ids.tobytes(), self.ignore_index

    def targets(self, index: int) -> dict[str, object]:
        label_map = self.label_map(self.file_list[index][0])
        return {"label_map": label_map, "unannotated": self.unannotated_ids(index)}

    def class_pixels(self) -> np.ndarray:
        totals = np.zeros(IGNORE_LABEL + 1, np.int64)
        for image in dict.fromkeys(entry[0] for entry in self.file_list):
            np.add.at(totals, self.ids_of(self.masks[image]), self.masks[image].counts)
        return totals

    def for_model(self, names: Sequence[str], ignore_index: int) -> "SegmentationDataset":
        """Return a copy, after checking that each mask value is a class or is ignored."""
        fitted = copy.copy(self)
        fitted.ignore_index = ignore_index
        fitted.labels = self.labels if self.has_names else list(names)
        count, wrong = len(fitted.labels), []
        for image in dict.fromkeys(entry[0] for entry in self.file_list):
            ids, meant = self.masks[image].ids, fitted.ids_of(self.masks[image])
            is_stray = ((meant >= count) & (meant < IGNORE_LABEL)) | (np.abs(ids) > IGNORE_LABEL)
            if len(stray := ids[(is_stray | (ids < -1)) & (ids != ignore_index)]):
                wrong.append(f"{self.masks[image].path} has {checks.first_few(stray, 3)}")
        if wrong:
            raise DataError(
                f"With {count} classes, mask values must be 0 to {count - 1}, or {ignore_index} to "
                f"ignore, but {checks.first_few(wrong, 5, '; ')}. Correct the masks, list every "
                "class (the background too), or set ignore_index. JPEG can't hold class ids."
            )
        return fitted

    def without_classes(self, names: Collection[str]) -> "SegmentationDataset":
        rest = copy.copy(self)
        ids = [number for number, name in enumerate(self.labels) if name in names]
        rest._new_ids = np.where(np.isin(self._new_ids, ids), IGNORE_LABEL, self._new_ids)
        return rest

    def with_labels(self, labels: Sequence[str]) -> "SegmentationDataset":
        if list(labels) == self.labels:
            return self
        renumbered = copy.copy(self)
        renumbered.labels = list(labels)
        is_unnamed = list(labels) == [str(number) for number in range(len(labels))]
        if not self.has_names or (is_unnamed and len(labels) == len(self.labels)):
            return renumbered.for_model(labels, self.ignore_index)
        present = self.class_pixels()
        if unknown := [n for i, n in enumerate(self.labels) if present[i] and n not in labels]:
            raise DataError(
                f"The model has no class {checks.first_few(map(repr, unknown))}. Its classes are "
                f"{checks.first_few(labels, 20)}."
            )
        table = np.arange(IGNORE_LABEL + 1)
        for old, name in enumerate(self.labels):
            table[old] = list(labels).index(name) if name in labels else IGNORE_LABEL
        renumbered._new_ids = table[self._new_ids]
        renumbered.unlisted = {*self.unlisted, *labels} - (set(self.labels) - set(self.unlisted))
        return renumbered

    def matched_to(self, training: Dataset) -> Dataset:
        """A small validation set may lack class 1, and so only look black and white."""
        matched: SegmentationDataset = self
        if self.white_is_class and isinstance(training, SegmentationDataset):  # noqa: SIM102
            if not training.white_is_class and training.class_pixels()[IGNORE_LABEL]:
                logging.warning("The training masks ignore 255, so the validation masks do too.")
                matched = copy.copy(self)
                matched._new_ids = np.where(self._new_ids == 1, IGNORE_LABEL, self._new_ids)
        matched = copy.copy(matched.with_labels(training.labels))
        matched.unlisted = ()  # a run's score counts every class that it learns
        return matched

    def check_trainable(self) -> None:
        pixels = self.class_pixels()[: len(self.labels)]
        if np.count_nonzero(pixels) < 2:
            raise DataError(
                "The training masks hold fewer than two classes, so there is nothing to learn. "
                f"Their values must be class ids; {IGNORE_LABEL} is ignored."
            )
        absent = [n for i, n in enumerate(self.labels) if not pixels[i] and i != self.ignore_index]
        if absent:
            logging.warning(f"These classes have no training pixels: {checks.first_few(absent)}.")


_UNSURE_TURN = (
    "These images are flipped by their EXIF tags. If their masks were drawn without that, "
    "pass upright=False to Compose (--no-upright)"
)
