import cv2
import numpy as np
import pytest
from PIL import Image

from paddlekit.cls import transforms as T
from paddlekit.errors import DataError, UsageError
from paddlekit.io.imaging.images import check_image, read_image, write_image

PHOTO = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
JPEG, PNG = (cv2.imencode(suffix, PHOTO)[1].tobytes() for suffix in (".jpg", ".png"))


def test_paths_bytes_and_arrays_agree(tmp_path):
    path = tmp_path / "数据" / "图片 1.png"
    write_image(path, PHOTO)
    for source in (path, str(path), path.read_bytes(), PHOTO):
        assert (read_image(source) == PHOTO).all()


def test_every_exif_orientation_comes_out_upright(reference):
    def thumbnail(number):
        image = read_image(reference / f"data/formats/exif_orientation/Portrait_{number}.jpg")
        assert image.shape == (1800, 1200, 3)
        return cv2.resize(image, (20, 30), interpolation=cv2.INTER_AREA).astype(float)

    upright = thumbnail(1)
    assert all(np.abs(thumbnail(number) - upright).mean() < 2 for number in range(9))


def test_png_suite_agrees_with_pillow(reference):
    paths = sorted((reference / "data/formats/pngsuite").glob("bas[in][023]*0[1248].png"))
    assert len(paths) > 15
    for path in paths:
        assert (read_image(path)[..., ::-1] == np.asarray(Image.open(path).convert("RGB"))).all()


def test_16_bits_mean_the_same_as_8():
    chain = T.Compose([T.Normalize()])
    deep = cv2.imencode(".png", PHOTO.astype(np.uint16) * 257)[1].tobytes()
    np.testing.assert_allclose(chain(deep)[0], chain(PNG)[0], atol=1e-5)


@pytest.mark.parametrize("content", [None, b"", JPEG[:-200], PNG[:-200], b"<html>"])
@pytest.mark.parametrize("reader", [read_image, check_image])
def test_bad_files_are_named(content, reader, tmp_path):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(DataError, match=r"bad\.jpg"):
        reader("bad.jpg")


@pytest.mark.parametrize(
    "source", [PHOTO.transpose(2, 0, 1), PHOTO[:0], PHOTO * np.nan, PHOTO.tolist()]
)
def test_bad_objects_are_refused(source):
    with pytest.raises((DataError, UsageError)):
        read_image(source)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "I;16"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_pil_image_reads_as_its_file(mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    deep = Image.fromarray(PHOTO[..., 0].astype("u2") * 200)
    (deep if mode == "I;16" else Image.fromarray(PHOTO).convert(mode)).save("a.png", exif=exif)
    with Image.open("a.png") as image:
        np.testing.assert_array_equal(read_image(image), read_image("a.png"), strict=True)
