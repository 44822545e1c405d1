"""The choices made for a folder of keypoints."""

import functools
from dataclasses import replace
from typing import ClassVar

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.options.keywords import Settings
from paddlekit.paddlex.transforms.det import Compose
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.structures.skeleton import Skeleton
from paddlekit.tasks.augmentation import Kinds
from paddlekit.tasks.det.recipe import DetectionRecipe
from paddlekit.tasks.det.sampling import USUAL_PIXELS
from paddlekit.tasks.det.transforms.steps import Normalize, Padding
from paddlekit.tasks.det.transforms.windows import RandomWindow
from paddlekit.tasks.keypoints import directions, names
from paddlekit.tasks.keypoints.datasets import whole_skeleton
from paddlekit.tasks.keypoints.families.fcos import KeypointFCOS
from paddlekit.tasks.keypoints.families.one_pose import HeatMapPose
from paddlekit.tasks.keypoints.transforms import CoverParts, TiltedWindow
from paddlekit.tasks.recipe import Aliases, DemoArguments, Pretrained

# An object's side in the network's pixels, for all but the smallest tenth of the objects.
_WANTED_SIDE, _LEAST_SIDE, _MOST_ENLARGEMENT = 64, 32, 2
_SIZES = {"cpu": (256, 384, 1024), "gpu": (384, 640, 1280)}
_LEAST_TILT, _MOST_TILT, _LEAST_STRETCH = 15.0, 45.0, 1.25
_LONGEST_RUN = 2.5  # of `USUAL_PIXELS`
_WORK_WITH_POINTS = 1.25  # of the work for boxes alone


class KeypointRecipe(DetectionRecipe):
    extra_settings: ClassVar[Settings] = {"clip_grad_norm": 10.0}
    known_augmentation = (*DetectionRecipe.known_augmentation, "tilt", "cover")
    dataset_arguments = "num_classes", "keypoints", "skeleton", "class_keypoints"
    epoch_range: ClassVar = {"cpu": (6, 200), "gpu": (24, 300)}
    selftest_floor = "keypoint_ap50", 0.1

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        return {**super().demo_arguments(), "model": KeypointFCOS.__name__}

    @classmethod
    def other_models(cls) -> Aliases:
        return {"FCOS": (KeypointFCOS, {})}

    # The model.

    @functools.cached_property
    def _skeleton(self) -> Skeleton:
        return whole_skeleton(self.data.skeletons)

    @functools.cached_property
    def _has_one_object(self) -> bool:
        """Whether the labels are one set of points for each image, with no box around them."""
        counts = [own.objects for _, own in self.data.entries]
        is_plain = all(len(own) < 2 and not any(o.has_own_box for o in own) for own in counts)
        return is_plain and len(self.data.labels) == 1

    def model_name(self) -> str:
        return (HeatMapPose if self._has_one_object and not self.tile else KeypointFCOS).__name__

    @property
    def _finds_one(self) -> bool:
        return issubclass(self._family, HeatMapPose)

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        own, skeletons = self._skeleton, self.data.skeletons
        points = {"keypoints": list(own.names), "skeleton": list(map(list, own.edges))}
        by_class = [skeletons.get(name, Skeleton(())).names for name in self.data.labels]
        if issubclass(model, HeatMapPose):
            self._refuse_several_objects()
        elif any(len(names) < len(own.names) for names in by_class):
            points["class_keypoints"] = list(map(list, by_class))
        return {**super().model_arguments(model, fitting, weights), **points}

    def _refuse_several_objects(self) -> None:
        for image, annotation in self.data.splits["train"]:
            if len(annotation.objects) > 1 or self.tile:
                raise UsageError(
                    "HeatMapPose finds one object in a whole image, so it takes neither tiles nor "
                    f"images with several. {image} has {len(annotation.objects)}. Use KeypointFCOS."
                )

    # Sizes.

    def tile_size(self) -> int | None:
        return None if self._finds_one else super().tile_size()

    def _size_for_whole_images(self) -> int:
        """Points need more of an object's pixels than a box does.

        But the network must see most of an object at once to tell its left limbs from its right
        ones, so objects that fill their images get a small size.
        """
        least, usual, largest = _SIZES[self.kind]
        plain = np.clip(least / self._large_share(), least, usual)
        wanted = np.clip(_WANTED_SIDE / self._small_share(), plain, largest)
        # The points of a tiny object would share their cells, so its image is enlarged.
        side = np.median(self._image_sizes.max(axis=1))
        most = np.clip(_LEAST_SIDE / self._small_share(), side, _MOST_ENLARGEMENT * side)
        return max(64, round(min(wanted, most) / 32) * 32)

    def _cuts_backbone(self, size: int) -> bool:
        return not self._finds_one and super()._cuts_backbone(size)

    def _pixels_learned(self, size: int) -> float:
        if self.backbone not in (None, "ResNet18"):
            return USUAL_PIXELS
        return min(self._affordable_pixels(size) / _WORK_WITH_POINTS, _LONGEST_RUN * USUAL_PIXELS)

    # Augmentation.

    @functools.cached_property
    def _concentration(self) -> float | None:
        entries = self.data.splits["train"]
        return directions.concentration([item for _, own in entries for item in own.objects])

    def usual_augmentation(self, size: int) -> Kinds:
        kinds = {*self._varied_views(), "tilt", "cover"} - {"flip"}
        if self._finds_one:
            kinds.remove("mosaic")
        if self._skeleton.mirrored is not None:
            kinds.add("flip")
        if directions.lie_every_way(self._concentration):
            kinds.add("turn")
        return frozenset(kinds)

    def _keeps_labels(self, kind: str) -> bool:
        """The points have shown that the objects lie every way, so only classes can object."""
        return len(self.data.labels) == 1 or super()._keeps_labels(kind)

    def _crop(self, size: int) -> RandomWindow:
        kinds, degrees = self.augmentation(size), 0.0
        if "tilt" in kinds:
            turn = directions.usual_turn(self._concentration)
            degrees = float(np.clip(turn, _LEAST_TILT, _MOST_TILT))
        window = TiltedWindow(**vars(super()._crop(size)), degrees=degrees)
        if "zoom" in kinds:
            return replace(window, stretch=max(window.stretch, _LEAST_STRETCH))
        return window if "crop" in kinds else replace(window, zoom=1.0)

    def _check_flips(self, kinds: Kinds) -> None:
        sided = names.sided(self._skeleton.names)
        if self._skeleton.mirrored is None and "flip" not in kinds:
            skeletons = self.data.skeletons.items()
            unknown = [label for label, own in skeletons if names.completed(own).mirrored is None]
            whose = f" of {checks.first_few(unknown)}" if len(skeletons) > 1 else ""
            logging.info(f"No flips are used, since no names pair left with right points{whose}.")
        elif self._skeleton.mirrored is None and sided:
            raise UsageError(
                f"A flip would put the points {checks.first_few(sided)} on the wrong side, and "
                "their names do not say which to swap. Leave flip out of augment, or name the "
                "pairs alike, as in left_eye and right_eye."
            )

    def train_transforms(self, size: int) -> Chain:
        self._check_flips(kinds := self.augmentation(size))
        view, *rest = super().train_transforms(size).transforms
        cover = [CoverParts()] if "cover" in kinds else []
        return Compose([self._crop(size) if "tilt" in kinds else view, *cover, *rest])

    def eval_transforms(self, size: int) -> Chain:
        """With whole cells on every level, the heat maps line up as they do in training."""
        return Compose([self._resize(size), Normalize(**self.rgb_bands()), Padding(32)])
