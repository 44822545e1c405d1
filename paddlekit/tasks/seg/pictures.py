"""Draws a label map's truth beside what models made of it, and zooms in on a large photo."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from paddlekit.io.imaging.images import ImageSource
from paddlekit.io.imaging.label_maps import class_pixels
from paddlekit.structures.sample import IGNORE_LABEL
from paddlekit.viz import zoom
from paddlekit.viz.label_maps import draw_label_map
from paddlekit.viz.pages import FALSE_ALARM, HIT, MISS, PICTURE_SIDE, Swatch
from paddlekit.viz.predictions import displayable, thumbnail

LEGEND = HIT, MISS, FALSE_ALARM, Swatch("wrong in other classes", (255, 255, 255))
_LEAST_ZOOMED = 2 * PICTURE_SIDE  # a smaller image loses little in a picture
_CELLS_IN_A_WINDOW = 8
_THIN = np.ones((3, 3), np.uint8)  # in a picture's pixels: what this wipes out is hard to see


class MapPictures:
    """All maps have the ids of `names`, and all pictures the long `side`."""

    def __init__(
        self, image: ImageSource, truth: np.ndarray, names: Sequence[str], side: int = PICTURE_SIDE
    ) -> None:
        self._image, self._truth, self._names = displayable(image, truth.shape), truth, names
        self._size, self._side = truth.shape[::-1], side

    def of_model(self, found: np.ndarray) -> dict[str, np.ndarray]:
        """Draw the truth, the model's map, and its errors in the class that they most concern."""
        window, place = self._place_of(is_wrong := self._is_wrong(found))
        number = self._main_class(is_wrong, [found], window)
        return {
            f"Truth{place}": self._map(self._truth, window),
            "Model": self._map(found, window),
            f"Errors of {self._names[number]}": self._errors(found, number, window),
        }

    def of_models(
        self, maps: Mapping[str, np.ndarray], models: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Draw the truth and each map, then their errors in the class on which they differ most."""
        wrong = [self._is_wrong(found) for found in maps.values()]
        differs = np.logical_or.reduce(wrong) & ~np.logical_and.reduce(wrong)
        window, place = self._place_of(differs)
        number = self._main_class(differs, list(maps.values()), window)
        pictures = {f"Truth{place}": self._map(self._truth, window)}
        pictures.update({title: self._map(found, window) for title, found in maps.items()})
        pictures["The image"] = thumbnail(zoom.cut_out(self._image, window), self._side)
        for model, found in zip(models, maps.values(), strict=True):
            name = f"Errors of {self._names[number]} in {model}"
            pictures[name] = self._errors(found, number, window)
        return pictures

    def _main_class(
        self, is_marked: np.ndarray, maps: list[np.ndarray], window: zoom.Window
    ) -> int:
        """Of two classes that are mixed up, the rarer is the one that a person looks for."""
        is_shown, count = zoom.cut_out(is_marked, window), len(self._names)
        ids = np.concatenate([zoom.cut_out(own, window)[is_shown] for own in (self._truth, *maps)])
        concerned = np.bincount(ids, minlength=count)[:count]
        likely = np.flatnonzero(concerned >= concerned.max() / 2)
        return int(likely[class_pixels(self._truth)[likely].argmin()])

    def _is_wrong(self, found: np.ndarray) -> np.ndarray:
        return (found != self._truth) & (self._truth != IGNORE_LABEL)

    def _place_of(self, is_marked: np.ndarray) -> tuple[zoom.Window, str]:
        """Choose the whole image if the marked regions are large, or else their densest place."""
        marked, longest = is_marked.view(np.uint8), max(self._size)
        if longest < _LEAST_ZOOMED or not marked.any():
            return zoom.whole(self._size), ""
        step = longest // PICTURE_SIDE
        small = np.ascontiguousarray(marked[::step, ::step])
        if cv2.morphologyEx(small, cv2.MORPH_OPEN, _THIN, iterations=4).sum() > small.sum() / 2:
            return zoom.whole(self._size), ""
        cell = zoom.CLOSE_UP_SIDE // _CELLS_IN_A_WINDOW
        rows, columns = (np.arange(0, side, cell) for side in marked.shape)
        counts = np.add.reduceat(
            np.add.reduceat(marked, rows, dtype=np.uint8), columns, 1, np.float32
        )
        weighed = cv2.GaussianBlur(
            counts, (0, 0), _CELLS_IN_A_WINDOW / 4, None, 0, cv2.BORDER_CONSTANT
        )
        y, x = (np.add(np.unravel_index(weighed.argmax(), counts.shape), 0.5) * cell).tolist()
        window = zoom.window_at(x, y, zoom.CLOSE_UP_SIDE, self._size)
        return window, f", in a close-up {zoom.place_of(window)}"

    def _map(self, label_map: np.ndarray, window: zoom.Window) -> np.ndarray:
        image, label_map = (zoom.cut_out(pixels, window) for pixels in (self._image, label_map))
        return draw_label_map(image, label_map, self._names, long_side=self._side)

    def _errors(self, found: np.ndarray, number: int, window: zoom.Window) -> np.ndarray:
        """Colour each pixel by the legend: a hit, miss or false alarm of that class, or other."""
        image, truth, found = (zoom.cut_out(a, window) for a in (self._image, self._truth, found))
        is_true, is_found, is_labelled = truth == number, found == number, truth != IGNORE_LABEL
        cases = [
            is_true & is_found,
            is_true,
            is_found & is_labelled,
            (truth != found) & is_labelled,
        ]
        kinds = np.select(cases, np.arange(1, 5, dtype=np.uint8), np.uint8(0))
        colours = np.array([(0, 0, 0), *(swatch.bgr for swatch in LEGEND)], np.uint8)
        return draw_label_map(image, kinds, None, 0.4, colours, self._side)
