"""What a dataset folder holds, for any task, and the split that is drawn where it has none."""

import collections
import dataclasses
import enum
import functools
import hashlib
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from paddlekit.data.context import ReadContext
from paddlekit.data.labels.annotations import check_classes, names_of, unknown_classes
from paddlekit.data.splits import copies, drawing
from paddlekit.data.splits.file_facts import ImageFiles
from paddlekit.data.splits.look_alikes import look_alikes
from paddlekit.data.splits.scenes import shots_of_one_scene
from paddlekit.data.splits.thumbnails import glances_at
from paddlekit.data.tabular.lists import clean_label, read_labels
from paddlekit.errors import DataError
from paddlekit.io.files import is_below
from paddlekit.io.imaging.images import own_path
from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted
from paddlekit.stored.paths import Roots, folder_names
from paddlekit.structures.skeleton import Skeleton

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Entry = tuple[Any, Any]  # an image or a pair, and its labels in the form that LabelKind gives


class LabelKind(enum.Enum):
    """What a format says of an image. Several tasks may learn from one kind."""

    CLASS = "one class for each image"  # a class id
    TAGS = "several classes for each image"  # a sorted tuple of class ids, which may be empty
    OBJECTS = "objects"  # an Annotation
    LABEL_MAP = "label maps"  # a mask, with the `ids` that it holds
    CONDITION = "good and defective images"  # a Condition, whose `ids` say which


