"""The files that `paddlekit predict` draws: their names, and the mark that makes them its own."""

import collections
import os
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from paddlekit.inference.result import Result
from paddlekit.io import atomic, workspaces
from paddlekit.io.imaging.label_maps import palette_png
from paddlekit.io.imaging.pages import has_pages
from paddlekit.io.maps import geo
from paddlekit.io.video import videos
from paddlekit.stored import outputs

_LONGEST_STEM = 228  # bytes; with a number, a frame and the words around them, a name has 255
_FRAME = re.compile(r"_\d{6,}$")


def _others_stems(save_dir: Path, inputs: Sequence[Path]) -> set[str]:
    """Find the stems of files that are named like drawings, but are inputs or the user's own."""
    sources = set(map(os.path.realpath, inputs))
    return {
        stem
        for path in (save_dir.iterdir() if save_dir.is_dir() else ())
        if (stem := outputs.drawing_stem(path.name.lower()))
        and (os.path.realpath(path) in sources or not outputs.is_output(path))
    }


def _has_frames(path: Path) -> bool:
    return videos.is_video(path) or has_pages(path)


def stems_for(inputs: Sequence[Path], save_dir: Path) -> list[str]:
    """Choose a stem for each input's drawings, numbered where they would replace another file."""
    taken, numbers, stems = _others_stems(save_dir, inputs), collections.Counter[str](), []
    # A video's label maps are named after its frames, as stills cut from it often are.
    stills = [*taken, *(path.stem.lower() for path in inputs)]
    with_frames = {_FRAME.sub("", stem) for stem in stills if _FRAME.search(stem)}
    for path in inputs:
        stem = start = workspaces.shortened(path.stem[:200], _LONGEST_STEM)
        while stem.lower() in taken or (stem.lower() in with_frames and _has_frames(path)):
            numbers[start.lower()] += 1
            stem = f"{start}_{numbers[start.lower()] + 1}"
        taken.add(stem.lower())
        stems.append(stem)
    return stems


def write_picture(save_dir: Path, stem: str, picture: np.ndarray) -> None:
    """Write a marked drawing. If a viewer holds the old one open, only warn."""
    content = outputs.marked_jpeg(cv2.imencode(".jpg", picture)[1].tobytes())
    atomic.write_unless_held(save_dir / outputs.PICTURE.format(stem), content)


def write_label_maps(save_dir: Path, stem: str, result: Result) -> dict[str, str]:
    """Write a label map, and return its paths by key. A huge raster gets only a TIFF."""
    written, is_large = {}, result.path is not None and geo.is_large(result.path)
    if is_large or (result.frame is None and geo.place_of(result.path)):
        written["geotiff"] = str(result.save_label_map(save_dir / outputs.GEOTIFF.format(stem)))
    if is_large:
        return {"label_map": written["geotiff"], **written}
    assert result.label_map is not None
    path = save_dir / outputs.LABEL_MAP.format(stem)
    atomic.write_file(path, outputs.marked_png(palette_png(result.label_map)))
    return {"label_map": str(path), **written}
