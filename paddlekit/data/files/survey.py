"""One walk through a dataset folder, and the questions that the readers ask about its files."""

import collections
import functools
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.files import roles
from paddlekit.data.files.pairing import Namesakes, Pairs, split_of, split_pairs
from paddlekit.data.labels.folder_data import Entry, list_files
from paddlekit.data.tabular.lists import clean_label, find_listed_file, folded, read_pairs
from paddlekit.errors import DataError
from paddlekit.io.files import Tree, by_folder, walk
from paddlekit.io.imaging.images import SUFFIXES, only_images
from paddlekit.runtime.memory import uncollected
from paddlekit.stored.outputs import is_output

TAKE_IN = "If images were added after `paddlekit split`, run it again with --overwrite."
_LONGEST_NAME = 4096

Labelled = tuple[Entry, Path, str | None]  # with its label file, and any split that this states


def name_unlisted(context: ReadContext, images: Iterable[Path], lists: Mapping[str, Path]) -> None:
    which = f"The lists are {', '.join(map(str, lists.values()))}. " if lists else ""
    context.notice("Not using images that no list names", images, which + TAKE_IN)


def _is_among_vocs_masks(image: Path) -> bool:
    return "".join(image.parts[-2:-1]).lower().startswith("segmentation")


class Survey:
    """The files below a dataset's folder, with the context in which they are read."""

    @uncollected()
    def __init__(self, root: Path, context: ReadContext, tree: Tree | None = None) -> None:
        self.root, self.context, self.tree = root, context, tree or walk(root)
        self.outputs: list[Path] = []  # what paddlekit itself wrote is no data
        self._by_suffix: dict[str, list[Path]] = collections.defaultdict(list)
        for path in self.tree.files:
            (self.outputs if is_output(path) else self._by_suffix[path.suffix.lower()]).append(path)
        self.images = only_images(self.files(*SUFFIXES, ".npy"))
        self._by_stem = collections.defaultdict(list)
        for path in self.images:
            self._by_stem[folded(path.stem)].append(path)
        self._namesakes: dict[tuple[str, ...], Namesakes] = {}

    @functools.cached_property
    def lists(self) -> dict[str, Path]:
        return list_files(self.root) if self.context.follows_lists else {}

    @functools.cached_property
    def first_lines(self) -> list[str]:
        return [line for path in self.lists.values() for _, line in self.context.lines(path)[:1]]

    def below(self, folder: Path) -> "Survey":
        """Returns the survey of a folder within this one, without walking it again."""
        depth = len(folder.parts)
        files = [path for path in self.tree.files if path.parts[:depth] == folder.parts]
        return Survey(folder, self.context, Tree(files))

    def add_name(self, stem: str, image: Path) -> None:
        """Lets label files with that stem mean this image too."""
        if image not in self._by_stem[folded(stem)][-1:] and folded(stem) != folded(image.stem):
            self._by_stem[folded(stem)].append(image)

    def files(self, *suffixes: str) -> list[Path]:
        found = (path for suffix in set(suffixes) for path in self._by_suffix.get(suffix, ()))
        return sorted(found, key=Path.as_posix)

    def lists_end_in(self, suffix: str) -> bool:
        return any(line.lower().rstrip("\"'").endswith(suffix) for line in self.first_lines)

    def listed_pairs(self) -> dict[str, Pairs]:
        return {s: read_pairs(self.context, self.root, path) for s, path in self.lists.items()}

    def images_named(self, stem: str) -> Sequence[Path]:
        """Finds the images with this stem. Other cases of letters count if none has this one."""
        found = self._by_stem.get(folded(stem), [])
        return found if len(found) < 2 else self._named(stem).images

    @functools.cached_property
    def padded_stems(self) -> dict[str, str]:
        """Maps `7` to the stem `0007`, if no other fits, as spreadsheets drop the zeros."""
        stems = collections.defaultdict(list)
        for stem in filter(str.isdecimal, self._by_stem):
            stems[stem.lstrip("0") or "0"].append(stem)
        return {number: same[0] for number, same in stems.items() if len(same) == 1}

    def _named(self, stem: str) -> Namesakes:
        if (stem,) not in self._namesakes:
            found = self._by_stem.get(folded(stem), [])
            exact = [path for path in found if clean_label(path.stem) == clean_label(stem)]
            self._namesakes[stem,] = Namesakes(self.root, exact or found)
        return self._namesakes[stem,]

    def images_for(self, stem: str) -> Sequence[Path]:
        """Finds the images for a label file's stem. Some tools write a.jpg.json for a.jpg."""
        named = self.images_named
        return named(stem) or [image for image in named(Path(stem).stem) if image.name == stem]

    def _photos_of(self, stem: str) -> Namesakes:
        """VOC keeps masks under the photos' names."""
        if (stem, "photos") not in self._namesakes:
            photos = [p for p in self.images_for(stem) if not _is_among_vocs_masks(p)]
            plain = [p for p in photos if len(photos) > 1 and not self._may_be_mask(p)]
            self._namesakes[stem, "photos"] = Namesakes(self.root, plain or photos)
        return self._namesakes[stem, "photos"]

    def _may_be_mask(self, path: Path) -> bool:
        folders = path.parts[len(self.root.parts) : -1]
        is_named = path.suffix.lower() == ".png" and any(map(roles.names_masks, folders))
        return is_named and roles.is_flat(path)

    def image_of(self, annotation: Path) -> Path | None:
        """Finds the image that has an annotation file's name."""
        named = self.images_named(annotation.stem)
        if len(named) == 1 and not _is_among_vocs_masks(named[0]):  # as for nearly all files
            return named[0]
        photos = self._photos_of(annotation.stem)
        if len(photos.images) < 2:
            return photos.images[0] if photos.images else None
        return photos.closest(annotation, split_of(self.root, annotation))

    def pair(self, files: Iterable[Path], kind: str) -> Pairs:
        found = {path: self.image_of(path) for path in files}
        lone = [path for path, image in found.items() if image is None]
        self.context.notice(f"Not using {kind} files with no image of their name", lone)
        return [(image, path) for path, image in found.items() if image]

    def others_than(self, named: Container[Path]) -> list[Path]:
        return [image for image in self.images if image not in named]

    def others_beside(self, images: Iterable[Path]) -> list[Path]:
        known = set(images)
        folders = by_folder(known)
        return [path for path in self.images if path not in known and path.parent in folders]

    def locate(self, source: Path, written: str) -> Path | None:
        """Finds the image that the file `source` means by a path, perhaps from another machine."""
        parts = written.replace("\\", "/").split("/")
        stem = parts[-1].rpartition(".")[0] or parts[-1]
        named = self.images_named(stem)
        if len(named) == 1 and folded(named[0].name) == folded(parts[-1]):
            return named[0]
        if named and (alike := self._named(stem).ending_like(parts)):
            return alike.closest(source, split_of(self.root, source, True))
        return find_listed_file(source.parent, written)

    def find_image(self, source: Path, written: str) -> Path | None:
        """Does as `locate`, but the written name may lack its suffix."""
        if not written or len(written) > _LONGEST_NAME:
            return None
        if Path(written).suffix.lower() in (*SUFFIXES, ".npy"):
            return self.locate(source, written)
        stem = written.replace("\\", "/").rpartition("/")[2]
        named = self.images_named(stem)
        suffixes = self._named(stem).suffixes if len(named) > 1 else [i.suffix for i in named]
        return next(filter(None, (self.locate(source, written + s) for s in suffixes)), None)

    def into_splits(self, labelled: Sequence[Labelled]) -> dict[str, list[Entry]]:
        """Splits entries by list files, or else as stated, or else by their files' folders."""
        by_image: dict[Path, Entry] = {}
        first_source: dict[Path, Path] = {}
        for entry, source, _ in labelled:
            if by_image.setdefault(entry[0], entry)[1] != entry[1]:
                raise DataError(
                    f"{entry[0]} is labelled twice, in {first_source[entry[0]]} and {source}. "
                    "Keep one of the two."
                )
            first_source[entry[0]] = source
        if any(split for _, _, split in labelled) and not self.lists:
            splits = collections.defaultdict(list)
            for entry, _, split in labelled:
                splits[split or split_of(self.root, entry[0]) or "train"].append(entry)
            return dict(splits)
        if self.lists_end_in(".json"):
            pairs = self.listed_pairs()
        else:
            pairs = split_pairs(
                self.context, self.root, "Main", self.lists, list(first_source.items())
            )
        found = {
            split: [by_image[image] for image, _ in part if image in by_image]
            for split, part in pairs.items()
        }
        used = {image for part in found.values() for image, _ in part}
        name_unlisted(self.context, sorted(by_image.keys() - used), self.lists)
        return found
