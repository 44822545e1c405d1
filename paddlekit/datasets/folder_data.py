"""What a dataset folder holds, for any task, and the split that is drawn where it has none."""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from paddlekit.datasets.base import Dataset
from paddlekit.datasets.detection import DetectionDataset
from paddlekit.datasets.imagenet import ClassificationDataset
from paddlekit.datasets.lists import clean_label, read_labels
from paddlekit.datasets.segmentation import SegmentationDataset, first_path
from paddlekit.errors import DataError
from paddlekit.transforms.base import Chain

VAL_SHARE = 0.2
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Entry = tuple[Any, Any]  # an image or a pair, and its class id, Annotation or mask


@dataclasses.dataclass(frozen=True)
class FolderData:
    """`split_digest` is set if the val split was drawn from train."""

    root: Path
    layout: str
    model_type: str
    labels: list[str]
    splits: dict[str, list[Entry]]
    split_digest: str | None = None
    category_ids: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)  # by split
    format: str = ""  # a key of layouts.FORMATS

    def dataset(
        self,
        entries: Sequence[Entry],
        transforms: Chain,
        shuffle: bool = False,
        split: str = "train",
        tile: int | None = None,
    ) -> Dataset:
        if self.model_type == "detector":
            ids = self.category_ids.get(split) or self.category_ids.get("train")
            return DetectionDataset(
                entries, self.labels, transforms, shuffle=shuffle, category_ids=ids
            )
        if self.model_type == "segmenter":
            whole = SegmentationDataset(entries, self.labels, transforms, shuffle=shuffle)
            return whole if tile is None else whole.in_tiles(tile)
        return ClassificationDataset(entries, self.labels, transforms, shuffle=shuffle)

    @property
    def entries(self) -> list[Entry]:
        return [entry for part in self.splits.values() for entry in part]

    @property
    def is_split(self) -> bool:
        """Whether anything says which images are for training."""
        if list(self.splits) != ["train"] or list_files(self.root):
            return True
        return any(
            SPLIT_NAMES.get(word) == "train"
            for image, target in self.splits["train"][:1]
            for path in (first_path(image).parent, getattr(target, "source", None) or self.root)
            if path.is_relative_to(self.root)
            for word in re.findall("[a-z]+", path.relative_to(self.root).as_posix().lower())
        )

    def lot(self, image: Any, seed: int) -> bytes:
        """By name within the folder, so that a split survives a move to another machine."""
        path = first_path(image)
        name = path.relative_to(self.root) if path.is_relative_to(self.root) else path
        text = f"{seed}/{clean_label(name.as_posix())}"
        return hashlib.sha256(text.encode(errors="surrogateescape")).digest()

    def strata(self, entries: Sequence[Entry]) -> list[Hashable]:
        """For each image, its class, or the rarest one in it."""
        targets = [target for _, target in entries]
        if self.model_type == "classifier":
            return targets
        classes = [
            sorted({o.name for o in t.objects} if self.model_type == "detector" else set(t.ids))
            for t in targets
        ]
        counts = collections.Counter(name for names in classes for name in names)
        return [min(names, key=counts.__getitem__, default=None) for names in classes]

    def with_val_split(self, seed: int) -> "FolderData":
        """Where there is no val split, hold out a share of each class, chosen by `seed`."""
        if "val" in self.splits or "train" not in self.splits:
            return self

        train = self.splits["train"]
        lots = {path: self.lot(path, seed) for path, _ in train}
        by_stratum = collections.defaultdict(set)
        for (path, _), stratum in zip(train, self.strata(train), strict=True):
            by_stratum[stratum].add(path)
        held_out = set()
        for paths in by_stratum.values():
            count = min(len(paths) - 1, max(1, round(VAL_SHARE * len(paths))))
            held_out.update(sorted(paths, key=lots.__getitem__)[:count])
        if not held_out and len(lots) > 1 and self.model_type != "classifier":
            # Each image has a rarest class of its own, but they may share the others.
            held_out = set(
                sorted(lots, key=lots.__getitem__)[: max(1, round(VAL_SHARE * len(lots)))]
            )
        splits = {**self.splits, "train": [entry for entry in train if entry[0] not in held_out]}
        if held_out:
            splits["val"] = [entry for entry in train if entry[0] in held_out]
        digest = hashlib.sha256(b"".join(sorted(lots.values()))).hexdigest()[:16]
        return dataclasses.replace(self, splits=splits, split_digest=digest)


def by_split(names: dict[Path, str]) -> dict[str, Path]:
    """The paths whose names are those of splits."""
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
    """Each split's list in `root`. Splitting tools write empty ones for splits that aren't used."""
    lists = by_split({path: path.stem.lower().removesuffix("_list") for path in _text_files(root)})
    return {split: path for split, path in lists.items() if split == "train" or path.stat().st_size}


def listed_labels(root: Path) -> list[str] | None:
    for name in ("labels.txt", "label_list.txt", "classes.txt"):
        for path in _text_files(root):
            if path.name.lower() == name:
                return read_labels(path)
    return None
