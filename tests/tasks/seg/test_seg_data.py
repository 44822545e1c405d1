"""Masks as people save them, and the folders that hold them."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from seg_support import Local, fit_segmenter, map_set, write_set

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.errors import DataError
from paddlekit.io.imaging.label_maps import VOC_COLOURS
from paddlekit.seg import transforms as T

IDS = np.kron(np.array([[0, 1, 2], [2, 255, 0]], np.uint8), np.ones((16, 16), np.uint8))
SPOT = np.where(IDS == 1, 255, 0).astype(np.uint8)
OWN = np.array([[9, 9, 200], [0, 250, 0], [155, 155, 155], *[[0, 0, 0]] * 253], np.uint8)


def paletted(ids, palette=VOC_COLOURS):
    image = Image.fromarray(ids)
    image.putpalette(palette.tobytes())
    return image


def maps(dataset):
    return [dataset.targets(index)["label_map"] for index in range(len(dataset))]


def from_folder(root):
    found = read_folder(root)
    return tasks.named("seg").data.dataset(found, found.splits["train"], T.Compose([T.Normalize()]))


FORMS = {
    "grey": IDS,
    "palette": paletted(IDS),
    "another palette": paletted(IDS, OWN),
    "equal channels": np.dstack([IDS] * 3),
    "with alpha": np.dstack([IDS] * 3 + [IDS * 0 + 255]),
    "16 bits": IDS.astype(np.uint16),
    "VOC colours": VOC_COLOURS[IDS],
}


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_ids(form, suffix):
    (found,) = maps(map_set(write_set([FORMS[form]], suffix=suffix), "train"))
    assert found.dtype == np.uint8 and (found == IDS).all()


def test_forms_may_be_mixed():
    assert (np.array(maps(map_set(write_set(list(FORMS.values())), "train"))) == IDS).all()


def test_palettes_that_an_optimiser_renumbered():
    shuffled = paletted(
        np.array([2, 0, 1, *range(3, 256)], np.uint8)[IDS], VOC_COLOURS[[1, 2, 0, *range(3, 256)]]
    )
    assert (np.array(maps(map_set(write_set([paletted(IDS), shuffled]), "train"))) == IDS).all()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "labelmap.txt",
            "# "
            "label:color_rgb:parts:actions\nb:0,250,0::\na:9,9,200::\nc:155,155,155::\nignore:0,0,0::",
        ),
        (
            "class_dict.csv",
            'name,r,g,b\r\n"a",9,9,200\r\nb, 0, 250, 0\r\nc,155,155,155\r\nVoid,0,0,0',
        ),
        ("label_colors.txt", "9 9 200\ta\n0 250 0 b\n155 155 155 c\n0 0 0 void"),
    ],
)
def test_colours_by_a_table_and_never_by_a_guess(name, text):
    root = write_set([OWN[IDS], OWN[IDS * 0 + 2]])
    with pytest.raises(DataError, match=r"#0909c8.*m0\.png.*labelmap\.txt"):
        map_set(root, "train")
    with pytest.raises(DataError, match=r"#000000 \(in .*m0\.png"):
        map_set(root, "train", colors=OWN[:3])
    (root / name).write_text(text)
    for dataset in (map_set(root, "train"), from_folder(root)):
        assert (np.array(maps(dataset)) == [IDS, IDS * 0 + 2]).all()


@pytest.mark.parametrize("labels", [("sound", "crack"), ("crack",), None])
@pytest.mark.parametrize("form", ["grey", "bits", "jpeg", "red", "deep", "alpha"])
def test_black_and_white_masks_are_two_classes(form, labels, capsys):
    def saved(mask):
        none = np.zeros_like(mask)
        return {
            "bits": mask > 0,
            "red": np.dstack([mask, none, none]),
            "deep": mask.astype(np.uint16) * 257,
            "alpha": np.dstack([none] * 3 + [mask]),
        }.get(form, mask)

    spot = np.roll(SPOT, 3, (0, 1))
    root = write_set([saved(spot * 0), saved(spot)], labels, ".jpg" if form == "jpeg" else ".png")
    dataset = from_folder(root)
    assert len(dataset.labels) == 2 and (np.array(maps(dataset)) == [spot * 0, spot // 255]).all()
    assert form == "red" or "read as class 1" in capsys.readouterr().err


def test_255_is_ignored_where_any_mask_has_class_1():
    root = write_set([SPOT, IDS % 2], ("a", "b"))
    assert (maps(map_set(root, "train"))[0] == SPOT).all()
    write_set([SPOT, np.where(IDS == 2, 0, IDS)], ("a", "b"))
    (root / "val_list.txt").write_text("i0.png m0.png")
    assert (maps(map_set(root, "val").matched_to(map_set(root, "train")))[0] == SPOT).all()


@pytest.mark.parametrize("value", [5, 300])
def test_a_stray_value_is_named_before_training(value):
    root = write_set([IDS, np.where(IDS == 2, value, IDS.astype(np.uint16))])
    with pytest.raises(DataError, match=rf"m1\.png has {value}"):
        fit_segmenter(Local(3), root)
    assert not Path("output").exists()
    metrics, details = fit_segmenter(Local(3, ignore_index=value), root).evaluate(
        map_set(root, "val"), return_details=True
    )
    assert details["support"] == [1024, 512, 512] and metrics["miou"] > 0


def test_other_faults_are_named():
    root = write_set([IDS, IDS])
    Image.fromarray(IDS[:30]).save(root / "m1.png")
    with pytest.raises(DataError, match=r"m1\.png is 48x30, not 48x32"):
        map_set(root, "train")
    (root / "m1.png").write_bytes((root / "m0.png").read_bytes()[:60])
    with pytest.raises(DataError, match=r"m1\.png is damaged"):
        map_set(root, "train")
    with pytest.raises(DataError, match="fewer than two classes"):
        fit_segmenter(Local(3), write_set([SPOT]))


def test_classes_are_matched_by_name_or_taken_as_the_models():
    root = write_set([IDS])
    model = fit_segmenter(Local(3), root)
    expected = model.evaluate(map_set(root, "val"))["miou"]
    other = write_set([np.where(IDS == 255, IDS, 2 - IDS)], "cba", root=Path("other"))
    assert model.evaluate(map_set(other, "val"))["miou"] == expected
    unnamed = pdx.datasets.SegDataset(
        root, root / "val_list.txt", transforms=T.Compose([T.Normalize()])
    )
    assert model.evaluate(unnamed)["miou"] == expected
    assert fit_segmenter(Local(5), root, 1, unnamed, eval_dataset=unnamed).labels == list("01234")


@pytest.mark.parametrize("drawn_upright", [True, False])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_masks_lie_on_photos_with_exif_tags(orientation, drawn_upright):
    root, ids, exif = write_set([IDS]), IDS % 255, Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.dstack([ids * 100] * 3)).save(root / "i0.png", exif=exif)
    if drawn_upright:
        ids = np.asarray(ImageOps.exif_transpose(Image.open(root / "i0.png")))[..., 0] // 100
    Image.fromarray(ids).save(root / "m0.png")
    # A quarter turn shows in the sizes. A flip does not, and needs the override.
    chain = T.Compose([T.Clip()], upright=drawn_upright or orientation > 4)
    dataset = pdx.datasets.SegDataset(root, root / "train_list.txt", transforms=chain)
    sample = dataset.load(0, chain, None)
    assert (sample.image[..., 0] == sample.label_map * 100).all()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("train/img/{}.png", "train/gt/{}.png"),
        ("img_dir/train/{}.png", "ann_dir/train/{}.png"),
        ("train/{}.png", "train_labels/{}_L.png"),
        ("{}.jpg", "{}_mask.png"),
        ("data/{}_sat.jpg", "data/{}_mask.png"),
    ],
)
def test_folders_without_lists(image, mask):
    for number in range(5):
        for pattern, pixels in ((image, np.dstack([IDS] * 3)), (mask, np.roll(IDS, number))):
            path = Path("data", pattern.format(f"a {number}"))
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), pixels)
    dataset = from_folder("data")
    assert dataset.labels == ["0", "1", "2"]
    assert (np.array(maps(dataset)) == [np.roll(IDS, n) for n in range(5)]).all()
    assert len(read_folder("data").with_val_split(0).splits["val"]) == 1


def test_a_class_called_mask_is_still_a_class():
    for name in ("mask", "bare"):
        Path("faces", name).mkdir(parents=True)
        for number in range(3):
            cv2.imwrite(f"faces/{name}/{number}.jpg", OWN[IDS])
    assert read_folder("faces").labels == ["bare", "mask"]


def test_change_detection_from_lists_and_folders():
    root = write_set([IDS, IDS])
    (root / "pairs.txt").write_text("i0.png i1.png m0.png\n")
    chain = T.Compose([T.Normalize()])
    dataset = pdx.datasets.ChangeDetDataset(root, root / "pairs.txt", root / "labels.txt", chain)
    model = fit_segmenter(
        Local(3, input_channel=6), root, 1, dataset, eval_dataset=dataset, use_vdl=True
    )
    pair = root / "i0.png", root / "i1.png"
    stacked = np.dstack([cv2.imread(str(path)) for path in pair])
    np.testing.assert_equal(model.predict(pair), model.predict(stacked))
    with pytest.raises(DataError, match="input_channel that counts"):
        fit_segmenter(Local(3), root, 1, dataset, eval_dataset=None)
    for folder, name in (("A", "i0.png"), ("B", "i1.png"), ("label", "m0.png")):
        Path("levir", folder).mkdir(parents=True)
        shutil.copy(root / name, f"levir/{folder}/x.png")
    np.testing.assert_equal(from_folder("levir").load(0, chain, None).image, chain(stacked)[0])


def test_a_model_with_tiles_is_scored_on_each_pixel_of_whole_images_once():
    root, model = write_set([IDS, IDS.T.copy()]), Local(3)
    whole = model.evaluate(map_set(root, "val"), return_details=True)[1]
    model.card.recipe["tile"] = 32
    tiled = pdx.evaluate(model, map_set(root, "val")).details
    assert len(tiled["files"]) == 2 and tiled["support"] == whole["support"]


def test_analysis_gives_what_normalize_needs():
    root = write_set([IDS, IDS * 0])
    analysis = pdx.datasets.analysis.Seg(root, root / "train_list.txt", root / "labels.txt")
    found = analysis.analysis()
    pixels = np.concatenate([cv2.imread(f"set/i{n}.png").reshape(-1, 3) for n in (0, 1)])
    assert found["mean"] == pytest.approx(pixels.mean(0) / 255)
    assert (
        found["label_pixel_ratio"][1] == pytest.approx(1 / 12)
        and found["label_image_ratio"][1] == 0.5
    )
    mean, std = analysis.cal_clipped_mean_std([50] * 3, [200] * 3, root / "train_infomation.pkl")
    clipped = (pixels.clip(50, 200) - 50) / 150
    assert mean == pytest.approx(clipped.mean(0)) and std == pytest.approx(clipped.std(0))
    assert cv2.imread("set/train_channel2_distribute.png") is not None
