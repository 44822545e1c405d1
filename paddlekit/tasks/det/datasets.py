"""Images with a box, and perhaps a mask, for each object."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from paddlekit.data.labels.annotations import Annotation, Repairs, box_outline
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import as_text, find_images, own_path, size_and_orientation
from paddlekit.paddlex.transforms.det import ArrangeMaskRCNN
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.counting.nodata import labels_within_data

if TYPE_CHECKING:
    from faster_coco_eval import COCO

Entry = tuple[Path, Annotation]


class DetectionDataset(Dataset):
    """Images with their Annotations. An image without objects is kept, as background."""

    model_type = "detector"
    default_metric = "COCO"
    _gives_masks = False

    def __init__(
        self,
        entries: Sequence[Entry],
        labels: Sequence[str],
        transforms: Chain | None,
        num_workers: int | str = "auto",
        buffer_size: int = 16,
        parallel_method: str = "process",
        shuffle: bool = False,
        *,
        category_ids: Mapping[str, int] | None = None,
    ) -> None:
        """`category_ids` are the file's own, in which results are written."""
        if len(set(labels)) < len(labels):
            repeated = {name for name in labels if labels.count(name) > 1}
            raise DataError(f"The labels repeat {checks.first_few(repeated)}. List each once.")
        known = dict.fromkeys(labels)
        distinct = {(path, id(own)): (path, own) for path, own in entries}  # A recipe repeats them.
        fitted = {
            key: labels_within_data(path, own.with_labels(known, path))
            for key, (path, own) in distinct.items()
        }
        entries = [(path, fitted[path, id(own)]) for path, own in entries]
        upright = getattr(transforms, "upright", True)
        file_list = [[as_text(p), a if upright else a.as_stored or a] for p, a in entries]
        super().__init__(
            file_list, list(labels), transforms, num_workers, buffer_size, parallel_method, shuffle
        )
        self._own_ids = dict(category_ids or {name: n for n, name in enumerate(labels, 1)})
        self._supercategories: dict[str, str] = {}

    @property
    def category_ids(self) -> list[int]:
        """The COCO id of each label. Labels that the file lacks are numbered after its last."""
        spare = max(self._own_ids.values(), default=0) + 1
        return [self._own_ids.get(name, spare + n) for n, name in enumerate(self.labels)]

    def targets(self, index: int) -> dict[str, Any]:
        annotation = self.file_list[index][1]
        objects = [item for item in annotation.objects if not item.crowd]
        ignored = [*annotation.ignored, *(item.box for item in annotation.objects if item.crowd)]
        boxes = np.array([item.box for item in objects], np.float32).reshape(-1, 4)
        classes = np.array([self.labels.index(item.name) for item in objects], np.int64)
        masks = mask_array(Mask(o.segmentation) for o in objects) if self._gives_masks else None
        return {
            "instances": Instances(boxes, classes, masks),
            "ignored": np.array(ignored, np.float32).reshape(-1, 4),
            "unannotated": self.unannotated_ids(index),
        }

    def size_of(self, index: int) -> tuple[int, int]:
        return self.file_list[index][1].size

    def unlike_indices(self, count: int) -> list[int]:
        rows = [(*entry.size, len(entry.objects)) for _, entry in self.file_list]
        width, height, objects = np.array(rows, float).T
        measures = np.array([width, height, width / height, height / width, objects])
        return sorted({*super().unlike_indices(count), *measures.argmax(axis=1).tolist()})

    def with_masks(self) -> "DetectionDataset":
        """Return a copy whose objects have masks. They are read only now, to spare detectors."""
        if self._gives_masks:
            return self
        masked, repairs = copy.copy(self), Repairs()
        masked.file_list, masked._gives_masks = [], True
        read: dict[int, Annotation] = {}  # A recipe lists an image several times.
        for path, annotation in logging.with_progress(self.file_list, "Reading masks"):
            if id(annotation) not in read:
                read[id(annotation)] = with_read_masks(annotation, path, repairs)
            masked.file_list.append([path, read[id(annotation)]])
        repairs.report(self.context)
        return masked

    def generator(
        self, batch_size: int = 1, drop_last: bool = True
    ) -> Callable[[], Iterator[list[tuple[Any, ...]]]]:
        wants_masks = isinstance(self.transforms.transforms[-1], ArrangeMaskRCNN)
        has_masks = any(o.segmentation for _, entry in self.file_list for o in entry.objects)
        source = self.with_masks() if wants_masks and has_masks else self
        return Dataset.generator(source, batch_size, drop_last)

    def without_classes(self, names: Collection[str]) -> Dataset:
        rest = copy.copy(self)
        rest.file_list = [
            [path, replace(found, objects=[o for o in found.objects if o.name not in names])]
            for path, found in self.file_list
        ]
        return rest

    def ignoring(self, names: Collection[str]) -> Dataset:
        rest = copy.copy(self)
        rest.file_list = [[path, found.ignoring(names)] for path, found in self.file_list]
        rest.labels = [name for name in self.labels if name not in names]
        return rest

    def with_labels(self, labels: Sequence[str]) -> Dataset:
        if list(labels) == self.labels:
            return self
        renumbered = copy.copy(self)
        renumbered.file_list = [
            [path, annotation.with_labels(labels, path), *rest]
            for path, annotation, *rest in self.file_list
        ]
        renumbered.labels = list(labels)
        return renumbered

    def check_trainable(self) -> None:
        present = {
            o.name for _, annotation in self.file_list for o in annotation.objects if not o.crowd
        }
        if not present:
            has_crowds = any(annotation.objects for _, annotation in self.file_list)
            raise DataError(
                "Every box of the training set is marked iscrowd, and crowds are not trained on. "
                "Set iscrowd to 0 for single objects."
                if has_crowds
                else "The training set has no boxes. Check its annotations."
            )
        if all(
            max(item.box) <= 2 for _, annotation in self.file_list for item in annotation.objects
        ):
            raise DataError(
                "Every box lies in the image's first pixels, as shares from 0 to 1 would. "
                "Write them in pixels."
            )
        if absent := [name for name in self.labels if name not in present]:
            logging.warning(f"These classes have no training boxes: {checks.first_few(absent)}.")

    def add_negative_samples(self, image_dir: PathLike) -> None:
        """Add the images below `image_dir` as background."""
        known = {own_path(entry[0]).resolve() for entry in self.file_list}
        paths = find_images(Path(image_dir))
        if not paths:
            raise DataError(f"{image_dir} holds no images. Check the path.")
        new = [path for path in paths if path.resolve() not in known]
        if len(new) < len(paths):
            logging.warning(
                f"{len(paths) - len(new)} images in {image_dir} are in the set already."
            )
        added = [[str(path), Annotation(size_and_orientation(path)[0])] for path in new]
        self.file_list = [*self.file_list, *added]

    def limit_background(self, share: float) -> None:
        """Keep an even spread of the images without objects, up to that share of all images."""
        empty = [n for n, (_, found) in enumerate(self.file_list) if not found.objects]
        if checks.number("The share of background", share, 0, 1) == 1:
            return
        wanted = int((len(self.file_list) - len(empty)) * share / (1 - share) + 1e-9)
        if wanted < len(empty):
            kept = np.linspace(0, len(empty), wanted, endpoint=False).astype(int).tolist()
            dropped = set(empty) - {empty[place] for place in kept}
            self.file_list = [entry for n, entry in enumerate(self.file_list) if n not in dropped]

    def image_ids(self) -> list[int | str]:
        """Return the file's id for each image, or a new number if it has no unique one."""
        own = [annotation.image_id for _, annotation in self.file_list]
        spare = max((value for value in own if isinstance(value, int)), default=-1) + 1
        ids: dict[int | str, None] = {}
        for position, value in enumerate(own):
            ids[spare + position if value is None or value in ids else value] = None
        return list(ids)

    def to_coco(
        self, indices: Iterable[int] | None = None, with_written_masks: bool = False
    ) -> dict[str, Any]:
        """Return the truth in COCO's form, with `difficult` beside `iscrowd`."""
        category_ids = dict(zip(self.labels, self.category_ids, strict=True))
        image_ids, images = self.image_ids(), []
        annotations: list[dict[str, object]] = []
        for index in range(len(self.file_list)) if indices is None else indices:
            (path, annotation), image_id = self.file_list[index], image_ids[index]
            width, height = annotation.size
            name = str(own_path(path))
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for item in annotation.objects:
                x1, y1, x2, y2 = item.box
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": category_ids[item.name],
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "area": item.area or (x2 - x1) * (y2 - y1),
                        "iscrowd": int(item.crowd),
                        "difficult": int(item.difficult),
                    }
                )
                if self._gives_masks:
                    annotations[-1]["segmentation"] = item.segmentation.to_coco()
                elif with_written_masks and item.segmentation and not annotation.turned_by:
                    annotations[-1]["segmentation"] = item.segmentation
        categories = [
            {"id": number, "name": name, "supercategory": self._supercategories.get(name, name)}
            for name, number in category_ids.items()
        ]
        return {"images": images, "annotations": annotations, "categories": categories}

    def crowds_for_ignored(self, guesses: Iterable[tuple[int, int]]) -> list[dict[str, object]]:
        """Return COCO crowd records for ignored regions, so that boxes there aren't errors.

        `guesses` are pairs of an image's index and a class id that was predicted in it.
        """
        image_ids, category_ids, records = self.image_ids(), self.category_ids, []
        for index, number in sorted(set(guesses)):
            annotation = self.file_list[index][1]
            for x1, y1, x2, y2 in annotation.ignored:
                record = {"image_id": image_ids[index], "category_id": category_ids[number]}
                record.update(iscrowd=1, difficult=0)
                shape: dict[str, object] = {"bbox": [x1, y1, x2 - x1, y2 - y1]}
                if self._gives_masks:
                    runs = RLE.of_polygons(box_outline((x1, y1, x2, y2)), annotation.size)
                    shape["segmentation"] = runs.to_coco()
                records.append({**record, **shape, "area": (x2 - x1) * (y2 - y1)})
        return records

    @property
    def coco_gt(self) -> "COCO":
        """The truth as an object with pycocotools' COCO interface."""
        from faster_coco_eval import COCO

        return COCO(self.to_coco(with_written_masks=True))
