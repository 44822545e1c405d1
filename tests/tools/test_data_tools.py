"""`check`, `convert`, `split`, and PaddleX's tools on top of them."""

import collections
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from data_support import (
    EXPECTED,
    FILES,
    SIZE,
    boxes,
    checked,
    copied,
    masks,
    one_image,
    photo,
    write,
)
from support import Tiny, snapshot

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.errors import DataError, UsageError
from paddlekit.structures.rle import RLE, Patch

NAMES = ["no", "010", "<b>&amp;", "猫 1", "a: 'b' #c"]


def plain_transforms(model_type):
    return tasks.of_model_type(model_type).transforms.plain()


def random_coco(seed, with_masks):
    """Masks have holes and several parts. Returns each image's (name, mask) pairs."""
    rng, truth = np.random.default_rng(seed), {}
    for split in ("train", "val"):
        images, records = [], []
        for number in range(3):
            photo(f"data/{split}/图 {split}{number}.png")
            images.append({"id": number, "file_name": f"图 {split}{number}.png"})
            truth[f"图 {split}{number}"] = objects = []
            for kind in rng.integers(len(NAMES), size=number * 2).tolist():
                blobs = cv2.resize(rng.random((5, 6)), SIZE) > 0.6
                patch = Patch(0, 0, blobs).trimmed()
                x, y, width, height = rng.uniform(2, 38, 4)
                box = patch.box if with_masks else np.array([x, y, x + width, y + height])
                mask = RLE.of_patch(patch, SIZE).to_coco() if with_masks else []
                bbox = [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]
                records.append(
                    {
                        "image_id": number,
                        "category_id": 3 * kind,
                        "bbox": bbox,
                        "segmentation": mask,
                    }
                )
                objects.append((NAMES[kind], box, blobs))
        categories = [{"id": 3 * n, "name": name} for n, name in enumerate(NAMES)]
        write(
            f"data/{split}.json",
            {"images": images, "annotations": records, "categories": categories},
        )
    return truth


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("route", "with_masks"), [("voc yolo coco", False), ("yolo coco yolo", True)]
)
def test_round_trips(route, with_masks, seed):
    truth, source = random_coco(seed, with_masks), "data"
    for step, to in enumerate(route.split()):
        assert main(["convert", source, "--to", to, "--save-dir", f"out{step}"]) == 0
        found = read_folder(source := f"out{step}")
        assert (found.format, found.labels) == (to, NAMES)
        assert [len(found.splits[split]) for split in ("train", "val")] == [3, 3]
        for image, annotation in found.entries:
            for item, (name, box, _) in zip(annotation.objects, truth[image.stem], strict=True):
                assert item.name == name and item.box == pytest.approx(box, abs=1e-4)
            for mask, (*_, blobs) in zip(
                masks(annotation) if with_masks else (), truth[image.stem], strict=with_masks
            ):
                assert (mask == blobs).all()


@pytest.mark.parametrize("through", ["coco", "yolo", "masks"])
def test_label_maps_survive(through):
    rng = np.random.default_rng(0)
    maps = [cv2.resize(rng.random((6, 6, 3)), SIZE).argmax(2).astype("u1") for _ in range(3)]
    for number, label_map in enumerate(maps):
        photo(f"data/images/{number}.png")
        write(f"data/masks/{number}.png", cv2.imencode(".png", label_map)[1].tobytes())
    write("data/labels.txt", "background\nroad\nroof")
    pdx.tools.convert_folder("data", "between", through)
    pdx.tools.convert_folder("between", "back", "masks")
    back = pdx.datasets.load("back")
    assert back.labels == ["background", "road", "roof"]
    assert all((back.label_map(e[0]) == m).all() for e, m in zip(back.file_list, maps, strict=True))


@pytest.mark.parametrize("format", FILES)
def test_every_reader_converts_and_nothing_is_overwritten(format):
    one_image(format)
    before = snapshot(Path("data"))
    pdx.tools.convert_folder("data", "out", "yolo")
    assert boxes("out") == EXPECTED and snapshot(Path("data")) == before
    with pytest.raises(UsageError, match="not empty"):
        pdx.tools.convert_folder("data", "out", "coco")


def test_images_of_one_name_and_losses(capsys):
    for folder in ("data/x", "data/y"):
        one_image("labelme", folder)
    pdx.tools.convert_folder("data", "out", "voc")
    assert boxes("out") == {"a": EXPECTED["a"], "a_2": EXPECTED["a"]}
    assert "VOC holds no masks" in capsys.readouterr().err


