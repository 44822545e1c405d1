"""Where a GeoTIFF lies and which of its pixels have no data, and reading one by windows."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paddlekit.core import rasters
from paddlekit.core.decoding import transparency
from paddlekit.core.images import ImageSource, Reading, from_raster, source_name
from paddlekit.core.sample import IGNORE_LABEL
from paddlekit.errors import DataError

LARGEST_WHOLE = 2**26
"""The pixels of the largest TIFF that tiled prediction reads at once."""
MOST_PIXELS = 2**36

_CACHE_MEGABYTES, _STRIP_PIXELS, _BLOCK, _SAMPLE_SIDE = 256, 2**24, 256, 512
_OVERVIEW_SIDE = 2048


class Place(NamedTuple):
    """`transform` takes a pixel's corner to the map. Some rasters have only control points."""

    crs: Any
    transform: Any
    control_points: Any = None


def is_tiff_source(source: ImageSource) -> bool:
    if isinstance(source, bytes):
        return rasters.is_tiff(source)
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (
        ".tif",
        ".tiff",
    )


@contextlib.contextmanager
def _gdal() -> Iterator[Any]:
    import rasterio  # which is slow to import

    with warnings.catch_warnings(), rasterio.Env(GDAL_CACHEMAX=_CACHE_MEGABYTES << 20):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


@contextlib.contextmanager
def opened(source: Any) -> Iterator[Any]:
    """As a TIFF only: other formats of GDAL's can name further files and addresses."""
    with _gdal() as rasterio:
        try:
            place = io.BytesIO(source) if isinstance(source, bytes) else Path(source).absolute()
            with rasterio.open(place, driver="GTiff") as file:
                yield file
        except rasterio.errors.RasterioError as error:
            raise DataError(
                f"{source_name(source)} is a damaged TIFF ({error}). Replace it."
            ) from error


def _header(source: ImageSource) -> rasters.Header | None:
    if isinstance(source, tuple) or not is_tiff_source(source):
        return None
    return rasters.header_of(source)


def place_of(source: ImageSource | None) -> Place | None:
    """None for an image that is on no map. A world file beside a TIFF counts too."""
    if source is None or not (header := _header(source)) or header.orientation != 1:
        return None
    with opened(source) as file:
        if not file.transform.is_identity:
            return Place(file.crs, file.transform)
        points, crs = file.gcps
        if not points:
            return None
        import rasterio.transform

        return Place(crs, rasterio.transform.from_gcps(points), points)


def is_large(source: ImageSource) -> bool:
    header = None if isinstance(source, bytes) else _header(source)
    return bool(header and header.orientation == 1 and header.pixels > LARGEST_WHOLE)


def _strips(width: int, height: int) -> Iterator[tuple[slice, Any]]:
    step = max(1, _STRIP_PIXELS // width // _BLOCK) * _BLOCK
    for top in range(0, height, step):
        yield slice(top, top + step), ((top, min(top + step, height)), (0, width))


def _has_alpha(file: Any) -> bool:
    if file.count not in (2, 4) or file.colorinterp[-1].name != "alpha":
        return False
    return rasters.looks_like_alpha(_sample(file), file.crs is not None)


def _sample(file: Any) -> np.ndarray:
    shape = file.count, min(file.height, _SAMPLE_SIDE), min(file.width, _SAMPLE_SIDE)
    return file.read(out_shape=shape).transpose(1, 2, 0)


def mark_missing(plane: np.ndarray, source: ImageSource, value: object = IGNORE_LABEL) -> None:
    """Set `value` where no band of the source has data: by its nodata, its mask or its alpha."""
    for part in source if isinstance(source, tuple) else [source]:
        if not (header := _header(part)) or not header.may_lack_data or header.orientation != 1:
            continue
        with opened(part) as file:
            flags = {flag.name for flag in file.mask_flag_enums[0]}
            if "all_valid" in flags or ("alpha" in flags and not _has_alpha(file)):
                continue
            bands = [1] if "per_dataset" in flags else list(file.indexes)
            for rows, window in _strips(file.width, file.height):
                plane[rows][~file.read_masks(bands, window=window).any(axis=0)] = value


class Windows:
    """A TIFF that is sliced like the array which `read_image` would give."""

    def __init__(self, file: Any, reading: Reading, name: str) -> None:
        if file.width * file.height > MOST_PIXELS or file.count > rasters.MAX_BANDS:
            raise DataError(f"{name} is over the limit of {MOST_PIXELS:,} pixels. Cut it up.")
        self._file, self._reading, self._name = file, reading, name
        self.shape, palette = (file.height, file.width), None
        if file.colorinterp[0].name == "palette":
            palette = np.array(list(file.colormap(1).values()), np.uint8)[:, :3]
        # What all windows share. Each on its own might choose another background.
        self._raster = rasters.Raster(np.empty(0), palette=palette, nodata=file.nodata)
        if _has_alpha(file):
            is_premultiplied = bool((header := rasters.header_of(name)) and header.is_premultiplied)
            self._raster = self._raster._replace(
                has_alpha=True,
                is_map=file.crs is not None,
                is_premultiplied=is_premultiplied,
                on_black=transparency.needs_black(_sample(file), is_premultiplied),
            )

    def _image(self, bands: np.ndarray) -> np.ndarray:
        pixels = np.ascontiguousarray(bands.transpose(1, 2, 0))
        return from_raster(self._raster._replace(pixels=pixels), self._reading, self._name)

    def __getitem__(self, window: tuple[slice, slice]) -> np.ndarray:
        spans = [part.indices(side)[:2] for part, side in zip(window, self.shape, strict=True)]
        return self._image(self._file.read(window=tuple(spans)))

    def overview(self) -> np.ndarray:
        """Enough of its pixels to tell the range of their values."""
        return self.shrunk(min(max(self.shape), _OVERVIEW_SIDE))

    def shrunk(self, long_side: int) -> np.ndarray:
        shape = [max(1, round(side * long_side / max(self.shape))) for side in self.shape]
        return self._image(self._file.read(out_shape=(self._file.count, *shape)))


@contextlib.contextmanager
def windows_of(source: Any, reading: Reading) -> Iterator[Windows]:
    with opened(source) as file:
        yield Windows(file, reading, source_name(source))


def write_label_map(
    path: Path, label_map: np.ndarray, place: Place | None, colours: np.ndarray, **tags: str
) -> None:
    """A strip at a time. Pixels of 255 are its nodata."""
    height, width = label_map.shape
    where = {} if place is None else {"crs": place.crs, "transform": place.transform}
    if place and place.control_points:
        where = {"crs": place.crs, "gcps": place.control_points}
    form = {"tiled": True, "compress": "deflate", "BIGTIFF": "IF_SAFER", "nodata": IGNORE_LABEL}
    with (
        _gdal() as rasterio,
        rasterio.open(
            path.absolute(), "w", "GTiff", width, height, 1, dtype="uint8", **where, **form
        ) as file,
    ):
        file.write_colormap(1, {number: tuple(rgb) for number, rgb in enumerate(colours.tolist())})
        file.update_tags(**tags)
        for rows, window in _strips(width, height):
            file.write(label_map[rows], 1, window=window)
