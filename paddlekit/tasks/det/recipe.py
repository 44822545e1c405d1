"""The choices made for a detection folder."""

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.models.fitting import Fitting
from paddlekit.models.on_backbone import backbone_part
from paddlekit.models.subclasses import accepts
from paddlekit.options.keywords import Settings
from paddlekit.paddlex.transforms.det import Compose
from paddlekit.preprocessing.base import Chain, Step
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.runtime import logging
from paddlekit.stored.windows import Windows
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.augmentation import COMMON_KINDS, Kinds, common_steps
from paddlekit.tasks.det.families.dfine import DFINE
from paddlekit.tasks.det.families.fcos import FCOS
from paddlekit.tasks.det.model import BaseDetector
from paddlekit.tasks.det.transforms.batches import BatchRandomShape
from paddlekit.tasks.det.transforms.mixing import Mosaic
from paddlekit.tasks.det.transforms.steps import Normalize, Padding, ResizeByLong, SmoothResize
from paddlekit.tasks.det.transforms.windows import RandomWindow
from paddlekit.tasks.det.trial import frozen_features_win, have_varied_looks
from paddlekit.tasks.det.window_choice import (
    ObjectSizes,
    most_in_a_window,
    occupied_cells,
    windows_for_each,
)
from paddlekit.tasks.frozen_recipe import FrozenRecipe
from paddlekit.tasks.recipe import DemoArguments, Pretrained, Recipe, card_of, is_for_backbone
from paddlekit.tasks.zoo import model_classes
from paddlekit.weights.state import read_state

SIZE_RANGE = {"cpu": (320, 512), "gpu": (640, 1024)}
SMALL_OBJECT = 16  # the side in pixels that all but the smallest tenth of objects should keep
_TOO_SMALL, _MOST_FOR_QUERIES = 6, 150
_FINE_TUNING_SHARE = 0.25
_SCALES = (0.8, 0.9, 1.0, 1.1)
# On a CPU, windows make the cost of training independent of the image's size, so it may grow.
_SIZES_WITH_WINDOWS, _LEAST_WINDOW, _SMALL_IN_IMAGE = (384, 640), 192, 0.6
_PIXELS_LEARNED, _LEAST_EPOCHS_OF_WINDOWS = 220e6, 4  # what two slow cores manage in eight minutes
_LEAST_OBJECT, _LARGE_OBJECT, _LARGEST_SIZE = 8, 96, 1600
_RARE_SHARE, _MOST_REPEATS = 0.2, 4  # of the images, which a class should be in
_FROZEN_SIZES, _SMALL_FOR_PATCHES = (320, 448), 1.5 * dinov2.STRIDE
_ENCODED_PIXELS = 120e6  # what passes DINOv2 on two cores in a few minutes
# Photos are cut up where their objects need this many times the largest usual image size.
_WORTH_TILING = 1.6
# The size at which the network sees a tile. It is small where a CPU must learn from whole tiles.
_TILE_SIZE, _SMALL_TILE_SIZE = 640, 384
_ROOM_FOR_A_CROP = 1.6  # A crop is zoomed, and then placed around an object.
_FEWEST_IN_AN_EPOCH = 32


