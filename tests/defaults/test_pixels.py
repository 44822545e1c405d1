"""Values on another scale than the model's are rescaled or refused, and pages are images."""

import csv
import io
import json
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from fastapi.testclient import TestClient
from PIL import Image
from support import Tiny, fit

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError
from paddlekit.inference.pipeline import Pipeline
from paddlekit.io.imaging.images import DecodeOptions, read_image, write_image
from paddlekit.io.imaging.pages import read_pages
from paddlekit.io.maps import geo
from paddlekit.serving.server import create_app
from paddlekit.stored.card import ModelCard
from paddlekit.stored.pixels import EIGHT_BITS, Pixels
from paddlekit.tasks.seg.decoder import Segmentation

GREY = {"photometric": "minisblack"}


def scene(count=4, seed=0, brightness=220):
    """So many bright discs on a dark, noisy ground."""
    image = np.random.default_rng(seed).integers(5, 40, (96, 96, 3), np.uint8)
    for x, y in [(24, 24), (72, 24), (24, 72), (72, 72)][:count]:
        cv2.circle(image, (x, y), 10, (brightness,) * 3, -1)
    return image


def deep(image, white):
    return np.rint(image * (white / 255)).astype(np.uint16)


class Bright:
    """A segmenter of what is over half of `white`, which runs through the real pipeline."""

    def __init__(self, pixels=EIGHT_BITS, white=255):
        steps = [{"Normalize": {"mean": [0], "std": [1], "min_val": [0], "max_val": [white]}}]
        self.card = ModelCard("Bright", "segmenter", 2, {}, ["ground", "disc"], steps, False)
        if pixels:
            self.card.pixels = pixels

    def pipeline(self, device=None):
        def run(images):
            return [np.float32(np.stack([images[:, 0] <= 0.5, images[:, 0] > 0.5], 1))]

        return Pipeline(Segmentation(self.card), run)


def discs(model, source, **options):
    """How many it finds in each image."""
    maps = (np.uint8(result.label_map) for result in pdx.predict(model, source, **options))
    return [cv2.connectedComponents(found)[0] - 1 for found in maps]