def test_a_class_is_never_a_path():
    photo("data/a.png")
    write("data/a.json", {"labels": [{"name": "../up"}]})
    with pytest.raises(DataError, match="can't be the names of folders"):
        pdx.tools.easydata2imagenet("data", "data", "out")
    assert not Path("up").exists() and not any(Path("out").iterdir())


def uneven(format):
    """40 images of a cat, and 10 with a dog too."""
    for number in range(50):
        photo(f"plain/{number}.png")
        write(
            f"plain/{number}.txt", "".join(FILES["yolo"][1].splitlines(True)[: 1 + (number < 10)])
        )
    write("plain/classes.txt", "cat\ndog")
    pdx.tools.convert_folder("plain", "data", format)


@pytest.mark.parametrize("format", ["voc", "coco", "yolo", "masks"])
def test_split_is_stratified_seeded_and_careful(format):
    def drawn():
        splits = read_folder("data").splits
        return {name: {int(image.stem) for image, _ in part} for name, part in splits.items()}

    uneven(format)
    command = ["split", "data", "--val", "0.2", "--test", "0.1"]
    assert main(command) == 0
    first = drawn()
    counts = {name: (len(part), len(part & set(range(10)))) for name, part in first.items()}
    assert counts == {"train": (35, 7), "val": (10, 2), "test": (5, 1)}
    assert main([*command, "--seed", "1"]) == 2 and drawn() == first
    assert main(["split", "data", "--seed", "1", "--overwrite"]) == 0
    assert drawn()["val"] != first["val"] and sum(map(len, drawn().values())) == 50
    assert main([*command, "--overwrite"]) == 0 and drawn() == first


def test_paddlex_flags_make_what_its_datasets_open():
    for number in range(5):
        photo(f"pics/{number}.png")
        write(f"anns/{number}.json", FILES["labelme"][1])
    photo("pics/unlabelled.png")
    for to, kind in (("PascalVOC", "VOC"), ("MSCOCO", "COCO"), ("SEG", "Seg")):
        assert (
            main(["-dc", "-se", "labelme", "-to", to, "-p", "pics", "-a", "anns", "-s", kind]) == 0
        )
        assert main(["--split_dataset", "-f", kind, "-dd", kind, "--val_value", "0.4"]) == 0
    det, seg = plain_transforms("detector"), plain_transforms("segmenter")
    voc = pdx.datasets.VOCDetection("VOC", "VOC/val_list.txt", "VOC/labels.txt", det)
    coco = pdx.datasets.CocoDetection("COCO/JPEGImages", "COCO/val.json", det).with_masks()
    maps = pdx.datasets.SegDataset("Seg", "Seg/val_list.txt", "Seg/labels.txt", seg)
    assert len(voc) == len(coco) == len(maps) == 2 and Path("pics/unlabelled.png").exists()
    assert maps.label_map(maps.file_list[0][0])[[0, 30, 10], [0, 30, 62]].tolist() == [0, 1, 2]


def test_easydata():
    patch, chain = Patch(10, 20, np.ones((5, 6), "u1")), plain_transforms
    mask = {"name": "dog", "mask": RLE.of_patch(patch, SIZE).to_coco()["counts"]}
    write("labels.txt", "cat\ndog")
    for number in range(8):
        photo(f"pics/{number}.png")
        write(f"tags/{number}.json", {"labels": [{"name": ["cat", "dog"][number % 2]}]})
        write(f"masks/{number}.json", {"labels": [mask]})
    for name in ("tags", "masks"):
        write(f"{name}.txt", f"pics/1.png {name}/1.json")
    tagged = pdx.datasets.EasyDataCls(".", "tags.txt", "labels.txt", chain("classifier"))
    objects = pdx.datasets.EasyDataDet(".", "masks.txt", "labels.txt", chain("detector"))
    maps = pdx.datasets.EasyDataSeg(".", "masks.txt", "labels.txt", chain("segmenter"))
    assert tagged.targets(0) == {"label": 1}
    assert objects.targets(0)["instances"].boxes.tolist() == [[10, 20, 16, 25]]
    assert (maps.targets(0)["label_map"] == 2 * patch.dense(SIZE)).all()
    pdx.tools.EasyData2ImageNet().convert("pics", "tags", "out")
    assert pdx.tools.split_imagenet_dataset("out", 0.3, 0.3, "out") == (4, 2, 2)
    assert collections.Counter(n for _, n in read_folder("out").splits["val"]) == {0: 1, 1: 1}


