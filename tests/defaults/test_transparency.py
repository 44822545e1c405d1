"""A transparent image is what a viewer shows, whatever its format and however it is given."""

import io
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import rasterio
import tifffile
from PIL import Image, ImageOps
from support import Tiny

import paddlekit as pdx
from paddlekit.io.imaging.images import DecodeOptions, read_image
from paddlekit.io.imaging.label_maps import read_mask_file
from paddlekit.io.maps import geo
from paddlekit.viz.predictions import displayable


def cut_out(seed=0, is_soft=True):
    """RGBA noise, of which a disc is visible. What lies under the clear part is noise too."""
    rng, alpha = np.random.default_rng(seed), np.zeros((48, 60), np.uint8)
    cv2.circle(alpha, rng.integers(20, 30, 2).tolist(), 15, 255, -1)
    alpha = cv2.blur(alpha, (7, 7)) if is_soft else alpha
    return np.dstack([rng.integers(0, 256, (48, 60, 3), np.uint8), alpha])


def shown(image, background="white"):
    """BGR, by Pillow's own compositing."""
    image = (Image.fromarray(image) if isinstance(image, np.ndarray) else image).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return np.asarray(flat)[..., 2::-1]


def encoded(image, form, **options):
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        content, form, **options
    )
    return content.getvalue()


def bgra(rgba):
    return np.ascontiguousarray(rgba[..., [2, 1, 0, 3]])


def tiff(pixels, **options):
    tifffile.imwrite(content := io.BytesIO(), pixels, **options)
    return content.getvalue()


def premultiplied(rgba):
    return np.dstack([np.rint(rgba[..., :3] * (rgba[..., 3:] / 255)), rgba[..., 3]]).astype("u1")


FORMS = {
    "png": lambda a: encoded(a, "PNG"),
    "16-bit png": lambda a: cv2.imencode(".png", bgra(a) * np.uint16(257))[1].tobytes(),
    "webp": lambda a: encoded(a, "WEBP", lossless=True, exact=True),
    "jpeg 2000": lambda a: encoded(a, "JPEG2000"),
    "tiff": lambda a: encoded(a, "TIFF"),
    "opencv's tiff": lambda a: cv2.imencode(".tif", bgra(a))[1].tobytes(),
    "16-bit tiff": lambda a: tiff(a * np.uint16(257)),
    "premultiplied tiff": lambda a: tiff(premultiplied(a), extrasamples=["assocalpha"]),
    "pil": Image.fromarray,
    "array": bgra,
    "float array": lambda a: bgra(a).astype(np.float32),
}


def assert_alike(found, expected, tolerance=1.01):
    found = found / 257 if found.dtype == np.uint16 else found.astype(float)
    assert found.shape == expected.shape and np.abs(found - expected).max() <= tolerance


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_read_and_drawn_as_a_viewer_shows_it(form):
    for seed in range(3):
        source = FORMS[form](image := cut_out(seed))
        assert_alike(read_image(source), shown(image))
        assert_alike(read_image(source, 1)[..., 0], cv2.cvtColor(shown(image), 6), 2)
        if "16" not in form:  # which is stretched for the eye
            assert_alike(displayable(source), shown(image))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("ink", "background"), [(0, "white"), (255, "black")])
def test_a_drawing_in_one_colour_is_never_blank(form, ink, background):
    image = cut_out()
    image[..., :3] = ink
    assert_alike(read_image(FORMS[form](image)), shown(image, background))


def test_grey_with_alpha_palettes_and_colour_keys():
    image = Image.fromarray(cut_out(is_soft=False))
    grey, paletted = image.convert("L"), image.quantize(16)
    grey.paste(7, (0, 0, 20, 20))
    keyed = grey.convert("RGB")
    for data in (
        encoded(image.convert("LA"), "PNG"),
        encoded(image.convert("LA"), "TIFF"),
        encoded(paletted, "PNG"),
        encoded(image, "GIF"),
        encoded(grey, "PNG", transparency=7),
        encoded(keyed, "PNG", transparency=(7, 7, 7)),
    ):
        expected = shown(opened := Image.open(io.BytesIO(data)))
        assert (expected[0, 0] == 255).all()
        assert_alike(read_image(data), expected)
        assert_alike(read_image(opened), expected)