@dataclasses.dataclass(frozen=True)
class FolderData:
    """`split_digest` is set if the val split was drawn from train."""

    context: ReadContext = dataclasses.field(compare=False, repr=False)
    root: Path
    layout: str
    kind: LabelKind
    labels: list[str]
    splits: dict[str, list[Entry]]
    split_digest: str | None = None
    category_ids: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)  # by split
    format: str = ""  # one of runtime.names.FORMATS
    has_polygons: bool = False  # the folder itself says that its outlines are no rotated boxes
    drafts: frozenset[ImageFiles] = (
        frozenset()
    )  # images whose labels are a model's: splits/drafts.py
    parts: tuple[Path, ...] = ()
    """The folders below `root` that were read as one, if there were several."""
    unannotated: Mapping[ImageFiles, frozenset[str]] = dataclasses.field(default_factory=dict)
    """The classes that an image has no labels for, because its folder never labelled them."""
    unsplit: frozenset[ImageFiles] = frozenset()
    """The training images of folders without a val split, while the other folders have one."""
    skeletons: Mapping[str, Skeleton] = dataclasses.field(default_factory=dict)
    """The points of each class that has any. It is empty unless objects have keypoints."""

    @property
    def roots(self) -> Roots:
        return self.parts or self.root

    @property
    def entries(self) -> list[Entry]:
        return [entry for part in self.splits.values() for entry in part]

    @property
    def needs_val(self) -> bool:
        """Whether val is drawn from train. Good images alone would score no anomaly detector."""
        lacks_val = bool(self.unsplit) or "val" not in self.splits
        return "train" in self.splits and lacks_val and self.kind is not LabelKind.CONDITION

    @property
    def scored_split(self) -> str:
        """The split that a model is scored on by default. It may be missing."""
        return "test" if self.kind is LabelKind.CONDITION and "val" not in self.splits else "val"

    @property
    def scored_splits(self) -> list[str]:
        """The names of the splits other than train."""
        return [split for split in self.splits if split != "train"]

    def without(self, images: Collection[ImageFiles], splits: Collection[str]) -> "FolderData":
        """Takes those images out of those splits, and drops a split that this leaves empty."""
        parts = {
            split: [entry for entry in part if split not in splits or entry[0] not in images]
            for split, part in self.splits.items()
        }
        kept = {split: part for split, part in parts.items() if part or not self.splits[split]}
        return dataclasses.replace(self, splits=kept)

    def with_targets(self, target_of: Callable[[Any, Any], Any]) -> "FolderData":
        """Returns a copy whose labels are `target_of(image, old_target)`."""
        splits = {
            split: [(image, target_of(image, target)) for image, target in part]
            for split, part in self.splits.items()
        }
        return dataclasses.replace(self, splits=splits)

    @property
    def is_split(self) -> bool:
        """Whether anything says which images are for training."""
        if list(self.splits) != ["train"] or list_files(self.root):
            return True
        return any(
            SPLIT_NAMES.get(word) == "train"
            for image, target in self.splits["train"][:1]
            for path in (own_path(image).parent, getattr(target, "source", None) or self.root)
            if path.is_relative_to(self.root)
            for word in re.findall("[a-z]+", path.relative_to(self.root).as_posix().lower())
        )

    def lot(self, image: ImageFiles, seed: int) -> bytes:
        """Returns a sort key from the path within the folder, so a split survives a move."""
        text = f"{seed}/{self._name(image)}"
        return hashlib.sha256(text.encode(errors="surrogateescape")).digest()

    def _name(self, image: ImageFiles) -> str:
        path = own_path(image)
        for root, start in self._starts.items():
            if is_below(path, root):
                return clean_label("/".join([*start, *path.parts[len(root.parts) :]]))
        return clean_label(path.as_posix())

    @functools.cached_property
    def _starts(self) -> dict[Path, list[str]]:
        """What the names of each folder's images start with."""
        named = zip(self.parts, folder_names(self.parts), strict=True)
        return {root: [name] for root, name in named} or {self.root: []}

    def stems(self, entries: Sequence[Entry]) -> list[str]:
        """Returns 'folder/stem' for each image, without the folders that only name its split."""

        def stem(image: ImageFiles) -> str:
            *folders, name = self._name(image).split("/")
            kept = [f for f in folders if f.lower().rstrip("0123456789_") not in SPLIT_NAMES]
            return "/".join([*kept, name.rpartition(".")[0] or name])

        return [stem(image) for image, _ in entries]

    def photos(self, entries: Sequence[Entry]) -> list[str]:
        """Returns a name for each image, which it shares only with its copies and look-alikes."""
        images = [image for image, _ in entries]
        if self.kind is LabelKind.CONDITION:  # good parts are meant to look alike
            return copies.photos(self.stems(entries), copies.identical(images))
        strata = [target if self.kind is LabelKind.CLASS else None for _, target in entries]
        glances = glances_at(images)

        def names() -> list[str]:
            groups = copies.identical(images) + look_alikes(images, strata, glances)
            photos = copies.photos(stems := self.stems(entries), groups)
            shots = shots_of_one_scene(glances, photos, strata)
            return copies.photos(stems, groups + shots) if shots else photos

        return glances.remembered("photos", (str(self.root), strata), names)

    def classes_of(self, target: Any) -> list[Any]:
        """Lists the classes in one image's labels, each once: names for objects, else ids."""
        if self.kind is LabelKind.CLASS:
            return [target]
        if self.kind is LabelKind.TAGS:
            return list(target)
        if self.kind is LabelKind.OBJECTS:
            return sorted({item.name for item in target.objects})
        return sorted(set(target.ids))

    def class_names(self, target: Any) -> set[str]:
        """Names the classes in one image's labels."""
        if self.kind is LabelKind.OBJECTS:
            return set(self.classes_of(target))
        return {self.labels[n] for n in self.classes_of(target) if 0 <= n < len(self.labels)}

    def strata(self, entries: Sequence[Entry]) -> list[Hashable]:
        """Returns the rarest class in each image."""
        classes = [self.classes_of(target) for _, target in entries]
        counts = collections.Counter(name for names in classes for name in names)
        return [min(names, key=counts.__getitem__, default=None) for names in classes]

    def with_val_split(self, seed: int, settled: Mapping[int, bool] | None = None) -> "FolderData":
        """Where there is no val split, hold out a share of each class, chosen by `seed`.

        `settled` says of positions in the train split whether they must be held out.
        """
        if not self.needs_val:
            return self
        if self.unsplit:
            return self._with_more_val(seed, settled or {})
        train = self.splits["train"]
        draws = self._draws(seed, settled)
        held_out, photos = next((d for d in draws if 0 < len(d[0]) < len(train)), (set(), []))
        report_grouping(photos)
        splits = {**self.splits, "train": [e for n, e in enumerate(train) if n not in held_out]}
        if held_out:
            splits["val"] = [train[number] for number in sorted(held_out)]
        digest = digest_of_lots(self.lot(image, seed) for image, _ in train)
        return dataclasses.replace(self, splits=splits, split_digest=digest)

    def _with_more_val(self, seed: int, settled: Mapping[int, bool]) -> "FolderData":
        """Adds a share of the `unsplit` images to val. The other images keep their sides."""
        train = self.splits["train"]
        free = [number for number, (image, _) in enumerate(train) if image in self.unsplit]
        rest = dataclasses.replace(self, unsplit=frozenset())
        if not free:
            return rest
        drawn = dataclasses.replace(rest, splits={"train": [train[n] for n in free]})
        sides = {place: settled[number] for place, number in enumerate(free) if number in settled}
        drawn = drawn.with_val_split(seed, sides)
        if not (held_out := drawn.splits.get("val")):
            return rest
        rest = rest.without({image for image, _ in held_out}, ["train"])
        splits = {**rest.splits, "val": [*rest.splits.get("val", ()), *held_out]}
        return dataclasses.replace(rest, splits=splits, split_digest=drawn.split_digest)

    def _draws(
        self, seed: int, settled: Mapping[int, bool] | None
    ) -> Iterator[tuple[set[int], list[str]]]:
        """Yields sets of val positions, each with the names by which the images were drawn.

        The best comes first. The later ones are for data in which that leaves a side empty.
        """
        train = self.splits["train"]
        photos, classes = self.photos(train), [self.classes_of(target) for _, target in train]
        drafts = {number: False for number, (image, _) in enumerate(train) if image in self.drafts}
        if settled:
            yield drawing.held_out(photos, classes, seed, {**settled, **drafts}), photos
        for names in (photos, [self._name(image) for image, _ in train]):
            yield drawing.held_out(names, classes, seed, drafts), names
            if self.kind is not LabelKind.CLASS:
                # Each image has a class of its own, but they may share the others.
                yield drawing.one_of(names, seed, drafts), names


