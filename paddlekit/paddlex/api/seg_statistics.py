"""PaddleX's statistics of a segmentation dataset, from which to choose Clip and Normalize."""

import collections
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.errors import DataError, ModelError, UsageError
from paddlekit.io import atomic, pickles
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import DecodeOptions, read_image
from paddlekit.paddlex.api.datasets import SegDataset
from paddlekit.paddlex.transforms.seg import Compose
from paddlekit.runtime import logging, stack
from paddlekit.tasks.seg.transforms.steps import Normalize
from paddlekit.viz.curves import draw_histogram

_DIGITS_KEPT = 12  # of a float's 23 bits, so that a histogram stays small


def _histogram(band: np.ndarray) -> dict[float, int]:
    if band.dtype.kind == "f" and (band % 1).any():
        fractions, exponents = np.frexp(band)
        band = np.ldexp(np.round(fractions * 2**_DIGITS_KEPT), exponents - _DIGITS_KEPT)
    values, counts = np.unique(band, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _moments(histogram: dict[float, int], low: float, high: float) -> tuple[float, float]:
    """Return the mean and standard deviation, once low..high is clipped and scaled to 0..1."""
    values = (np.clip(list(histogram), low, high) - low) / ((high - low) or 1)
    counts = list(histogram.values())
    mean = np.average(values, weights=counts)
    return float(mean), float(np.sqrt(np.average(np.square(values - mean), weights=counts)))


class Seg:
    """Measures a segmentation dataset. Channels are in the order that its transforms see them."""

    def __init__(self, data_dir: PathLike, file_list: PathLike, label_list: PathLike) -> None:
        self.data_dir, self._mode = Path(data_dir), Path(file_list).stem.removesuffix("_list")
        self._dataset = SegDataset(data_dir, file_list, label_list, Compose([Normalize()]))
        self.labels, self.file_list = self._dataset.labels, self._dataset.file_list

    def analysis(self) -> dict[str, Any]:
        """Log and return the statistics. Writes `<list>_infomation.pkl`, and a histogram a band."""
        histograms: list[collections.Counter[float]] = []
        for image, _ in self.file_list:
            pixels = read_image(image, DecodeOptions(len(histograms) or None))
            histograms = histograms or [collections.Counter() for _ in range(pixels.shape[2])]
            for band, histogram in enumerate(histograms):
                histogram.update(_histogram(pixels[..., band]))
        ranges = [(min(histogram), max(histogram)) for histogram in histograms]
        moments = [_moments(h, *ends) for h, ends in zip(histograms, ranges, strict=True)]
        masks, totals = self._dataset.masks.values(), self._dataset.class_pixels()
        images_with = collections.Counter(n for mask in masks for n in set(mask.ids.tolist()))
        sizes = np.array([mask.size for mask in masks])
        found = {
            "width_range": [int(sizes[:, 0].min()), int(sizes[:, 0].max())],
            "height_range": [int(sizes[:, 1].min()), int(sizes[:, 1].max())],
            "channel_num": len(histograms),
            "min_val": [low for low, _ in ranges],
            "max_val": [high for _, high in ranges],
            "mean": [mean for mean, _ in moments],
            "std": [std for _, std in moments],
            "label_pixel_ratio": {
                n: float(totals[n] / totals.sum())
                for n in sorted(images_with)
                if 0 <= n < len(totals)
            },
            "label_image_ratio": {n: images_with[n] / len(sizes) for n in sorted(images_with)},
        }
        for name, value in found.items():
            logging.info(f"{name}: {value}")
        stored = {**found, "histograms": [dict(histogram) for histogram in histograms]}
        atomic.write_file(self.data_dir / f"{self._mode}_infomation.pkl", pickle.dumps(stored, 4))
        for band, histogram in enumerate(histograms if stack.is_installed("matplotlib") else ()):
            picture = draw_histogram(list(histogram), list(histogram.values()), f"channel {band}")
            atomic.write_unless_held(
                self.data_dir / f"{self._mode}_channel{band}_distribute.png", picture
            )
        return found

    def cal_clipped_mean_std(
        self,
        clip_min_value: Sequence[float],
        clip_max_value: Sequence[float],
        data_info_file: PathLike,
    ) -> tuple[list[float], list[float]]:
        """Log and return the mean and std for a Normalize that follows this Clip."""
        try:
            histograms = pickles.read(Path(data_info_file))["histograms"]
        except (ModelError, KeyError, TypeError) as error:
            raise DataError(f"{data_info_file} was not written by analysis(). Run that.") from error
        if not len(clip_min_value) == len(clip_max_value) == len(histograms):
            raise UsageError(
                f"Give a least and a most value for each of {len(histograms)} channels."
            )
        moments = list(map(_moments, histograms, clip_min_value, clip_max_value))
        mean, std = [pair[0] for pair in moments], [pair[1] for pair in moments]
        logging.info(f"After clipping, mean: {mean}, std: {std}")
        return mean, std