def test_lossy_formats():
    image = cut_out()
    image[..., :3] = 0
    pillow_heif.from_bytes("RGBA", (60, 48), image.tobytes()).save("a.heic", quality=95)
    for source in (encoded(image, "AVIF", speed=10), encoded(image, "WEBP"), "a.heic"):
        assert np.abs(read_image(source).astype(int) - shown(image)).mean() < 3


def test_png_suite_agrees_with_a_viewer(reference):
    folder = reference / "data/formats/pngsuite"
    paths = [*folder.glob("bas[in][46]a08.png"), *folder.glob("t[bmp]*[23][cp]0*.png")]
    assert len(paths) > 8
    for path in paths:
        assert_alike(read_image(path), shown(Image.open(path)))
    for name in ("tbbn0g04", "tbwn0g16", "tbgn2c16"):  # whose keys Pillow does not apply
        image = read_image(folder / f"{name}.png")
        assert (image[0, 0] == np.iinfo(image.dtype).max).all() and np.ptp(image)


@pytest.mark.parametrize("form", ["PNG", "WEBP"])
def test_a_transparent_image_is_turned_upright(form):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(cut_out(), form, exif=exif, lossless=True)
    assert_alike(read_image(data), shown(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))
    assert_alike(read_image(data, DecodeOptions(upright=False)), shown(cut_out()))


def test_what_is_no_transparency_stays_as_it_is():
    image = cut_out()
    assert (read_image(encoded(image, "PNG"), 4) == bgra(image)).all()
    assert (read_image(tiff(image), 4) == image).all()
    infrared = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    assert (read_image(tiff(infrared), DecodeOptions(None)) == infrared).all()
    assert (read_image(infrared) == infrared[..., :3]).all()
    screen_grab = infrared * np.uint8([1, 1, 1, 0])
    assert (read_image(screen_grab) == infrared[..., :3]).all()
    mask = cut_out(is_soft=False) * np.uint8([0, 0, 0, 1])
    assert (read_mask_file(encoded(mask, "PNG")).codes == mask[..., 3]).all()


def test_a_map_is_zero_where_its_alpha_says_that_it_has_no_data():
    image = cut_out(is_soft=False)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 5, 0, -1, 5)}
    form = {"dtype": "uint8", "photometric": "RGB", "alpha": "YES", **place}
    with rasterio.open("a.tif", "w", "GTiff", 60, 48, 4, **form) as file:
        file.write(image.transpose(2, 0, 1))
    with geo.windows_of("a.tif", DecodeOptions()) as windows:
        for found in (read_image("a.tif"), windows[:, :]):
            assert_alike(found, shown(image, "black"))


@pytest.mark.parametrize("form", ["tiff", "premultiplied tiff"])
def test_all_windows_of_a_large_image_have_one_background(form):
    image = cut_out()
    image[:, :22, :3] = 255
    Path("a.tif").write_bytes(FORMS[form](image))
    with geo.windows_of("a.tif", DecodeOptions()) as windows:
        parts = [windows[:, :5], windows[:, 5:22], windows[:, 22:]]
    assert_alike(np.hstack(parts), shown(image))


def test_black_on_transparency():
    """Twenty such images once all came out black, and nothing could be learned from them."""
    for number in range(20):
        image, name = np.zeros((32, 32, 4), np.uint8), ("ring", "disc")[number % 2]
        cv2.circle(image, (11 + number // 2, 16), 9, (0, 0, 0, 255), -1 if number % 2 else 1)
        Path("data", name).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"data/{name}/{number}.png", image)
    options = {"epochs": 30, "learning_rate": 0.05, "image_size": 32, "save_interval_epochs": 30}
    model = pdx.train("data", Tiny, pretrain_weights=None, **options)
    results = list(pdx.predict(model, "data"))
    assert [r.class_names[0] for r in results] == [r.path.parent.name for r in results]
    assert len(results) == 20 and results[0].image[0, 0].tolist() == [255] * 3
