"""What an epoch of a detector's training holds: which windows, how many, and in what batches."""

import collections
import functools
import math
from typing import ClassVar

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.loading.windows import WindowSampling
from paddlekit.tasks.det.sizing import LEAST_WINDOW, SizingRecipe
from paddlekit.tasks.det.window_choice import occupied_cells, windows_for_each

# What two slow cores manage with a whole ResNet18 in eight minutes. It sets an epoch's length,
# which must not follow the budget, since a run may be resumed on another CPU.
USUAL_PIXELS = 220e6

_LEAST_EPOCHS_OF_WINDOWS, _FEWEST_IN_AN_EPOCH = 4, 32
_RARE_SHARE, _MOST_REPEATS = 0.2, 4  # of the images, which a class should be in
_ROOM_FOR_A_CROP = 1.6  # A crop is zoomed, and then placed around an object.


class SamplingRecipe(SizingRecipe):
    """The part of the detection recipe that makes up the epochs."""

    length_factor: ClassVar[float] = 1
    """How much longer than for upright boxes a run on windows should be."""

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
            affordable = USUAL_PIXELS / (_LEAST_EPOCHS_OF_WINDOWS * len(entries) * window)
            views = max(1, round(min(whole / window, affordable)))
            counts = np.rint(self._repeats * views).astype(int)
        else:
            return entries
        return self._repeated(counts)

    def _repeated(self, counts: np.ndarray) -> list[Entry]:
        entries = self.data.splits["train"]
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
            window = max(math.prod(self._window(size)), LEAST_WINDOW**2)
            side = math.sqrt(window) * tile / size
            affordable = USUAL_PIXELS * self.length_factor / (2 * _LEAST_EPOCHS_OF_WINDOWS * window)
        places = np.array([occupied_cells(own, side) for _, own in self.data.splits["train"]])
        total = max(_FEWEST_IN_AN_EPOCH, min(2 * places.sum(), affordable))
        return windows_for_each(places * self._repeats, total)

    def full_batch(self, size: int) -> int:
        usual = super().full_batch(size)
        if not self._on_cpu_windows(size):
            return usual
        is_small = math.prod(self._window(size)) <= LEAST_WINDOW**2
        return usual * 3 // 2 if is_small else usual

    def _pixels_learned(self, size: int) -> float:
        """How many pixels pass the network in a run on a CPU's windows."""
        return USUAL_PIXELS * self.length_factor

    def epochs(self, steps_per_epoch: int, size: int) -> int:
        if not self._on_cpu_windows(size):
            return super().epochs(steps_per_epoch, size)
        sides = self._window(size)
        padded = max(sides) ** 2 if "turn" in self.augmentation(size) else math.prod(sides)
        window = max(padded, LEAST_WINDOW**2)
        wanted = round(self._pixels_learned(size) / (self.samples(size) * window))
        return int(np.clip(wanted, _LEAST_EPOCHS_OF_WINDOWS, self.epoch_range["cpu"][1]))
