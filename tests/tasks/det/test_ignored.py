"""Crowds and ignored classes are neither objects nor background."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from det_support import small
from support import paddle

import paddlekit as pdx
from paddlekit.data.labels.annotations import Annotation, Object, box_outline
from paddlekit.det import transforms as T
from paddlekit.errors import UsageError
from paddlekit.inference.evaluator import evaluator_for
from paddlekit.io.imaging.images import write_image
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.datasets import DetectionDataset
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.transforms.windows import RandomWindow
from paddlekit.tasks.reading import read_for_task

BOX, LEFT_HALF = np.array([[44, 20, 60, 40]], np.float32), np.array([[0, 0, 32, 64]], np.float32)


def sample(ignored=LEFT_HALF):
    image = np.random.default_rng(0).normal(size=(64, 64, 3)).astype(np.float32)
    masks = mask_array([Mask(RLE.of_polygons(box_outline(BOX[0].tolist()), (64, 64)))])
    return Sample.of(image, instances=Instances(BOX, np.zeros(1, np.int64), masks), ignored=ignored)


def pushed_cells(model, given):
    """The x, as a share of the width, of each cell of the finest level that gets a gradient."""
    batch = model.collate([given], np.random.default_rng(0), None)
    paddle.seed(1)
    outputs = [level.detach() for level in model.net(paddle.to_tensor(batch.images))]
    for level in outputs:
        level.stop_gradient = False
    model.loss(outputs, batch)["loss"].backward()
    if outputs[0].ndim == 3:  # SOLOv2's cells are in one row
        pushes = outputs[0].grad.numpy()[0, :64].reshape(8, 8, -1).transpose(2, 0, 1)
    else:
        pushes = max(outputs, key=lambda level: level.shape[3]).grad.numpy()[0]
    return ((np.abs(pushes).sum(axis=0) > 1e-16).nonzero()[1] + 0.5) / pushes.shape[2]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("FCOS", {}),
        ("FCOS", {"assigner": "aligned"}),
        ("PicoDet", {}),
        ("YOLOv3", {}),
        ("SOLOv2", {}),
    ],
)
def test_cells_in_a_region_get_no_gradient(name, changes):
    model = small(name, **changes)
    plain, spared = (pushed_cells(model, sample(r)) for r in (LEFT_HALF[:0], LEFT_HALF))
    assert (plain < 0.5).sum() == 32 and not (spared < 0.5).any()
    assert (spared > 0.5).sum() == (plain > 0.5).sum()


def test_a_labelled_object_within_a_region_is_learned():
    pushed = pushed_cells(small("FCOS"), sample(np.array([[0, 0, 64, 64]], np.float32)))
    assert len(pushed) and pushed.min() > 0.6


def test_an_rcnn_samples_no_background_in_a_region(monkeypatch):
    model, pooled = small("FasterRCNN"), []
    pool = model.net.pooled_batch
    monkeypatch.setattr(model.net, "pooled_batch", lambda m, b: pooled.extend(b) or pool(m, b))
    counts = []
    for regions in (LEFT_HALF[:0], LEFT_HALF):
        batch = model.collate([sample(regions)], np.random.default_rng(0), None)
        assert model.loss(model.net(paddle.to_tensor(batch.images)), batch)["loss"].isfinite()
        counts.append(len(batch.targets["slots"]))
    plain, spared = ((boxes[:, 0] + boxes[:, 2] < 64).sum() for boxes in pooled)
    assert plain > 0 == spared and counts[1] < 0.8 * counts[0]


@pytest.mark.parametrize("seed", range(12))
def test_regions_follow_their_pixels(seed, tmp_path):
    image = np.zeros((80, 120, 3), np.uint8)
    image[10:50, 20:70] = 255
    write_image(path := tmp_path / "a.png", image)
    crowd = Object("a", (20, 10, 70, 50), crowd=True)
    entry = path, Annotation((120, 80), [crowd, Object("a", (80, 50, 110, 75))])
    steps = [
        T.RandomHorizontalFlip(),
        T.RandomExpand(fill_value=[0, 0, 0]),
        T.Mosaic(),
        T.MixupImage(mixup_epoch=9),
        T.Cutmix(prob=1),
        T.RandomCrop(),
        RandomWindow(120, (96, 96), [1]),
    ]
    rng = np.random.default_rng(seed)
    chain = T.Compose([*(steps[n] for n in sorted(rng.choice(7, 3, False))), T.Resize(96)])
    moved = DetectionDataset([entry], ["a"], chain).load(0, chain, rng, epoch=1)
    outside = moved.image[..., 0] > 20
    for x1, y1, x2, y2 in np.rint(moved.ignored + np.array([-2, -2, 2, 2])).clip(0).astype(int):
        outside[y1:y2, x1:x2] = False
    assert not outside.any() and len(moved.ignored) <= 16


@pytest.mark.parametrize("metric", ["VOC", "COCO"])
@pytest.mark.parametrize("as_crowd", [False, True])
def test_a_detection_in_a_region_is_no_false_alarm(metric, as_crowd):
    objects = [Object("a", (60, 0, 80, 20)), Object("b", (80, 0, 99, 20))]
    region = Object("a" if as_crowd else "DontCare", (0, 0, 50, 50), crowd=as_crowd)
    boxes = np.array([[5, 5, 15, 15], [20, 20, 30, 30], *(o.box for o in objects)], np.float32)
    classes = np.array([0, 0 if as_crowd else 1, 0, 1])
    scored = [(0, [boxes, classes, np.array([0.9, 0.9, 0.8, 0.8]), np.zeros(4, bool), {}])]

    def details(annotation):
        dataset = DetectionDataset([("a.png", annotation)], ["a", "b"], T.Compose([T.Normalize()]))
        return evaluator_for(Detection(small("FCOS").card)).summarise(dataset, scored, metric)[1]

    marked = details(Annotation((99, 99), [*objects, region]).ignoring(["DontCare"]))
    assert marked["summary"]["bbox_map"] == pytest.approx(100) and marked["precision"] == [1, 1]
    assert marked["summary"]["bbox_ap50"] == 1 and marked["confusion_matrix"][2] == [0, 0, 0]
    assert details(Annotation((99, 99), objects))["precision"][0] < 1


def test_a_model_remembers_what_it_ignores(scenes):
    shutil.copytree(scenes, "data")
    first, *kept = Path("data/labels.txt").read_text().split()
    Path("data/labels.txt").write_text("\n".join(kept))  # such lists often leave it out
    quick = {"epochs": 1, "image_size": 64, "pretrain_weights": None, "use_vdl": False}
    model = pdx.train("data", "FCOS", backbone="PPLCNet_x0.75", ignore=first, **quick)
    assert model.labels == kept and model.card.recipe["ignore"] == [first]
    by_folder = pdx.evaluate("output/best_model", "data").details
    by_dataset = pdx.evaluate(model, pdx.datasets.load(scenes, "val")).details
    assert by_folder["labels"] == kept and "only_in_data" not in by_dataset
    assert by_folder["support"] == by_dataset["support"]
    assert pdx.train("data", resume=True, epochs=2).labels == kept
    with pytest.raises(UsageError, match=f"no class '{first}s' to ignore. Did you mean"):
        pdx.check(scenes, ignore=f"{first}s")


def test_other_labels_lose_the_class(shapes, label_maps):
    whole, rest = (read_for_task(shapes, None, None, name)[1] for name in (None, "cross"))
    expected = [(i, whole.labels[n]) for i, n in whole.entries if whole.labels[n] != "cross"]
    assert [(image, rest.labels[n]) for image, n in rest.entries] == expected

    task, whole = read_for_task(label_maps, None, None)
    rest = read_for_task(label_maps, None, None, whole.labels[1])[1]
    before, after = (
        task.data.dataset(found, found.entries, task.transforms.plain()) for found in (whole, rest)
    )
    maps = [np.stack([d.targets(n)["label_map"] for n in range(len(d))]) for d in (before, after)]
    assert (maps[0] == 1).any() and (np.array([0, 255, 1, 2])[maps[0]] == maps[1]).all()


def test_labelme_marks_regions_itself_and_dontcare_is_ignored_too(shapes):
    shapes_drawn = [
        {"label": name, "points": [[x, 0], [x + 9, 9]], "shape_type": "rectangle"}
        for x, name in ((0, "__ignore__"), (10, "cat"), (20, "DontCare"))
    ]
    for number, image in enumerate(sorted((shapes / "cross").iterdir())[:6]):
        Path("data").mkdir(exist_ok=True)
        shutil.copy(image, f"data/{number}.png")
        Path(f"data/{number}.json").write_text(json.dumps({"shapes": shapes_drawn}))
    ignored = pdx.datasets.load("data").targets(0)["ignored"]
    assert ignored.tolist() == [[0, 0, 9, 9], [20, 0, 29, 9]]
    assert "Ignoring 'DontCare'" in str(pdx.check("data"))
    assert "DontCare" not in str(pdx.check("data", ignore="DontCare"))
