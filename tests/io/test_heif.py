"""AVIF and HEIC photos are read as viewers show them."""

import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from paddlekit.errors import DataError, MissingDependencyError
from paddlekit.io.imaging.images import (
    DecodeOptions,
    read_image,
    size_and_orientation,
    stated_shape,
)

QUARTERS = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [250, 250, 0]]], np.uint8)


def saved(suffix, orientation=1, mode="RGB"):
    """A file with a colour in each quarter, and its BGR pixels as a viewer shows them."""
    picture = Image.fromarray(QUARTERS).resize((100, 80), Image.NEAREST).convert(mode)
    picture.getexif()[0x0112] = orientation
    path, exif = Path(f"a{suffix}"), picture.getexif().tobytes()
    if suffix == ".avif":
        picture.save(path, exif=exif, speed=10)
    else:
        pillow_heif.from_bytes(mode, picture.size, picture.tobytes()).save(path, exif=exif)
    return path, np.asarray(ImageOps.exif_transpose(picture).convert("RGB"))[..., ::-1]


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_once(suffix, orientation):
    path, shown = saved(suffix, orientation)
    assert_alike(read_image(path), shown)
    assert_alike(read_image(path.read_bytes()), shown)
    assert size_and_orientation(path)[0] == shown.shape[1::-1]


def test_an_avif_can_be_left_as_stored():
    stored = saved(".avif")[1]
    assert_alike(read_image(saved(".avif", 6)[0], DecodeOptions(3, upright=False)), stored)


@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_a_heic_gets_three_channels(mode):
    path, shown = saved(".heic", mode=mode)
    assert_alike(read_image(path), shown)
    assert stated_shape(path.read_bytes()) == (100, 80)


@pytest.mark.parametrize("kept", [30, 200, -80])
def test_a_cut_heic_is_named(kept):
    path = saved(".heic")[0]
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"a\.heic"):
        read_image(path)


def test_heic_without_its_extra_names_the_cure(monkeypatch):
    path = saved(".heic")[0]
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for read in (read_image, size_and_orientation):
        with pytest.raises(MissingDependencyError, match=r"a\.heic.*paddlekit\[heic\]"):
            read(path)
