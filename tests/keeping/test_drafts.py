"""Drafts reveal nothing of a photo but its pixels, and never lie without their images."""

import io
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import tifffile
from labelling_support import WRITTEN, Colours, scatter
from PIL import Image, PngImagePlugin
from support import snapshot

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.io import atomic
from paddlekit.io.imaging.images import read_image

SECRET = "Ada Marked"
XMP = f"<x:xmpmeta xmlns:x='adobe:ns:meta/'>{SECRET}</x:xmpmeta>".encode()
ORIENTATION, ARTIST, GPS, GPS_DATUM = 274, 315, 34853, 18


def photo_with_metadata(path, orientation, **options):
    """Gives nothing of a real person."""
    scatter("plain", 1)
    image, exif = Image.open("plain/0.png"), Image.Exif()
    exif.update({ORIENTATION: orientation, ARTIST: SECRET, GPS: {GPS_DATUM: SECRET}})
    (texts := PngImagePlugin.PngInfo()).add_text("Author", SECRET)
    options.update(exif=exif.tobytes(), xmp=XMP, comment=SECRET, pnginfo=texts)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".heic":
        heif = pytest.importorskip("pillow_heif").from_pillow(image)
        heif.save(path, exif=exif.tobytes(), xmp=XMP)
    else:
        image.save(path, **options)
    content = path.read_bytes()
    if path.suffix == ".jpg":  # a phone's preview, with metadata of its own
        path.write_bytes(content + content)
    if path.suffix == ".jp2":
        box = (8 + len(XMP)).to_bytes(4, "big") + b"xml " + XMP
        Image.open("plain/0.png").save(plain := io.BytesIO(), "JPEG2000")
        path.write_bytes(plain.getvalue() + box)
    assert SECRET.encode() in path.read_bytes()


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    "kind", ["jpg", "progressive.jpg", "png", "webp", "tif", "gif", "avif", "heic", "jp2"]
)
def test_a_copy_has_the_same_upright_pixels_and_no_metadata(kind, orientation):
    photo = Path("photos", f"a.{kind}")
    photo_with_metadata(photo, orientation, progressive="progressive" in kind)
    for drafted in (1, 0):  # The second call knows the photo by its copy.
        assert len(pdx.label(Colours("det"), "photos", "data")["drafts"]) == drafted
    assert not any(SECRET.encode() in content for content in snapshot("data").values())
    np.testing.assert_array_equal(read_image(copy := Path("data", photo.name)), read_image(photo))
    found = with_drafts_marked(tasks.named("det").data.read("data", None))
    assert [path.name for path in found.drafts] == [copy.name] and pdx.confirm("data") == 1


@pytest.mark.parametrize("seed", range(6))
def test_any_tiff_keeps_its_pixels_and_its_place(seed):
    from paddlekit.workflows.labelling.metadata import without_metadata

    rng = np.random.default_rng(seed)
    pixels = rng.integers(60000, size=(rng.integers(1, 6), 20, 30), dtype=np.uint16)
    tags = [(ARTIST, "s", 0, SECRET), (33550, "d", 3, (0.5, 0.5, 0))]
    form = {"bigtiff": seed % 2 == 1, "byteorder": "<>"[seed % 3 == 0], "compression": "zlib"}
    tifffile.imwrite("a.tif", pixels, photometric="minisblack", extratags=tags, **form)
    content = without_metadata(Path("a.tif"))
    with tifffile.TiffFile(io.BytesIO(content)) as copy:
        assert np.array_equal(copy.asarray(), pixels) and SECRET.encode() not in content
        assert copy.pages[0].tags[33550].value == (0.5, 0.5, 0)


def test_ctrl_c_leaves_whole_drafts(monkeypatch):
    scatter("photos", 4)
    rename = atomic.rename

    def interrupted(source, target):
        if target.suffix == ".json":
            signal.raise_signal(signal.SIGINT)
        return rename(source, target)

    monkeypatch.setattr(atomic, "rename", interrupted)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pdx.label(Colours("det"), "photos", "data")
    signal.signal(signal.SIGINT, earlier)
    assert [len(list(Path("data").glob(f"?.{kind}"))) for kind in ("json", "png")] == [4, 4]
    assert Path("data/drafts.csv").is_file()


@pytest.mark.parametrize(
    ("task", "to"),
    [*(("det", to) for to in (*WRITTEN["det"], "dota")), ("seg", "masks"), ("cls", "labelme")],
)
def test_check_sees_labels_without_images_and_the_next_call_mends_them(task, to):
    scatter("photos", 6)
    pdx.label(Colours(task), "photos", "data", to)
    pdx.confirm("data")
    whole = snapshot("data")
    for path in Path("data").rglob("[35].png"):
        if path.parent.name != "Annotations":
            path.unlink()
    said = str(pdx.check("data").problems)
    assert all(re.search(rf"\b{number}\.[a-z]", said) for number in (3, 5))
    assert pdx.label(Colours(task), "photos", "data", to)["drafts"] == []
    assert snapshot("data") == whole


def test_a_users_label_without_its_image_is_left_alone():
    scatter("photos", 2)
    Path("data").mkdir()
    Path("data/0.json").write_text('{"imagePath": "../photos/0.png", "shapes": []}')
    assert [draft["file"] for draft in pdx.label(Colours("det"), "photos", "data")["drafts"]] == [
        "1.png"
    ]
    assert not Path("data/0.png").exists()


def test_no_output_names_the_folders_around_the_data():
    root = Path("Marked name").absolute()
    scatter(root / "photos", 12)
    pdx.label(Colours("det"), root / "photos", root / "data")
    drafts = snapshot(root / "data")
    pdx.confirm(root / "data")
    (root / "data/1.png").write_text("no image")
    pdx.audit(root / "data", Colours("det", blind=0), save_dir="out")
    models = [Colours("det"), Colours("det", blind=0)]
    assert pdx.compare(models, root / "data", split="all", save_dir="out")["differing_images"]
    shared = {**drafts, **snapshot("out")}
    assert [path.name for path, content in shared.items() if b"Marked" in content] == []
