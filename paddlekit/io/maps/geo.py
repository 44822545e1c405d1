"""Where a raster lies and which of its pixels have no data, and reading one by windows."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from paddlekit.errors import DataError
from paddlekit.io.imaging import gdal, rasters, transparency
from paddlekit.io.imaging.images import (
    SUFFIXES,
    DecodeOptions,
    ImageSource,
    from_raster,
    size_and_orientation,
    source_name,
)
from paddlekit.io.text.encodings import read_text
from paddlekit.structures.sample import IGNORE_LABEL

if TYPE_CHECKING:
    from rasterio import Affine, DatasetReader, MemoryFile
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.rpc import RPC

LARGEST_WHOLE = 2**26
"""The pixels of the largest TIFF that tiled prediction reads at once."""
MOST_PIXELS = 2**36

Window = tuple[slice, slice]  # rows and columns

_STRIP_PIXELS, _BLOCK, _SAMPLE_SIDE = 2**24, 256, 512
_OVERVIEW_SIDE = 2048
_JPEG_2000 = b"\0\0\0\x0cjP  "
_WITHOUT_ALPHA = (".jpg", ".jpeg")
_RPC_LEEWAY = 1e-3  # in pixels. GDAL finds a pixel's place by iterating, and would stop at 0.1.


class Place(NamedTuple):
    """A raster's georeferencing: its CRS, and exactly one of the three fields after that."""

    crs: "CRS | None"
    transform: "Affine | None" = None
    """The affine map from a pixel's corner to the ground."""
    gcps: "list[GroundControlPoint] | None" = None
    """Ground control points."""
    rpcs: "RPC | None" = None
    """A satellite camera's rational polynomial coefficients."""

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """Convert [points, 2] from pixel coordinates to x and y in the CRS."""
        if self.transform is not None:
            matrix = np.reshape(self.transform, (3, 3))
            return points @ matrix[:2, :2].T + matrix[:2, 2]
        with gdal.environment() as rasterio:
            if self.gcps:
                transformer, height = rasterio.transform.GCPTransformer(self.gcps), 0
            else:  # without a model of the terrain, the ground lies at the scene's mean height
                assert self.rpcs is not None
                transformer = rasterio.transform.RPCTransformer(
                    self.rpcs, RPC_PIXEL_ERROR_THRESHOLD=_RPC_LEEWAY, RPC_MAX_ITERATIONS=50
                )
                height = self.rpcs.height_off
            with transformer:
                heights = np.full(len(points), height)
                return np.column_stack(transformer.xy(*points.T[::-1], heights, offset="ul"))


def _suffix(source: ImageSource) -> str:
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""


def _header(source: ImageSource) -> rasters.Header | None:
    is_tiff = isinstance(source, bytes) and rasters.is_tiff(source)
    return rasters.header_of(source) if is_tiff or _suffix(source) in (".tif", ".tiff") else None


def _is_jpeg_2000(source: ImageSource) -> bool:
    return source.startswith(_JPEG_2000) if isinstance(source, bytes) else _suffix(source) == ".jp2"


@contextlib.contextmanager
def _as_map(source: Any) -> Iterator["DatasetReader | None"]:
    """Open a source with GDAL, or yield None if it is no map, as when its EXIF tag turns it."""
    if header := _header(source):
        is_map = header.orientation == 1
    elif _is_jpeg_2000(source):
        is_map = True
    else:  # a photo without sidecars never reaches GDAL, which takes long to import
        has_sidecars = _suffix(source) in SUFFIXES and bool(gdal.sidecars(source))
        is_map = has_sidecars and size_and_orientation(Path(source))[1] == 1
    with gdal.opened(source, source_name(source)) if is_map else contextlib.nullcontext() as file:
        yield file


def _crs_beside(source: ImageSource) -> "CRS | None":
    """Read the .prj that comes with a world file, which GDAL leaves to its caller."""
    if (path := gdal.sidecars(source).get(gdal.CRS)) is None:
        return None
    from rasterio.crs import CRS
    from rasterio.errors import CRSError

    try:
        crs = CRS.from_wkt(read_text(path).strip())
    except CRSError as error:
        raise DataError(f"{path} holds no CRS as WKT. Export it again, or remove it.") from error
    return CRS.from_epsg(code) if (code := crs.to_epsg()) else crs


def _place(file: "DatasetReader", source: ImageSource) -> Place | None:
    if not file.transform.is_identity:
        return Place(file.crs or _crs_beside(source), file.transform)
    points, crs = file.gcps
    if len(points) > 2:
        return Place(crs or _crs_beside(source), gcps=points)
    from rasterio.crs import CRS

    return Place(CRS.from_epsg(4326), rpcs=file.rpcs) if file.rpcs else None


def place_of(source: ImageSource | None) -> Place | None:
    """Read an image's georeferencing from the file or its sidecars, or give None if it has none."""
    with _as_map(source) as file:
        return None if file is None or source is None else _place(file, source)


def is_large(source: ImageSource) -> bool:
    header = None if isinstance(source, bytes) else _header(source)
    return bool(header and header.orientation == 1 and header.pixels > LARGEST_WHOLE)