@pytest.fixture(scope="module")
def saved(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    fit(Tiny, shapes, 1, save_dir=folder)
    return str(folder / "best_model")


# Scales.


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("pixels", [EIGHT_BITS, None], ids=["trained here", "published"])
def test_twelve_bits(tile, pixels):
    write_image(Path("in/a.png"), scene().astype(np.uint16) * 16)
    with pytest.raises(DataError, match=r"a\.png has uint16 pixels from 80 to 3520.*--white-level"):
        discs(Bright(pixels), "in", tile=tile)
    assert discs(Bright(pixels), "in", tile=tile, white_level=4095) == [4]


CLEAR = {
    "16 bits": lambda a: deep(a, 65535) + np.uint16(3),
    "12 bits with highlights": lambda a: deep(a, 5000).clip(0, 4095),
    "floats to 1": lambda a: a / 255,
    "floats to 255": lambda a: a + np.float32(0.25),
    "wide integers": lambda a: a.astype(np.int64),
}


@pytest.mark.parametrize("form", CLEAR)
def test_a_clear_scale_is_taken_whole_in_tiles_and_by_windows(form, monkeypatch):
    """Most tiles are dark, and none of them alone would tell its scale."""
    tifffile.imwrite("a.tif", image := CLEAR[form](scene(3)), photometric="rgb")
    for tile in (None, 32):
        assert discs(Bright(), [image, "a.tif"], tile=tile) == [3, 3]
    monkeypatch.setattr(geo, "LARGEST_WHOLE", 100)
    assert discs(Bright(), "a.tif", tile=32) == [3]


def test_a_dark_image_is_never_stretched():
    rng, refused = np.random.default_rng(0), 0
    for peak in np.geomspace(0.001, 0.45, 40):
        dark = (scene() + rng.random((96, 96, 3))) * (peak / 221)
        for image in (np.uint16(dark * 65535), dark, np.rint(dark * 255)):
            try:
                assert discs(Bright(), image) == [0]
            except DataError as error:
                assert f"to {np.float32(image.max()):g}," in str(error)
                refused += 1
    assert 0 < refused < 45
    assert discs(Bright(), deep(scene() // 8, 65535)) == [0]


@pytest.mark.parametrize("image", [(scene() / 255 - 0.45) / 0.22, scene() * 40.0, scene() / 50])
def test_normalised_and_unknown_floats_are_refused_with_their_range(image):
    with pytest.raises(DataError, match=f"float32 pixels from {image.min():g} to {image.max():g}"):
        discs(Bright(), image)


def test_a_format_that_names_its_depth_is_believed():
    dim = scene(brightness=150)
    Path("a.ppm").write_bytes(
        b"P6\n# a camera\n96 96\n4095\n" + deep(dim, 4095).byteswap().tobytes()
    )
    cv2.imwrite("b.avif", deep(dim, 1023), [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_SPEED, 10])
    night = deep(dim // 4, 65535)
    pillow_heif.from_bytes("RGB;16", (96, 96), night.tobytes()).save("c.heic")
    assert discs(Bright(), ["a.ppm", "b.avif", "c.heic"]) == [4, 4, 0]


@pytest.mark.parametrize("white", [4095, 65535])
def test_a_deep_model_takes_8_bits_and_fractions(white):
    model = Bright(Pixels("uint16", 0, 0.9 * white, white, 0.8 * white), white)
    own = deep(scene(), white)
    given = [own, own.astype(np.float32), scene(), scene() / 255, scene() + 0.5]
    assert discs(model, given) == [4] * 5
    write_image(Path("dark.png"), own // 3)
    assert discs(model, "dark.png") == [0]


def test_12_and_16_bits_are_not_taken_for_each_other():
    twelve, sixteen = (Bright(Pixels("uint16", 0, w, w, 0.8 * w), w) for w in (4095, 65535))
    assert discs(twelve, deep(scene(), 65535)) == [4]
    with pytest.raises(DataError, match="to 56540"):
        discs(twelve, deep(scene() * (scene() > 100), 65535))
    write_image(Path("a.png"), deep(scene(), 4095))
    with pytest.raises(DataError, match="from 80 to 3533"):
        discs(sixteen, "a.png")
    assert discs(sixteen, "a.png", white_level=4095) == [4]


def test_a_model_of_measurements_refuses_other_units():
    counts = Bright(Pixels("uint16", 100, 9000, None, 2500), 10000)
    assert discs(counts, [deep(scene(), 10000), np.float32(deep(scene(), 10000))]) == [4, 4]
    for image in (scene() / 255, scene()):
        with pytest.raises(DataError, match="have uint16 pixels from 100 to 9000"):
            discs(counts, image)
    with pytest.raises(DataError, match="have float32 pixels from 0 to 1"):
        discs(Bright(Pixels("float32", 0, 1, None, 0.3), 1), np.float32(deep(scene(), 10000)))


def write_classes(forms):
    """Twelve images with no disc or four, each saved in the next of `forms`."""
    for number in range(12):
        image = forms[number // 2 % len(forms)](scene(number % 2 * 4, number))
        Path(f"data/{number % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"data/{number % 2}/{number}.tif", image, photometric="rgb")


def train(**options):
    return pdx.train("data", Tiny, epochs=1, image_size=32, pretrain_weights=None, **options)


def test_a_folder_of_mixed_depths_is_learned_and_predicted_on_one_scale():
    write_classes([lambda a: a, lambda a: deep(a, 4095), lambda a: deep(a, 4095)])
    train()
    model = pdx.load_model("output/best_model")
    dark = scene(0)
    for mode in ("train", "test"):
        chain = model.arrange_transforms(
            pdx.cls.transforms.Compose([pdx.cls.transforms.Normalize()]), mode
        )
        first, second = (chain(image)[0] for image in (dark, deep(dark, 4095)))
        np.testing.assert_allclose(first, second, atol=0.01)
    assert not pdx.check("data").errors


def test_a_dark_page_takes_the_scale_of_the_bright_ones():
    pages = np.stack([scene(4) // 8, scene(3)])[..., 0].astype(np.uint16) * 256
    tifffile.imwrite("a.tif", pages, **GREY)
    assert discs(Bright(), "a.tif") == [0, 3]


def test_a_one_file_export_rescales_as_its_model_does():
    write_classes([lambda a: deep(np.maximum(a, scene(1)), 4095)])
    model = train()
    assert (
        main(
            ["export", "output/best_model", "--format", "onnx", "--end-to-end", "--save-dir", "one"]
        )
        == 0
    )
    expected = model(deep(scene(), 4095)).scores
    np.testing.assert_allclose(pdx.load_model("one")(scene()).scores, expected, atol=1e-3)


def test_a_folder_of_12_and_16_bits_is_refused():
    write_classes([lambda a: deep(a | 192, 4095), lambda a: deep(a | 192, 65535)])
    with pytest.raises(DataError, match=r"two scales.*up to 4095"):
        train()


def test_a_model_remembers_the_white_of_its_photos():
    write_classes([lambda a: deep(np.maximum(a, scene(1)), 4095)])
    train()
    model = pdx.load_model("output/best_model")
    scores = [model(image).scores for image in (deep(scene(), 4095), scene(), scene() / 255)]
    np.testing.assert_allclose(scores, [scores[0]] * 3, atol=1e-4)


def test_the_command_and_the_server_rescale_or_refuse(saved, capsys):
    write_image(Path("a.png"), deep(scene(), 4095))
    expected = pdx.load_model(saved)(scene()).scores[0]
    assert main(["predict", saved, "a.png"]) == 2 and "to 3533" in capsys.readouterr().err
    assert main(["predict", saved, "a.png", "--white-level", "4095", "--json"]) == 0
    (record,) = json.loads(capsys.readouterr().out)
    client, content = TestClient(create_app(saved)), Path("a.png").read_bytes()
    assert client.post("/predict", content=content).status_code == 422
    answer = client.post("/predict?white_level=4095", content=content).json()
    for found in (record, answer):
        assert found["predictions"][0]["score"] == pytest.approx(expected, abs=1e-3)


# Pages.

COUNTS = (0, 4, 3)
FRAMES = np.stack([scene(count, count) for count in COUNTS])


def animate(path, **options):
    first, *others = map(Image.fromarray, FRAMES)
    first.save(path, save_all=True, append_images=others, **options)


def write_each(path, pages):
    with tifffile.TiffWriter(path) as writer:
        for page in pages:
            writer.write(page, metadata=None)


def cmyk(path):
    first, *others = (Image.fromarray(frame).convert("CMYK") for frame in FRAMES)
    first.save(path, save_all=True, append_images=others)


SEVERAL = {
    "a.gif": animate,
    "a.webp": animate,
    "a.png": animate,
    "a.avif": lambda p: animate(p, speed=10),
    "pillow.tif": animate,
    "cmyk.tif": cmyk,
    "colour.tif": lambda p: tifffile.imwrite(p, FRAMES),
    "grey.tif": lambda p: tifffile.imwrite(p, FRAMES[..., 0], **GREY),
    "opencv.tif": lambda p: cv2.imwritemulti(p, list(FRAMES[..., 0])),
    "sizes.tif": lambda p: write_each(p, [FRAMES[0], FRAMES[1, :90], FRAMES[2]]),
    "imagej.tif": lambda p: tifffile.imwrite(
        p, FRAMES.transpose(0, 3, 1, 2), imagej=True, metadata={"axes": "TCYX"}
    ),
    "truncated.tif": lambda p: tifffile.imwrite(p, FRAMES[..., 0], truncate=True, **GREY),
    "16 bits.tif": lambda p: tifffile.imwrite(p, deep(FRAMES[..., 0], 65000), **GREY),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_animated_gif_and_its_kin(name):
    SEVERAL[name](name)
    for source in (name, Path(name).read_bytes()):
        assert discs(Bright(), source) == list(COUNTS)
    results = list(pdx.predict(Bright(), "."))
    assert [(r.path.name, r.frame) for r in results] == [(name, n) for n in range(3)]
    assert len({result.save("drawn") for result in results}) == 3
    with pytest.raises(DataError, match=r"holds (3 pages|several frames).*predict"):
        read_image(name)


def test_frames_that_store_only_what_changed_are_whole():
    frames = [np.full((40, 40, 4), (9, 9, 9, 255 * (n == 0)), np.uint8) for n in range(2)]
    frames[1][5:9, 5:9] = 200, 0, 0, 255
    first, second = map(Image.fromarray, frames)
    first.save("a.gif", save_all=True, append_images=[second], disposal=1)
    last = list(read_pages("a.gif", DecodeOptions()))[-1]
    assert last[0, 0].tolist() == [9, 9, 9] and last[6, 6].tolist() == [0, 0, 200]


def test_overviews_thumbnails_previews_and_planes_are_no_pages():
    image = scene()
    with tifffile.TiffWriter("overviews.tif") as writer:
        writer.write(image, metadata=None)
        writer.write(image[::2, ::2], subfiletype=1, metadata=None)
    with tifffile.TiffWriter("thumbnail first.tif") as writer:
        writer.write(image[::8, ::8], subfiletype=1, metadata=None)
        writer.write(image, metadata=None)
    write_each("thumbnail.tif", [image, image[::8, ::8]])
    planes = image.transpose(2, 0, 1)
    tifffile.imwrite("planar.tif", planes, planarconfig="separate", **GREY)
    tifffile.imwrite("channels.ome.tif", planes, metadata={"axes": "CYX"}, **GREY)
    photo, preview = Image.fromarray(image), Image.fromarray(scene(1))
    photo.save("phone.jpg", "MPO", save_all=True, append_images=[preview])
    photo.save("still.gif")
    assert discs(Bright(), ".") == [4] * 7
    assert {result.frame for result in pdx.predict(Bright(), ".")} == {None}


def test_the_command_tells_pages_apart(saved):
    Path("in").mkdir()
    animate("in/a.gif")
    write_image(Path("in/a_000001.png"), scene())
    assert main(["predict", saved, "in", "--save-dir", "out", "--to", "csv"]) == 0
    records = json.loads(Path("out/predictions.json").read_text("utf-8"))
    assert [record.get("frame") for record in records] == [0, 1, 2, None]
    rows = csv.DictReader(io.StringIO(Path("out/predictions.csv").read_text("utf-8-sig")))
    assert [row["frame"] for row in rows] == ["0", "1", "2", ""]
    assert len(list(Path("out").glob("*.jpg"))) == 4


def test_calls_for_one_result_name_the_pages(saved):
    animate("a.gif")
    model = pdx.load_model(saved)
    for call in (model, model.predict):
        with pytest.raises(DataError, match=r"a\.gif holds several frames"):
            call("a.gif")
    answer = TestClient(create_app(saved)).post("/predict", content=Path("a.gif").read_bytes())
    assert answer.status_code == 422 and "several frames" in answer.text


def test_training_takes_pages_as_bands_only_for_a_model_that_is_built_so():
    for number in range(6):
        Path(f"data/{number % 2}").mkdir(parents=True, exist_ok=True)
        write_each(
            f"data/{number % 2}/{number}.tif", [scene(4, number * 9 + n)[..., 0] for n in range(5)]
        )
    with pytest.raises(DataError, match=r"holds 5 pages.*input_channel=5"):
        train()
    assert "holds 5 pages" in str(pdx.check("data").errors)
    model = pdx.train("data", Tiny(2, input_channel=5), epochs=1, pretrain_weights=None)
    (result,) = pdx.predict(model, "data/0/0.tif")
    assert result.frame is None and result.image.shape == (96, 96, 5)


# Files that break off.


def write_video(name):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"MJPG"), 10, (96, 96))
    for number in range(40):
        writer.write(scene(4, number))
    writer.release()


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_video_that_breaks_off_is_an_error_after_its_frames(name):
    write_video(name)
    assert len(discs(Bright(), name)) == 40
    Path(name).write_bytes((whole := Path(name).read_bytes())[: len(whole) // 2])
    results = pdx.predict(Bright(), ".")
    assert next(results).frame == 0
    with pytest.raises(DataError, match=r"breaks off after \d+ of its 40 frames"):
        list(results)


def test_a_folder_of_only_damaged_files_is_an_error():
    Path("a.png").write_bytes(b"<html>")
    with pytest.raises(DataError, match=r"No file could be predicted.*a\.png"):
        discs(Bright(), ".")
    write_image(Path("b.png"), scene())
    assert discs(Bright(), ".") == [4]