@pytest.mark.parametrize(
    ("name", "task"),
    [("shapes", "cls"), ("scenes", "det"), ("instances", "ins"), ("label_maps", "seg")],
)
def test_check_passes_sound_data(name, task, request, capsys):
    root = request.getfixturevalue(name)
    status, report = checked(capsys, root)
    found = read_folder(root)
    assert (status, report["task"], report["labels"]) == (0, task, found.labels)
    assert report["splits"]["val"]["images"] == len(found.splits["val"])
    assert not [problem for problem in report["problems"] if problem["severity"] == "error"]
    assert Path("paddlekit_check.html").read_text("utf-8").count("<img") == min(
        24, len(found.entries)
    )


def test_check_names_every_bad_file(capsys):
    uneven("voc")
    write("data/labels.txt", "cat\ndog\n<script>unused")
    write("data/Annotations/1.xml", "<annotation>")
    write("data/Annotations/2.xml", FILES["voc"][1].replace("cat", "cta"))
    write("data/Annotations/3.xml", FILES["voc"][1].replace(">49<", ">490<"))
    write("data/JPEGImages/4.png", Path("data/JPEGImages/4.png").read_bytes()[:200])
    Path("data/Annotations/5.xml").unlink()
    status, report = checked(capsys, "data")
    assert (
        status == 2
        and report["labels"][-1] == "<script>unused"
        and list(report["splits"]) == ["all"]
    )
    assert (report["splits"]["all"]["images"], report["splits"]["all"]["objects"]) == (47, 54)
    found = {Path(problem["file"]).name: problem["severity"] for problem in report["problems"]}
    expected = {"1.xml": "error", "2.xml": "error", "4.png": "error", "3.xml": "warning"}
    assert found == {**expected, "5.png": "warning", "data": "warning"}
    assert "<script>" not in Path("paddlekit_check.html").read_text("utf-8")

    write("mine.html", "mine")
    assert main(["check", "data", "--report", "mine.html"]) == 2
    assert Path("mine.html").read_text("utf-8") == "mine"
    status, report = checked(capsys, "nowhere")
    assert status == 2 and "does not exist" in report["problems"][0]["message"]


def test_check_names_every_bad_mask(label_maps, capsys):
    first, second, *_ = (mask.path for _, mask in read_folder(copied(label_maps)).entries)
    shape = cv2.imread(str(first)).shape[:2]
    cv2.imwrite(str(first), np.full(shape, 9, "u1"))
    cv2.imwrite(str(second), np.zeros((5, 5), "u1"))
    status, report = checked(capsys, "data")
    errors = {problem["file"] for problem in report["problems"] if problem["severity"] == "error"}
    assert status == 2 and errors == {str(first), str(second)}


def test_leaks_are_found_by_check_and_before_training(capsys):
    for name in ("train/a/1", "train/a/2", "train/b/3", "train/b/4", "val/a/5"):
        photo(f"data/{name}.png")
    shutil.copyfile("data/train/a/1.png", "data/val/a/copy.png")
    cv2.imwrite("data/val/a/larger.jpg", cv2.resize(cv2.imread("data/train/a/2.png"), (200, 160)))
    status, report = checked(capsys, "data")
    assert status == 0
    assert [Path(problem["file"]).name for problem in report["problems"]] == [
        "copy.png",
        "larger.jpg",
    ]
    pdx.train("data", Tiny, epochs=1, image_size=32, pretrain_weights=None)
    assert "as train has a copy: 2 images" in capsys.readouterr().err


def test_training_remembers_the_format(capsys):
    uneven("voc")
    pdx.tools.convert_folder("plain", "other", "coco")
    content = json.loads(Path("other/annotations.json").read_text("utf-8"))
    write(
        "data/all.json", {**content, "categories": [{"id": 1, "name": "x"}, {"id": 2, "name": "y"}]}
    )
    model = pdx.train(
        "data", pdx.det.PicoDet(2), format="coco", epochs=1, image_size=64, pretrain_weights=None
    )
    assert model.labels == ["x", "y"] and main(["evaluate", "output/best_model", "data"]) == 0
