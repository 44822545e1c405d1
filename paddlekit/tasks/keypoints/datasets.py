"""Images with named points on each object."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from paddlekit.data.labels.annotations import Object
from paddlekit.errors import DataError
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.structures.skeleton import Skeleton
from paddlekit.tasks.det.datasets import DetectionDataset, Entry
from paddlekit.tasks.keypoints import names
from paddlekit.tasks.keypoints.field import HIDDEN, VISIBLE, Keypoints


def whole_skeleton(skeletons: Mapping[str, Skeleton]) -> Skeleton:
    """The points of all classes together, each with its mirror image where that is known."""
    return Skeleton.joined(map(names.completed, skeletons.values()))


class KeypointDataset(DetectionDataset):
    model_type = "keypoint_detector"
    default_metric = None  # type: ignore[assignment]

    def __init__(
        self,
        entries: Sequence[Entry],
        labels: Sequence[str],
        transforms: Chain,
        skeletons: Mapping[str, Skeleton],
        shuffle: bool = False,
        category_ids: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(entries, labels, transforms, shuffle=shuffle, category_ids=category_ids)
        self._skeletons, self._whole = skeletons, whole_skeleton(skeletons)
        self._number({name: name for name in self._whole.names}, self._whole.names)

    def _number(self, new_names: Mapping[str, str], order: Sequence[str]) -> None:
        whole, mirror = self._whole, self._whole.mirrored
        self.skeleton = Skeleton(
            tuple(order),
            tuple((new_names[a], new_names[b]) for a, b in whole.edges),
            mirror and {new_names[a]: new_names[b] for a, b in mirror.items()},
            dict(zip(map(new_names.__getitem__, whole.names), names.sigmas_of(whole), strict=True)),
        )
        self.field = Keypoints.of(self.skeleton)
        self._numbers = {old: order.index(new) for old, new in new_names.items()}

    def with_points(self, known: Sequence[str]) -> "KeypointDataset":
        """This dataset with its points named and ordered as a model's are."""
        if tuple(known) == self.skeleton.names:
            return self
        ordered = copy.copy(self)
        ordered._number(names.namesakes(self._whole.names, known, "The data"), known)
        return ordered

    def points_of(self, item: Object) -> np.ndarray:
        """One object's [points, 3], as `Keypoints` describes them."""
        points = np.full((len(self.skeleton.names), 3), (np.nan, np.nan, 0), np.float32)
        own = self._skeletons[item.name].names if item.name in self._skeletons else ()
        if len(own) < len(self._numbers):  # Its class is known not to have the other points.
            points[[n for name, n in self._numbers.items() if name not in own], :2] = item.box[:2]
        for name, x, y, is_hidden in item.keypoints:
            points[self._numbers[name]] = x, y, HIDDEN if is_hidden else 1
        return points

    def targets(self, index: int) -> dict[str, Any]:
        targets, objects = super().targets(index), self.file_list[index][1].objects
        rows = [self.points_of(item) for item in objects if not item.crowd]
        points = np.array(rows, np.float32).reshape(-1, len(self.skeleton.names), 3)
        return {**targets, "instances": targets["instances"].with_fields({self.field: points})}

    def labels_key(self, index: int) -> tuple[object, ...]:
        return super().labels_key(index), self.skeleton.names

    def check_trainable(self) -> None:
        super().check_trainable()
        objects = (item for _, own in self.file_list for item in own.objects if not item.crowd)
        present = {self._numbers[point.name] for item in objects for point in item.keypoints}
        if not present:
            raise DataError("The training set has no keypoints. Label some, or use --task det.")
        if absent := [name for n, name in enumerate(self.skeleton.names) if n not in present]:
            logging.warning(f"No training image has the keypoints {checks.first_few(absent)}.")

    def to_coco(
        self, indices: Iterable[int] | None = None, with_written_masks: bool = False
    ) -> dict[str, Any]:
        """Annotations and categories also have COCO's keys for keypoints, and `sigmas`."""
        chosen = range(len(self.file_list)) if indices is None else list(indices)
        coco = super().to_coco(chosen, with_written_masks)
        objects = (item for index in chosen for item in self.file_list[index][1].objects)
        sigmas = names.sigmas_of(self.skeleton)
        for record, item in zip(coco["annotations"], objects, strict=True):
            points = self.points_of(item).astype(np.float64)
            flags = (points[:, 2] > 0).astype(int) + (points[:, 2] >= VISIBLE)
            flat = np.column_stack([np.where(flags[:, None], points[:, :2], 0), flags]).ravel()
            count = int(np.count_nonzero(flags))
            record.update(keypoints=flat.tolist(), num_keypoints=count, sigmas=sigmas)
        for category in coco["categories"]:
            edges = [[a + 1, b + 1] for a, b in self.field.edges]
            category.update(keypoints=list(self.skeleton.names), skeleton=edges, sigmas=sigmas)
        return coco
