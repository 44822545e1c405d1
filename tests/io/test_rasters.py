"""Any number of bands, at any depth, for every task."""

import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import yaml
from det_support import scene_set
from PIL import Image
from seg_support import Local
from support import Tiny, paddle, weights

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import DecodeOptions, read_image, size_and_orientation
from paddlekit.stored.card import ModelCard

DEEP = np.random.default_rng(0).integers(0, 65536, (33, 47, 10), np.uint16)
GREY = {"photometric": "minisblack"}


def write_pages(path, image):
    with tifffile.TiffWriter(path) as writer:
        for band in image.transpose(2, 0, 1):
            writer.write(band)


WRITERS = {
    "interleaved": lambda p, a: tifffile.imwrite(p, a, planarconfig="contig", **GREY),
    "planar": lambda p, a: tifffile.imwrite(
        p, a.transpose(2, 0, 1), planarconfig="separate", **GREY
    ),
    "as it comes": tifffile.imwrite,
    "bands first": lambda p, a: tifffile.imwrite(p, a.transpose(2, 0, 1), **GREY),
    "pages": write_pages,
    "lzw tiles": lambda p, a: tifffile.imwrite(
        p,
        a,
        planarconfig="contig",
        compression="lzw",
        tile=(16, 16),
        byteorder=">",
        bigtiff=True,
        **GREY,
    ),
    "npy": lambda p, a: np.save(p.open("wb"), a),
    "npy, bands first": lambda p, a: np.save(p.open("wb"), np.asfortranarray(a.transpose(2, 0, 1))),
}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("bands", [2, 4, 10])
@pytest.mark.parametrize("layout", WRITERS)
def test_no_band_or_bit_is_lost(layout, bands, dtype):
    image, path = DEEP[..., :bands].astype(dtype), Path("a.npy" if "npy" in layout else "a.tif")
    WRITERS[layout](path, image)
    assert (read_image(path, bands) == image).all() and size_and_orientation(path) == ((47, 33), 1)
    assert (read_image(path, DecodeOptions(None)) == image).all()
    held = f"holds {bands} pages" if layout in ("pages", "bands first") else f"has {bands} channels"
    with pytest.raises(DataError, match=rf"a\.\w+ {held}.*input_channel={bands}"):
        read_image(path, 3)


def test_tiffs_of_photos_equal_their_pngs():
    photo = DEEP[..., :3].astype(np.uint8)
    cv2.imwrite("bgr.tif", photo)
    tifffile.imwrite("alpha.tif", np.dstack([photo[..., ::-1], photo[..., 0] | 255]))
    tifffile.imwrite("turned.tif", np.rot90(photo[..., ::-1]), extratags=[(274, "H", 1, 6)])
    for name in ("bgr.tif", "alpha.tif", "turned.tif"):
        assert (read_image(name) == photo).all()
    assert read_image("turned.tif", DecodeOptions(upright=False)).shape == (47, 33, 3)
    tifffile.imwrite("one.tif", DEEP[..., 0])
    assert (read_image("one.tif", 1) == DEEP[..., :1]).all()


def test_earlier_four_channel_models_keep_opencvs_order():
    tifffile.imwrite("a.tif", DEEP[..., :4])
    Tiny(3, 4).save_model("saved")
    stored = yaml.safe_load(Path("saved/model.yml").read_text("utf-8"))
    assert (
        ModelCard.read(Path("saved")).band_order
        == stored["_Attributes"].pop("band_order")
        == "usual"
    )
    Path("saved/model.yml").write_text(yaml.safe_dump(stored))
    model, chain = pdx.load_model("saved"), pdx.cls.transforms.Compose([lambda image: image])
    found = model.arrange_transforms(chain, "test")("a.tif")[0].transpose(1, 2, 0)
    assert (found == cv2.imread("a.tif", cv2.IMREAD_UNCHANGED)).all()


