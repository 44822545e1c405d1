"""One walk through a dataset folder, and the questions that the readers ask about its files."""

import collections
from collections.abc import Iterable, Sequence
from pathlib import Path

from paddlekit.core.files import find_files
from paddlekit.core.images import SUFFIXES, only_images
from paddlekit.data import problems
from paddlekit.data.folder_data import Entry, list_files
from paddlekit.data.lists import clean_label, find_listed_file, folded, read_pairs
from paddlekit.data.pairing import Pairs, closest, shared_start, split_of, split_pairs
from paddlekit.errors import DataError
from paddlekit.utils.text import numbered_lines

_OTHER_SUFFIXES = (
    ".npy",
    ".xml",
    ".json",
    ".txt",
    ".yaml",
    ".yml",
    ".names",
    ".labels",
    ".csv",
    ".tsv",
)
_LONGEST_NAME = 4096


class Survey:
    def __init__(self, root: Path) -> None:
        self.root, self.lists = root, list_files(root)
        self.first_lines = [
            line for path in self.lists.values() for _, line in numbered_lines(path)[:1]
        ]
        self._files = find_files(root, {*SUFFIXES, *_OTHER_SUFFIXES})
        self.images = only_images(self._files)
        self._by_stem = collections.defaultdict(list)
        for path in self.images:
            self._by_stem[folded(path.stem)].append(path)

    def files(self, *suffixes: str) -> list[Path]:
        return [path for path in self._files if str(path).lower().endswith(suffixes)]

    def lists_end_in(self, suffix: str) -> bool:
        return any(line.lower().rstrip("\"'").endswith(suffix) for line in self.first_lines)

    def images_named(self, stem: str) -> list[Path]:
        """In that case of letters if there are such, and else in any."""
        found = self._by_stem.get(folded(stem), [])
        if len(found) < 2:
            return found
        return [p for p in found if clean_label(p.stem) == clean_label(stem)] or found

    def image_of(self, annotation: Path) -> Path | None:
        """The image of an annotation's name. Some tools write a.jpg.json for a.jpg."""
        stem = annotation.stem
        candidates = self.images_named(stem) or [
            image for image in self.images_named(Path(stem).stem) if image.name == stem
        ]
        # VOC keeps masks under the photos' names.
        photos = [p for p in candidates if not p.parent.name.lower().startswith("segmentation")]
        if len(photos) < 2:
            return photos[0] if photos else None
        return closest(self.root, annotation, split_of(self.root, annotation), photos)

    def pair(self, files: Iterable[Path], kind: str) -> Pairs:
        found = {path: self.image_of(path) for path in files}
        lone = [path for path, image in found.items() if image is None]
        problems.notice(f"Not using {kind} files with no image of their name", lone)
        return [(image, path) for path, image in found.items() if image]

    def others_beside(self, images: Iterable[Path]) -> list[Path]:
        known = set(images)
        folders = {image.parent for image in known}
        return [path for path in self.images if path.parent in folders and path not in known]

    def locate(self, source: Path, written: str) -> Path | None:
        """The image that `source` means by a path from another machine."""
        parts = folded(written).replace("\\", "/").split("/")

        def shared_tail(image: Path) -> int:
            return shared_start(parts[::-1], folded(image.as_posix()).split("/")[::-1])

        name = written.replace("\\", "/").rpartition("/")[2]
        named = self.images_named(name.rpartition(".")[0] or name)
        if len(named) == 1 and folded(named[0].name) == parts[-1]:
            return named[0]
        if longest := max(map(shared_tail, named), default=0):
            candidates = [image for image in named if shared_tail(image) == longest]
            return closest(self.root, source, split_of(self.root, source, True), candidates)
        return find_listed_file(source.parent, written)

    def find_image(self, source: Path, written: str) -> Path | None:
        """As `locate`, where the name may lack its ending."""
        if not written or len(written) > _LONGEST_NAME:
            return None
        if Path(written).suffix.lower() in (*SUFFIXES, ".npy"):
            return self.locate(source, written)
        candidates = self.images_named(written.replace("\\", "/").rpartition("/")[2])
        suffixes = dict.fromkeys(image.suffix for image in candidates)
        return next(filter(None, (self.locate(source, written + s) for s in suffixes)), None)

    def into_splits(
        self, entries: Sequence[Entry], sources: Sequence[Path], stated: Sequence[str | None] = ()
    ) -> dict[str, list[Entry]]:
        """By list files; else as `stated` for each; else by the folders of it or its source."""
        by_image: dict[Path, Entry] = {}
        first_source: dict[Path, Path] = {}
        for entry, source in zip(entries, sources, strict=True):
            if by_image.setdefault(entry[0], entry)[1] != entry[1]:
                raise DataError(
                    f"{entry[0]} is labelled twice, in {first_source[entry[0]]} and {source}. "
                    "Keep one of the two."
                )
            first_source[entry[0]] = source
        if any(stated) and not self.lists:
            splits = collections.defaultdict(list)
            for entry, split in zip(entries, stated, strict=True):
                splits[split or split_of(self.root, entry[0]) or "train"].append(entry)
            return dict(splits)
        if self.lists_end_in(".json"):
            pairs = {split: read_pairs(self.root, path) for split, path in self.lists.items()}
        else:
            pairs = split_pairs(self.root, "Main", self.lists, list(first_source.items()))
        found = {
            split: [by_image[image] for image, _ in part if image in by_image]
            for split, part in pairs.items()
        }
        used = {image for part in found.values() for image, _ in part}
        problems.notice("Not using images that no list names", sorted(by_image.keys() - used))
        return found