class DetectionRecipe(Recipe):
    batch_for_a_rank: ClassVar = {"cpu": 4, "gpu": 8}
    steps_wanted: ClassVar = {"cpu": 900, "gpu": 4000}
    epoch_range: ClassVar = {"cpu": (6, 100), "gpu": (24, 200)}
    rate_at_batch = 2e-3, 4
    extra_settings: ClassVar[Settings] = {"clip_grad_norm": 10.0, "metric": "COCO"}
    transforms_in_words = "the aspect ratio is kept"
    known_augmentation: ClassVar[Sequence[str]] = *COMMON_KINDS, "crop", "scale", "mosaic"
    length_factor: ClassVar[float] = 1
    """How much longer than for upright boxes a run on windows is."""
    most_enlargement: ClassVar[float] = 1
    """The largest factor by which a photo of tiny objects is scaled."""
    trains_on_tiles = size_is_long_side = True
    selftest_floor = "bbox_mmap", 0.1

    def model_name(self) -> str:
        return "FCOS"

    def frozen_variant(self) -> Recipe | None:
        """Only upright boxes have one. Masks and angles need finer maps than DINOv2's patches,
        and random windows never repeat, so their features could not be kept."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        has_one = type(self) is DetectionRecipe and not self.tile_size()
        return FrozenDetectionRecipe(**{**own, "tile": 0}) if has_one else None

    def published_start(self) -> type[BaseAPI] | None:
        """D-FINE gives only upright boxes, has seen only photos, and needs queries to spare."""
        side = self.tile_size()
        most = max(most_in_a_window(found, side) for _, found in self.data.splits["train"])
        suits = type(self) is DetectionRecipe and not self.bands and most <= _MOST_FOR_QUERIES
        return DFINE if self.kind == "gpu" and suits else None

    @classmethod
    def demo_arguments(cls) -> DemoArguments:
        sizes: DemoArguments = {"epochs": 14, "image_size": 96, "batch_size": 8}
        return {"model": "FCOS", "backbone": "MobileNetV3_small", **sizes, "learning_rate": 4e-3}

    def model_arguments(
        self, model: type[BaseAPI], fitting: Fitting, weights: Pretrained
    ) -> dict[str, object]:
        arguments = super().model_arguments(model, fitting, weights)
        is_new = not (card := card_of(weights)) or card.model != model.__name__
        # In a nearly empty window, GroupNorm would raise the few scores until all of them are 1.
        if self.tile_size() and is_new and is_for_backbone(weights) and accepts(model, "head_norm"):
            arguments["head_norm"] = "batch"
        is_free = model is FCOS and is_new and arguments.get("assigner") == "aligned"
        is_coarse = is_free and self._has_no_small_objects(fitting.image_size)
        return {**arguments, "levels": 3, "first_stride": 16} if is_coarse else arguments

    def _has_no_small_objects(self, size: int) -> bool:
        """Whether the finest level, which has most of the cells, would have hardly an object."""
        return self.kind == "cpu" and self._small_share() * size >= _LARGE_OBJECT

    def check_image_size(self, size: int) -> None:
        is_shrunk = size < np.median(self._image_sizes.max(axis=1))
        if is_shrunk and self._small_share() * size < _TOO_SMALL:
            logging.warning(
                f"At {size} px a tenth of the objects are under {_TOO_SMALL} px, and will be hard "
                "to find. Leave out --image-size and --tile, and the recipe keeps them larger."
            )

    def lr_scale(self, network: BaseAPI, weights: Pretrained) -> float:
        """A whole detector's weights need only adjusting, and the full rate would erase them."""
        if weights is None or is_for_backbone(weights):
            is_whole = False
        elif card := card_of(weights):
            is_whole = card.model_type == network.model_type
        elif not network.published_weights(weights) and Path(weights).is_file():
            is_whole = not backbone_part(network.convert_state(read_state(Path(weights))))
        else:
            is_whole = True
        return _FINE_TUNING_SHARE if is_whole else 1.0

    @functools.cached_property
    def _object_sizes(self) -> ObjectSizes:
        return ObjectSizes.of([annotation for _, annotation in self.data.splits["train"]])

    @functools.cached_property
    def _photo_sizes(self) -> np.ndarray:
        return np.array([annotation.size for _, annotation in self.data.splits["train"]])

    @property
    def _largest_usual_size(self) -> int:
        is_quick = self.kind == "cpu" and self._learns_from_windows
        return _SIZES_WITH_WINDOWS[1] if is_quick else SIZE_RANGE[self.kind][1]

    @property
    def _size_for_tiles(self) -> int:
        return _TILE_SIZE if self.kind == "gpu" or self._learns_from_windows else _SMALL_TILE_SIZE

    @functools.cached_property
    def _needed_scale(self) -> float:
        return min(self._object_sizes.needed_scale(), self.most_enlargement)

    def tile_size(self) -> int | None:
        if self.tile is not None:
            return self.tile or None
        needed = min(self._needed_scale, 1) * np.quantile(self._photo_sizes.max(axis=1), 0.75)
        is_worth_it = needed > _WORTH_TILING * self._largest_usual_size
        return round(self._size_for_tiles / self._needed_scale) if is_worth_it else None

    def windows(self, size: int) -> Windows | None:
        return self._windows

    @functools.cached_property
    def _windows(self) -> Windows | None:
        return self._object_sizes.windows(side) if (side := self.tile_size()) else None

    def _drawn_side(self, size: int, tile: int) -> int:
        """The side of a drawn window. Where only a crop of it is learned, a part of a tile does."""
        if "crop" not in self.augmentation(size):
            return tile
        return min(tile, round(_ROOM_FOR_A_CROP * max(self._window(size)) * tile / size))

    def window_sampling(self, size: int) -> WindowSampling | None:
        if (own := self._windows) is None:
            return None
        return WindowSampling(
            self._drawn_side(size, own.side),
            self._class_weights,
            pads=True,
            shrink=min(1, 2 * size / own.side),
            overview=(own.side, own.overlap) if own.overview else None,
            total_pixels=self._photo_sizes.prod(axis=1, dtype=float).sum(),
        )

    @property
    def images(self) -> int:
        """A large photo counts for as many images as it has tiles."""
        side = self.tile_size()
        return int((-(-self._photo_sizes // side)).prod(axis=1).sum()) if side else super().images

    @functools.cached_property
    def _object_shares(self) -> np.ndarray:
        """Each object's width and height, as shares of the long side of its image or its tile."""
        own, shares = self._windows, [np.zeros((0, 2))]
        for _, annotation in self.data.splits["train"]:
            sizes = box_ops.sizes(np.reshape([item.box for item in annotation.objects], (-1, 4)))
            views = np.full(len(sizes), max(annotation.size))
            if own:
                views[(sizes.max(axis=1) <= own.overlap) | (not own.overview)] = own.side
            shares.append(sizes / views[:, None])
        return found if len(found := np.concatenate(shares)) else np.ones((1, 2))

    @functools.cached_property
    def _image_sizes(self) -> np.ndarray:
        """The sizes of the images, or of their tiles."""
        side = self.tile_size()
        return np.full_like(self._photo_sizes, side) if side else self._photo_sizes

    def _small_share(self) -> float:
        """The side of an object at the first decile, as a share of its image's long side."""
        return float(np.quantile(np.sqrt(self._object_shares.prod(axis=1)), 0.1))

    def _large_share(self) -> float:
        """The long side of an object at the last decile, as a share of its image's long side."""
        return float(np.quantile(self._object_shares.max(axis=1), 0.9))

    @property
    def _learns_from_windows(self) -> bool:
        """Whether it trains on random crops. DINOv2 does not, as its cache needs repeated views."""
        return self._family.learns_from_windows and self.backbone not in dinov2.WEIGHTS

    @property
    def _family(self) -> type[BaseDetector]:
        kind = self.model or model_classes()[self.model_name()]
        return kind if issubclass(kind, BaseDetector) else BaseDetector

    def _resize(self, size: int) -> Step:
        return SmoothResize([size, size]) if self._family.squashes_images else ResizeByLong(size)

    @property
    def _takes_many_steps(self) -> bool:
        return self.kind == "gpu" or (self._learns_from_windows and not self.bands)

    def image_size(self) -> int:
        """The size is enough for the small objects, but no larger than the images are."""
        if self.tile:  # The user's tiles keep their pixels, unless that would be far too slow.
            most = max(self._size_for_tiles, self._needed_scale * self.tile)
            is_huge = self.tile > _WORTH_TILING * _TILE_SIZE
            return max(32, round(min(self.tile, most if is_huge else math.inf) / 32) * 32)
        return self._size_for_tiles if self.tile_size() else self._size_for_whole_images()

    def _size_for_whole_images(self) -> int:
        least, most = SIZE_RANGE[self.kind]
        if (
            self.kind == "cpu"
            and self._learns_from_windows
            and self._large_share() < _SMALL_IN_IMAGE
        ):
            least, most = _SIZES_WITH_WINDOWS
            # Objects that the usual size would erase get a larger one, and slower predictions.
            most = int(np.clip(_LEAST_OBJECT / self._small_share(), most, _LARGEST_SIZE))
        wanted = np.clip(SMALL_OBJECT / self._small_share(), least, most)
        return max(64, round(min(wanted, np.median(self._image_sizes.max(axis=1))) / 32) * 32)

    def basic_augmentation(self, size: int) -> Kinds:
        return frozenset({"flip", "scale"})

    def usual_augmentation(self, size: int) -> Kinds:
        if self._learns_from_windows:
            return frozenset({"crop", "flip"})
        return self.basic_augmentation(size)

    def _window(self, size: int) -> tuple[int, int]:
        """A crop's size. On a CPU it fits all but the largest objects, and on a GPU the image."""
        side = max(_LEAST_WINDOW, self._large_share() * size) if self.kind == "cpu" else size
        return self._canvas(size, side)

    def _canvas(self, size: int, most: float = math.inf) -> tuple[int, int]:
        """The width and height that hold every image at that size, or `most` of each side."""
        extent = (self._image_sizes / self._image_sizes.max(axis=1, keepdims=True)).max(axis=0)
        width, height = np.ceil(np.minimum(most, extent * size) / 32).astype(int) * 32
        return int(width), int(height)

    def _on_cpu_windows(self, size: int) -> bool:
        return self.kind == "cpu" and "crop" in self.augmentation(size)

    @functools.cached_property
    def _class_counts(self) -> collections.Counter[str]:
        entries = self.data.splits["train"]
        return collections.Counter(item.name for _, found in entries for item in found.objects)

    @property
    def _class_weights(self) -> list[float]:
        return [max(1, self._class_counts[name]) ** -0.5 for name in self.data.labels]

    def training_entries(self, size: int) -> list[Entry]:
        """An epoch of windows covers about as much as one of whole images would.

        Images with a rare class come more often, as in LVIS (Gupta et al., 2019).
        """
        entries = self.data.splits["train"]
        if tile := self.tile_size():
            counts = self._windows_in_an_epoch(size, tile)
        elif "crop" in self.augmentation(size):
            window, sizes = math.prod(self._window(size)), self._image_sizes
            whole = size**2 * np.median(sizes.min(axis=1) / sizes.max(axis=1))
            affordable = _PIXELS_LEARNED / (_LEAST_EPOCHS_OF_WINDOWS * len(entries) * window)
            views = max(1, round(min(whole / window, affordable)))
            counts = np.rint(self._repeats * views).astype(int)
        else:
            return entries
        return [entry for entry, count in zip(entries, counts, strict=True) for _ in range(count)]

    @functools.cached_property
    def _repeats(self) -> np.ndarray:
        classes = [self.data.classes_of(annotation) for _, annotation in self.data.splits["train"]]
        holders = collections.Counter(name for names in classes for name in names)
        rarest = [min(map(holders.__getitem__, names), default=len(classes)) for names in classes]
        return np.sqrt(_RARE_SHARE * len(classes) / np.array(rarest)).clip(1, _MOST_REPEATS)

    def _windows_in_an_epoch(self, size: int, tile: int) -> np.ndarray:
        """For each photo, about two for every place with objects, as far as a run has the time."""
        side, least_epochs = float(tile), self.epoch_range[self.kind][0]
        affordable = self.steps_wanted[self.kind] * self.full_batch(size) / least_epochs
        if self._on_cpu_windows(size):
            window = max(math.prod(self._window(size)), _LEAST_WINDOW**2)
            side = math.sqrt(window) * tile / size
            affordable = (
                _PIXELS_LEARNED * self.length_factor / (2 * _LEAST_EPOCHS_OF_WINDOWS * window)
            )
        places = np.array([occupied_cells(own, side) for _, own in self.data.splits["train"]])
        total = max(_FEWEST_IN_AN_EPOCH, min(2 * places.sum(), affordable))
        return windows_for_each(places * self._repeats, total)

    def full_batch(self, size: int) -> int:
        usual = super().full_batch(size)
        if not self._on_cpu_windows(size):
            return usual
        is_small = math.prod(self._window(size)) <= _LEAST_WINDOW**2
        return usual * 3 // 2 if is_small else usual

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        if not self._on_cpu_windows(size):
            return super().epochs(steps_per_epoch, size)
        window = max(math.prod(self._window(size)), _LEAST_WINDOW**2)
        wanted = round(_PIXELS_LEARNED * self.length_factor / (self.samples(size) * window))
        return int(np.clip(wanted, _LEAST_EPOCHS_OF_WINDOWS, self.epoch_range["cpu"][1]))

    def train_transforms(self, size: int) -> Chain:
        kinds = self.augmentation(size)
        steps: list[Step] = [self._resize(size)]
        if "crop" in kinds:
            tile = self.tile_size()
            drawn = round(size * self._drawn_side(size, tile) / tile) if tile else size
            steps = [RandomWindow(drawn, self._window(size), self._class_weights)]
        steps += common_steps(kinds)
        if "mosaic" in kinds:
            steps.append(Mosaic(prob=0.5))
        steps.append(Normalize(**self.rgb_bands()))
        if "crop" in kinds:  # to one shape, for which the kernels are then prepared only once
            window = self._window(size)
            steps.append(Padding(target_size=max(window) if "turn" in kinds else window))
        if "scale" in kinds:
            side = max(self._window(size)) if "crop" in kinds else size
            sides = [round(side * scale) for scale in _SCALES]
            steps.append(BatchRandomShape(sides, "LINEAR", keep_ratio=True))
        return Compose(steps)

    def small_copies(self, size: int) -> SmallCopies | None:
        return SmallCopies(2 * size) if "crop" in self.augmentation(size) else None

    def eval_transforms(self, size: int) -> Chain:
        return Compose([self._resize(size), Normalize(**self.rgb_bands())])


class FrozenDetectionRecipe(FrozenRecipe, DetectionRecipe):
    """FCOS on DINOv2's patches, for large objects. It sees whole images at one size."""

    steps_wanted: ClassVar = {"cpu": 1200, "gpu": 1200}
    encoding_share = 0.5
    needs_trial = True

    def suits_data(self) -> bool:
        """A GPU starts from a whole detector. An object must span more than one patch."""
        has_large_objects = self._small_share() * _FROZEN_SIZES[1] >= _SMALL_FOR_PATCHES
        if self.kind != "cpu" or self.bands or self._family is not FCOS or not has_large_objects:
            return False
        is_chosen = bool(self.model or self.backbone)
        return is_chosen or (
            self.symmetry is not None and have_varied_looks(self.symmetry.examples)
        )

    def after_trial(self, tuned: Recipe, size: int | None, seed: int) -> Recipe:
        assert self.symmetry is not None
        wins = frozen_features_win(self.symmetry.examples, size or self.image_size())
        return self if wins else tuned

    def _has_no_small_objects(self, size: int) -> bool:
        return True

    def image_size(self) -> int:
        wanted = np.clip(_SMALL_FOR_PATCHES / self._small_share(), *_FROZEN_SIZES)
        usual = math.ceil(wanted / 32) * 32
        return self._size_in_time(usual, dinov2.STRIDE, math.prod(self._canvas(usual)) / usual**2)

    def usual_augmentation(self, size: int) -> Kinds:
        """Flips double the views that DINOv2 must see."""
        affordable = min(_ENCODED_PIXELS, self.patches_in_time * dinov2.STRIDE**2)
        has_time = 2 * self.images * math.prod(self._canvas(size)) <= affordable
        return frozenset({"flip"} if has_time else ())

    def train_transforms(self, size: int) -> Chain:
        if (kinds := self.augmentation(size)) - {*COMMON_KINDS}:
            return super().train_transforms(size)
        # One size for all, since the padding of a batch would make each image a new view.
        padding = Padding(target_size=size if "turn" in kinds else self._canvas(size))
        normalize = Normalize(**self.rgb_bands())
        return Compose([self._resize(size), *common_steps(kinds), normalize, padding])