def test_a_tiff_with_fewer_strips_than_rows_is_not_filled_with_zeros():
    tifffile.imwrite("short.tif", DEEP[:8, :8], planarconfig="contig", compression="zlib", **GREY)
    with tifffile.TiffFile("short.tif", mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(80)
    with pytest.raises(DataError, match=r"short\.tif is a truncated TIFF"):
        read_image("short.tif", 10)


def test_damaged_rasters_end_in_our_error():
    rng, samples = np.random.default_rng(0), [io.BytesIO(), io.BytesIO()]
    tifffile.imwrite(samples[0], DEEP[:8, :8], planarconfig="contig", compression="zlib", **GREY)
    np.save(samples[1], DEEP[:8, :8])
    for whole in (sample.getvalue() for sample in samples):
        with pytest.raises(DataError):
            read_image(whole[:-40], 10)
        for _ in range(150):
            data = np.frombuffer(whole, np.uint8).copy()
            data[rng.integers(4, 200, 2)] = rng.integers(256, size=2)
            try:
                assert read_image(data.tobytes(), 10).shape[2] == 10
            except DataError as error:
                assert "the encoded image" in str(error)
    np.save("code.npy", np.array([[print]], object), allow_pickle=True)
    with pytest.raises(DataError, match="not one image's numbers"):
        read_image("code.npy")


@pytest.mark.parametrize("bands", [1, 2, 4, 10])
def test_adapted_first_layers_see_grey_as_before(bands):
    usual, adapted = pdx.cls.ResNet18(), pdx.det.FCOS(2, "ResNet18", input_channel=bands)
    grey, outputs = np.random.default_rng(0).normal(size=(1, 1, 32, 32)).astype("f4"), []
    for model in (usual, adapted):
        model.net_initialize("IMAGENET")
        model.net.eval()
        image = paddle.to_tensor(grey.repeat(model.card.input_channel, 1))
        outputs.append(model.net.backbone.stem(image).numpy())
    np.testing.assert_allclose(*outputs, atol=1e-4)
    assert np.abs(weights(adapted)["backbone.stem.0.conv.weight"]).sum(axis=(0, 2, 3)).all()


def faint_scene(rng, side=64):
    """Only the last band shows the class, and only in its low 8 bits."""
    image, mask = (
        rng.integers(8000, 8040, (side, side, 10), np.uint16),
        np.zeros((side, side), "u1"),
    )
    cv2.circle(mask, rng.integers(side, size=2).tolist(), side // 3, 1, -1)
    image[..., 9] += mask * np.uint16(60)
    return image, mask


def test_a_class_in_the_last_of_ten_deep_bands_is_learned_and_exported(capsys):
    rng = np.random.default_rng(0)
    for folder in ("images", "masks"):
        Path("data", folder).mkdir(parents=True)
    for number in range(20):
        image, mask = faint_scene(rng)
        WRITERS["planar" if number % 2 else "interleaved"](f"data/images/{number}.tif", image)
        cv2.imwrite(f"data/masks/{number}.png", mask)
    model = pdx.seg.UNet(2, input_channel=10, width=8)
    model = pdx.train(
        "data", model, epochs=20, learning_rate=0.02, save_interval_epochs=20, pretrain_weights=None
    )
    model.export_onnx_model("onnx")
    stored = yaml.safe_load(Path("onnx/model.yml").read_text("utf-8"))["_Attributes"]
    assert [stored[key] for key in ("input_channel", "pixel_type", "pixel_range")] == [
        10,
        "uint16",
        [8000, 8099],
    ]

    image, mask = faint_scene(rng, 101)
    WRITERS["planar"]("new.tif", image)
    capsys.readouterr()
    assert (
        main(["predict", "onnx", "new.tif", "--tile", "64", "--save-dir", "drawn", "--json"]) == 0
    )
    (record,) = json.loads(capsys.readouterr().out)
    saved = Image.open(record["label_map"])
    found = np.asarray(saved)
    assert saved.mode == "P" and (found & mask).sum() / (found | mask).sum() > 0.9
    assert sum(entry["pixels"] for entry in record["predictions"]) == 101 * 101
    for wrong, words in ((image[..., :9], "has 9 channels"), (image.astype("u1"), "uint8 pixels")):
        with pytest.raises(DataError, match=words):
            pdx.deploy.Predictor("onnx").predict(wrong)


def test_a_classifier_from_a_folder_of_arrays():
    for number in range(8):
        Path(f"data/class{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"data/class{number % 2}/{number}.npy", DEEP[..., :5] / 65535 + number % 2)
    model = pdx.train("data", Tiny, epochs=1, pretrain_weights=None)
    assert (model.card.input_channel, model.card.pixel_type) == (5, "float32")
    assert len(pdx.load_model("output/best_model").predict("data/class0/0.npy")) == 1


def test_a_detector_on_deep_bands(scenes):
    Path("data").mkdir()
    for image, annotation in scene_set(scenes, "train").file_list:
        stem, pixels = Path(image).stem, cv2.imread(image).astype(np.uint16) * 16
        WRITERS["planar"](f"data/{stem}.tif", np.dstack([pixels, pixels]))
        Path(f"data/{stem}.xml").write_bytes((scenes / f"Annotations/{stem}.xml").read_bytes())
        assert annotation.size == (64, 64)
    model = pdx.train("data", backbone="PPLCNet_x0.75", epochs=1, pretrain_weights=None)
    assert (model.card.input_channel, model.card.pixel_type) == (6, "uint16")


def test_mixed_depths_are_refused_before_training():
    Path("data").mkdir()
    for number, dtype in enumerate(["u2", "u2", "u1"]):
        np.save(f"data/{number}.npy", DEEP.astype(dtype))
        np.save(f"data/m{number}.npy", DEEP[..., 0] % 2)
    Path("list.txt").write_text("".join(f"{n}.npy m{n}.npy\n" for n in range(3)))
    chain = pdx.seg.transforms.Compose([pdx.seg.transforms.Normalize(max_val=[65535])])
    dataset = pdx.datasets.SegDataset("data", "list.txt", transforms=chain)
    with pytest.raises(DataError, match=r"2\.npy has uint8 pixels"):
        Local(2, input_channel=10).train(1, dataset, pretrain_weights=None)