def _strips(height: int, width: int) -> Iterator[Window]:
    step = max(1, _STRIP_PIXELS // width // _BLOCK) * _BLOCK
    for top in range(0, height, step):
        yield slice(top, min(top + step, height)), slice(0, width)


def _spans(window: Window, shape: tuple[int, int]) -> tuple[tuple[int, int], ...]:
    return tuple(part.indices(side)[:2] for part, side in zip(window, shape, strict=True))


def _has_alpha(file: "DatasetReader") -> bool:
    if file.count not in (2, 4) or file.colorinterp[-1].name != "alpha":
        return False
    return rasters.looks_like_alpha(_sample(file), file.crs is not None)


def _sample(file: "DatasetReader") -> np.ndarray:
    shape = file.count, min(file.height, _SAMPLE_SIDE), min(file.width, _SAMPLE_SIDE)
    return file.read(out_shape=shape).transpose(1, 2, 0)


class Coverage:
    """Where an image has data. It is read by windows, so the image may be of any size."""

    def __init__(self, masked_bands: list[tuple["DatasetReader", list[int]]]) -> None:
        self._masked_bands = masked_bands
        self.shape: tuple[int, int] = masked_bands[0][0].shape

    def __getitem__(self, window: Window) -> np.ndarray:
        """Return a window's mask: true where each image of a stack has data in some band."""
        spans = _spans(window, self.shape)
        masks = (file.read_masks(bands, window=spans) for file, bands in self._masked_bands)
        return np.logical_and.reduce([mask.any(axis=0) for mask in masks])

    def strips(self) -> Iterator[Window]:
        return _strips(*self.shape)

    def is_empty(self) -> bool:
        return not any(self[strip].any() for strip in self.strips())

    def is_full(self) -> bool:
        return all(self[strip].all() for strip in self.strips())

    def mark(self, plane: np.ndarray, value: object = IGNORE_LABEL) -> None:
        """Set `value` where there is no data."""
        for strip in self.strips():
            plane[strip][~self[strip]] = value


def _may_lack_data(source: ImageSource) -> bool:
    """Whether a source may have nodata pixels. Every photo is asked, so this opens few files."""
    if _suffix(source) in _WITHOUT_ALPHA:
        return gdal.has_sidecar(source, gdal.MASK, gdal.NOTES)
    header = _header(source)
    return bool((header and header.may_lack_data) or _is_jpeg_2000(source) or gdal.sidecars(source))


def _masked_bands(file: "DatasetReader", source: ImageSource) -> list[int]:
    """List the bands whose masks tell where the file has data, or none if it has no gaps."""
    flags = {flag.name for flag in file.mask_flag_enums[0]}
    is_transparency = "alpha" in flags or (file.driver != "GTiff" and "nodata" in flags)
    if "all_valid" in flags or ("alpha" in flags and not _has_alpha(file)):
        return []
    if is_transparency and _place(file, source) is None:  # it is a drawing's background
        return []
    return [1] if "per_dataset" in flags else list(file.indexes)


@contextlib.contextmanager
def coverage_of(source: ImageSource) -> Iterator[Coverage | None]:
    """Yield where an image has data, or None if it declares no nodata value, mask or alpha."""
    with contextlib.ExitStack() as stack:
        found = []
        for part in filter(_may_lack_data, source if isinstance(source, tuple) else [source]):
            file = stack.enter_context(_as_map(part))
            if file is not None and (bands := _masked_bands(file, part)):
                found.append((file, bands))
        yield Coverage(found) if found else None


def mark_missing(plane: np.ndarray, source: ImageSource, value: object = IGNORE_LABEL) -> None:
    """Set `value` where the source has no data."""
    with coverage_of(source) as coverage:
        if coverage is not None:
            coverage.mark(plane, value)


class Windows:
    """A TIFF that is sliced like the array which `read_image` would give."""

    def __init__(self, file: "DatasetReader", reading: DecodeOptions, name: str) -> None:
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

    def _image(
        self,
        window: tuple[tuple[int, int], ...] | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> np.ndarray:
        bands = self._file.read(window=window, out_shape=shape and (self._file.count, *shape))
        if gdal.has_own_mask(self._file):
            bands[:, self._file.read_masks(1, window=window, out_shape=shape) == 0] = 0
        pixels = np.ascontiguousarray(bands.transpose(1, 2, 0))
        return from_raster(self._raster._replace(pixels=pixels), self._reading, self._name)

    def __getitem__(self, window: Window) -> np.ndarray:
        return self._image(window=_spans(window, self.shape))

    def overview(self) -> np.ndarray:
        """Read a small copy, with enough pixels to tell the range of the image's values."""
        return self.shrunk(min(max(self.shape), _OVERVIEW_SIDE))

    def shrunk(self, long_side: int) -> np.ndarray:
        shape = [max(1, round(side * long_side / max(self.shape))) for side in self.shape]
        return self._image(shape=tuple(shape))


@contextlib.contextmanager
def windows_of(source: Any, reading: DecodeOptions) -> Iterator[Windows]:
    with gdal.opened(source, source_name(source)) as file:
        yield Windows(file, reading, source_name(source))


@contextlib.contextmanager
def label_tiff(
    label_map: np.ndarray, place: Place | None, colours: np.ndarray, **tags: str
) -> Iterator["MemoryFile"]:
    """Yield a label map as a compressed TIFF in memory, whose nodata value is 255.

    It is made in memory because GDAL only logs a write that fails, as on a full disk.
    """
    where = {key: part for key, part in place._asdict().items() if part} if place else {}
    form = {"tiled": True, "compress": "deflate", "BIGTIFF": "IF_SAFER", "nodata": IGNORE_LABEL}
    with gdal.environment() as rasterio, rasterio.MemoryFile() as memory:
        if "gcps" in where:  # rasterio takes none without a CRS, though it may be an empty one
            where.setdefault("crs", rasterio.crs.CRS())
        with memory.open(
            "GTiff", *label_map.shape[::-1], 1, dtype="uint8", **where, **form
        ) as file:
            file.write_colormap(1, dict(enumerate(map(tuple, colours.tolist()))))
            file.update_tags(**tags)
            for strip in _strips(*label_map.shape):
                file.write(label_map[strip], 1, window=_spans(strip, label_map.shape))
        yield memory
