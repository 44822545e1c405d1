"""Label maps from objects' shapes, and objects from label maps."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from paddlekit.data.evidence.class_names import listed_spelling
from paddlekit.data.labels.annotations import Annotation, Object, Repairs, box_outline
from paddlekit.data.labels.folder_data import Entry, FolderData, LabelKind
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.errors import DataError
from paddlekit.io.imaging.label_maps import class_pixels
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import IGNORE_LABEL

IGNORED = "__ignore__"
BACKGROUNDS = ("_background_", "background", "__background__")


@dataclasses.dataclass(frozen=True, eq=False)
class PaintedMask:
    """A label map, kept as runs along its rows."""

    path: Path
    size: tuple[int, int]
    ids: np.ndarray
    counts: np.ndarray
    places: np.ndarray  # of each run, in `ids`
    lengths: np.ndarray

    @classmethod
    def of(cls, plane: np.ndarray, path: Path) -> "PaintedMask":
        flat, counts = plane.ravel(), class_pixels(plane)
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
        ids, lengths = np.flatnonzero(counts), np.diff(starts, append=len(flat))
        places = np.searchsorted(ids, flat[starts]).astype(np.uint8)
        size = plane.shape[1], plane.shape[0]
        return cls(path, size, ids, counts[ids], places, lengths.astype(np.uint32))

    def read(self, ids: np.ndarray) -> np.ndarray:
        return np.repeat(ids.astype(np.uint8)[self.places], self.lengths).reshape(self.size[::-1])


def _painted(
    entry: Entry, ids: dict[str, int], with_outlines: bool, repairs: Repairs
) -> np.ndarray:
    image, annotation = entry
    plane = np.zeros(annotation.size[::-1], np.uint8)
    for item in annotation.objects:
        is_turned = annotation.turned_by if item.segmentation else None  # a box is upright already
        item = item._replace(segmentation=item.segmentation or box_outline(item.box))
        alone = Annotation(annotation.size, [item], turned_by=is_turned)
        name = item.name if item.name in ids else listed_spelling(item.name, ids)
        # The readers have refused every unlisted class but those that are to be ignored.
        value = IGNORE_LABEL if name is None else ids[name]
        for read in with_read_masks(alone, str(image), repairs).objects:
            if with_outlines and not is_turned and isinstance(item.segmentation, list):
                canvas = Image.new("1", annotation.size)
                ImageDraw.Draw(canvas).polygon(item.segmentation[0], outline=1, fill=1)
                plane[np.asarray(canvas)] = value
            else:
                patch = read.segmentation.patch()
                plane[patch.window][patch.pixels > 0] = value
    return plane


def _starts_filled(annotation: Annotation) -> bool:
    """Tells whether the first polygon is the whole image, as in drafts with no background."""
    whole = box_outline((0, 0, *annotation.size))
    return any(item.segmentation == whole for item in annotation.objects[:1])


def as_label_maps(
    found: FolderData, with_outlines: bool = False, may_be_empty: bool = False
) -> FolderData:
    """Later objects cover earlier ones. `with_outlines` fills polygons as LabelMe does."""
    named = (name for name in found.labels if name.lower() in BACKGROUNDS)
    is_covered = all(_starts_filled(annotation) for _, annotation in found.entries)
    background = [] if is_covered else [next(named, "background")]
    labels = list(dict.fromkeys([*background, *found.labels]))
    if len(labels) > IGNORE_LABEL:
        raise DataError(
            f"{found.root} has {len(labels)} classes. A label map holds {IGNORE_LABEL}."
        )
    objects = [item for _, entry in found.entries for item in entry.objects]
    if not any(item.segmentation for item in objects) and (objects or not may_be_empty):
        raise DataError(
            f"{found.root} has no masks, only boxes. Outline the objects, or put masks in a folder "
            "`masks`, under their images' names."
        )
    ids, repairs = {name: n for n, name in enumerate(labels) if name != IGNORED}, Repairs()
    splits: dict[str, list[Entry]] = {split: [] for split in found.splits}
    for split, part in found.splits.items():
        for image, annotation in part:
            with found.context.reading(source := annotation.source or image, found.layout):
                if not all(item.segmentation for item in annotation.objects):
                    repairs.note("Boxes without a mask are filled", source)
                plane = _painted((image, annotation), ids, with_outlines, repairs)
                splits[split].append((image, PaintedMask.of(plane, source)))
    repairs.report(found.context)
    return dataclasses.replace(found, kind=LabelKind.LABEL_MAP, labels=labels, splits=splits)


def regions_of(label_map: np.ndarray, labels: Sequence[str]) -> Annotation:
    """Each connected region of a class but the first is an object."""
    size, objects = (label_map.shape[1], label_map.shape[0]), []
    for number in np.flatnonzero(class_pixels(label_map)[1 : len(labels)]) + 1:
        _, regions, facts, _ = cv2.connectedComponentsWithStats((label_map == number).view("u1"))
        for region, (x, y, width, height, area) in enumerate(facts.tolist()[1:], 1):
            patch = Patch(x, y, regions[y : y + height, x : x + width] == region)
            mask = RLE.of_patch(patch, size).to_coco()
            box = tuple(map(float, patch.box))
            objects.append(Object(labels[int(number)], box, area=area, segmentation=mask))
    return Annotation(size, objects)
