"""The scale at which a detector sees a dataset, and the tiles and crops that this calls for."""

import functools
import math
from typing import ClassVar

import numpy as np

from paddlekit.models.backbones import dinov2
from paddlekit.runtime import logging
from paddlekit.stored.windows import Windows
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.model import BaseDetector
from paddlekit.tasks.det.window_choice import ObjectSizes
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.zoo import model_classes

SIZE_RANGE = {"cpu": (320, 512), "gpu": (640, 1024)}
SMALL_OBJECT = 16  # the side in pixels that all but the smallest tenth of objects should keep
LEAST_WINDOW = 192

_TOO_SMALL, _LEAST_OBJECT, _LARGEST_SIZE = 6, 8, 1600
# On a CPU, windows make the cost of training independent of the image's size, so it may grow.
_SIZES_WITH_WINDOWS, _SMALL_IN_IMAGE = (384, 640), 0.6
# Photos are cut up where their objects need this many times the largest usual image size.
_WORTH_TILING = 1.6
# The size at which the network sees a tile. It is small where a CPU must learn from whole tiles.
_TILE_SIZE, _SMALL_TILE_SIZE = 640, 384


class SizingRecipe(Recipe):
    """The part of the detection recipe that follows from the sizes of images and objects."""

    most_enlargement: ClassVar[float] = 1
    """The largest factor by which a photo of tiny objects is scaled."""
    trains_on_tiles = size_is_long_side = True

    def check_image_size(self, size: int) -> None:
        is_shrunk = size < np.median(self._image_sizes.max(axis=1))
        if is_shrunk and self._small_share() * size < _TOO_SMALL:
            logging.warning(
                f"At {size} px a tenth of the objects are under {_TOO_SMALL} px, and will be hard "
                "to find. Leave out --image-size and --tile, and the recipe keeps them larger."
            )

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

    def _sizes_seen(self, size: int) -> ObjectSizes:
        """The objects in the pixels that the network sees."""
        names = [item.name for _, own in self.data.splits["train"] for item in own.objects]
        return ObjectSizes(self._object_shares * size, np.array(names or [""], object))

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

    def _window(self, size: int) -> tuple[int, int]:
        """A crop's size. On a CPU it fits all but the largest objects, and on a GPU the image."""
        side = max(LEAST_WINDOW, self._large_share() * size) if self.kind == "cpu" else size
        return self._canvas(size, side)

    def _canvas(self, size: int, most: float = math.inf) -> tuple[int, int]:
        """The width and height that hold every image at that size, or `most` of each side."""
        extent = (self._image_sizes / self._image_sizes.max(axis=1, keepdims=True)).max(axis=0)
        width, height = np.ceil(np.minimum(most, extent * size) / 32).astype(int) * 32
        return int(width), int(height)