def report_grouping(photos: Iterable[Hashable]) -> None:
    """Say what a split has kept together, given the photo of each image."""
    if sizes := [size for size in collections.Counter(photos).values() if size > 1]:
        logging.info(
            f"{sum(sizes)} images are copies or look-alikes, in {counted(len(sizes), 'group')}. "
            "Each group stays on one side of the split."
        )


def digest_of_lots(lots: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(set(lots)))).hexdigest()[:16]


def by_split(names: dict[Path, str]) -> dict[str, Path]:
    """Maps each split to the path whose name means it."""
    found: dict[str, Path] = {}
    for path, name in names.items():
        if name in SPLIT_NAMES and found.setdefault(SPLIT_NAMES[name], path) != path:
            raise DataError(
                f"{found[SPLIT_NAMES[name]]} and {path} could both be the {SPLIT_NAMES[name]} "
                "split. Rename one of them."
            )
    return found


def _text_files(root: Path) -> list[Path]:
    return sorted(p for p in root.glob("*.[tT][xX][tT]") if p.is_file())


def list_files(root: Path) -> dict[str, Path]:
    """Finds each split's list in `root`. Splitting tools leave unused splits' lists empty."""
    stems = {path: path.stem.lower() for path in _text_files(root)}
    lists = by_split({path: stem.removesuffix("_list") for path, stem in stems.items()})
    lists = lists or by_split({path: stem.removesuffix("_frames") for path, stem in stems.items()})
    return {split: path for split, path in lists.items() if split == "train" or path.stat().st_size}


def listed_labels(context: ReadContext, root: Path) -> list[str] | None:
    for name in ("labels.txt", "label_list.txt", "classes.txt"):
        for path in _text_files(root):
            if path.name.lower() == name:
                return read_labels(context, path)
    return None


def with_boxes(
    context: ReadContext, root: Path, layout: str, labels: list[str], splits: dict[str, list[Entry]]
) -> FolderData:
    if context.is_scored:
        named = {item.name for part in splits.values() for _, own in part for item in own.objects}
        labels = [*labels, *unknown_classes(sorted(named), labels, context.unlisted)]
    if not labels:
        raise DataError(f"The annotations in {root} have no boxes. Label some objects.")
    for image, annotation in splits.get("val", ()):
        with context.reading(image):
            place = f"The annotation of {image}"
            check_classes(names_of(annotation.objects), labels, place, context.unlisted)
    return FolderData(context, root, layout, LabelKind.OBJECTS, labels, splits)
