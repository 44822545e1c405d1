"""Opens a raster with GDAL, which knows its place on the map and its mask.

Some of GDAL's formats, such as VRT, name further files and addresses, and GDAL would open a mask
or an overview beside a raster in any format. So it is told the one format that the file has, and
it is shown no file but the raster and those sidecars that can only be data.
"""

import contextlib
import io
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from paddlekit.errors import DataError
from paddlekit.io.imaging.rasters import Raster

if TYPE_CHECKING:
    from rasterio import DatasetReader

RasterSource = str | os.PathLike[str] | bytes  # a file's path, or its content
MASK, NOTES, CRS = ".msk", ".aux.xml", ".prj"

_DRIVERS = {
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG": rb"\xff\xd8",
    "PNG": rb"\x89PNG",
    "WEBP": rb"(?s)RIFF....WEBP",
    "BMP": rb"BM",
    "GIF": rb"GIF8",
    "PNM": rb"P[56]",
}
_OTHER_PLACINGS = (".wld", ".tab", ".rpb", "_rpc.txt", CRS)
_CACHE_BYTES = 256 << 20


def _driver_of(source: RasterSource) -> str | None:
    if not isinstance(source, bytes):
        with Path(source).open("rb") as file:
            source = file.read(16)
    return next((name for name, start in _DRIVERS.items() if re.match(start, source)), None)


def _present(start: str, ending: str) -> str | None:
    """Find a file with this ending, in either case. Nearly always there is none."""
    for name in (start + ending, start + ending.upper()):
        if "\0" not in name and os.access(name, os.F_OK) and Path(name).is_file():
            return name
    return None


def has_sidecar(source: object, *endings: str) -> bool:
    """Whether a file lies beside `source` whose name is the source's whole name plus an ending."""
    if not isinstance(source, str | os.PathLike):
        return False
    return any(_present(os.fspath(source), ending) for ending in endings)


def sidecars(source: object) -> dict[str, Path]:
    """Find the files that may georeference or mask a raster, keyed by what follows their stem."""
    if not isinstance(source, str | os.PathLike):
        return {}
    whole = os.fspath(source)
    stem, suffix = os.path.splitext(whole)  # noqa: PTH122
    suffix = suffix.lower()
    world_files = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w") if suffix else ()
    found = {suffix + ending: _present(whole, ending) for ending in (MASK, NOTES)}
    found.update({ending: _present(stem, ending) for ending in (*world_files, *_OTHER_PLACINGS)})
    return {ending: Path(path) for ending, path in found.items() if path}


def _link(original: Path, link: Path) -> None:
    """Windows lets few users make symbolic links, and a hard link can't leave its drive."""
    for make in (link.symlink_to, link.hardlink_to):
        with contextlib.suppress(OSError):
            return make(original.absolute())
    shutil.copyfile(original, link)


@contextlib.contextmanager
def _shown_with(source: RasterSource, beside: dict[str, Path]) -> Iterator[Path | io.BytesIO]:
    """Yield what GDAL is to open. A raster with sidecars gets a folder with links to just those."""
    if isinstance(source, bytes):
        yield io.BytesIO(source)
    elif not beside and str(path := Path(source).absolute()).isprintable():
        yield path
    else:  # also for a name that is not UTF-8, which rasterio can't take
        suffix = Path(source).suffix.lower()
        with tempfile.TemporaryDirectory(prefix="paddlekit-") as folder:
            for ending, original in {**beside, suffix: Path(source)}.items():
                _link(original, Path(folder, f"raster{ending}"))
            yield Path(folder, f"raster{suffix}")


@contextlib.contextmanager
def environment(sees_folder: bool = False) -> Iterator[ModuleType]:
    """Yield the module rasterio, set up to look for sidecars only if `sees_folder` is true."""
    import rasterio  # which is slow to import

    listing = "FALSE" if sees_folder else "EMPTY_DIR"
    with (
        warnings.catch_warnings(),
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN=listing),
    ):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


def has_own_mask(file: "DatasetReader") -> bool:
    """Whether a dataset has a mask that is neither its alpha nor made from a nodata value."""
    return [flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"]


def _check_mask(path: Path, raster: "DatasetReader") -> None:
    with opened(path, str(path), alone=True) as mask:
        if mask is None or mask.driver != "GTiff" or mask.shape != raster.shape:
            raise DataError(
                f"{path} must be a TIFF of its image's size, as the mask that GDAL writes is. "
                "Replace it or remove it."
            )


@contextlib.contextmanager
def opened(
    source: RasterSource, name: str, *, alone: bool = False
) -> Iterator["DatasetReader | None"]:
    """Open a path or bytes with rasterio, or yield None for a format that can't hold a map."""
    if (driver := _driver_of(source)) is None:
        yield None
        return
    beside = {} if alone else sidecars(source)
    with _shown_with(source, beside) as place, environment(sees_folder=bool(beside)) as rasterio:
        try:
            with rasterio.open(place, driver=driver) as file:
                # GDAL follows this note as soon as anything asks for pixels or a mask.
                if "OVERVIEW_FILE" in map(str.upper, file.tags(ns="OVERVIEWS")):
                    raise DataError(
                        f"{name} or its {NOTES} names another file as OVERVIEW_FILE, which is "
                        "never opened. Remove that entry."
                    )
                for ending, path in beside.items():
                    if ending.endswith(MASK):
                        _check_mask(path, file)
                yield file
        except rasterio.errors.RasterioError as error:
            kind = "TIFF" if driver == "GTiff" else "raster"
            raise DataError(f"{name} is a damaged {kind} ({error}). Replace it.") from error


def masked(raster: Raster, source: RasterSource, name: str) -> Raster:
    """Set a raster's masked pixels to 0, or else give it the nodata value from its sidecar."""
    if raster.orientation != 1 or not (raster.has_mask or has_sidecar(source, MASK, NOTES)):
        return raster
    with opened(source, name) as file:
        if file is None:
            return raster
        if not has_own_mask(file):
            return raster._replace(nodata=file.nodata)
        pixels = raster.pixels.copy()
        pixels[file.read_masks(1) == 0] = 0
        return raster._replace(pixels=pixels)
