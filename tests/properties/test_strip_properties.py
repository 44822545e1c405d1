"""Shrinking an image a strip at a time gives what the libraries give for the whole of it."""

from unittest import mock

import cv2
import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image
from property_support import examples

from paddlekit.preprocessing import strips

SIZES = st.tuples(st.integers(1, 12), st.integers(1, 12))


@st.composite
def images(draw, dtypes):
    """Noise, in which a misplaced row shows. Its channels may be reversed, as for BGR."""
    shape = draw(st.integers(1, 150)), draw(st.integers(1, 40)), draw(st.sampled_from([1, 3, 4]))
    dtype, rng = draw(st.sampled_from(dtypes)), np.random.default_rng(draw(st.integers(0, 99)))
    image = rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return image[..., :: draw(st.sampled_from([1, -1]))]


def small_strips():
    """Make small images take the path of large ones, in several strips."""
    return mock.patch.multiple(strips, _LEAST_PIXELS=64, _VALUES_IN_A_STRIP=600)


@examples(200)
@given(
    images([np.uint8, np.uint16]),
    SIZES,
    st.sampled_from([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA, cv2.INTER_LANCZOS4]),
)
def test_strips_give_what_opencv_gives(image, size, method):
    with small_strips():
        assume(strips.suits(image, size, method))
        found = strips.shrunk(image, size, method)
    expected = cv2.resize(image.astype(np.float32), size, interpolation=method)
    room = 1e-4 * np.iinfo(image.dtype).max
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=room)


@examples(200)
@given(
    images([np.uint8, np.uint16]),
    st.tuples(st.integers(1, 60), st.integers(1, 200)),
    st.sampled_from([Image.BILINEAR, Image.BICUBIC, Image.BOX, Image.LANCZOS]),
)
def test_strips_give_exactly_what_pillow_gives_with_the_width_first(image, size, method):
    with small_strips():
        found = strips.resized_by_pillow(image, size, method)
    bands = np.moveaxis(image, 2, 0).astype(np.uint8 if image.dtype == np.uint8 else np.float32)
    narrow = [Image.fromarray(band.copy()).resize((size[0], len(band)), method) for band in bands]
    expected = [band.resize(size, method) for band in narrow]
    np.testing.assert_array_equal(found, np.dstack(expected))
