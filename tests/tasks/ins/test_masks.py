"""Instance masks: their coding, their readers, and their way through the transforms."""

import json
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from det_support import mask_iou, scene_set
from faster_coco_eval.core import mask as coco
from PIL import Image

import paddlekit as pdx
from paddlekit.data.labels.instance_masks import mask_counts
from paddlekit.det import transforms as T
from paddlekit.errors import DataError, UsageError
from paddlekit.structures.masks import Mask
from paddlekit.structures.rle import RLE, Patch
from paddlekit.tasks.det.coco_metrics import coco_scores

ELL = [10, 8, 50, 8, 50, 20, 24, 20, 24, 40, 10, 40]
PIXELS = np.zeros((48, 64), np.uint8)
PIXELS[8:20, 10:50] = PIXELS[8:40, 10:24] = 1
RUNS = RLE.of_patch(Patch(0, 0, PIXELS), (64, 48))


def coco_set(*segmentations, steps=(), image=None, size=(64, 48), **fields):
    if image is None:
        cv2.imwrite(image := "a.png", np.dstack([PIXELS * 255] * 3))
    common = {"image_id": 1, "category_id": 7, "bbox": [10, 8, 40, 32], **fields}
    content = {
        "images": [{"id": 1, "file_name": image, "width": size[0], "height": size[1]}],
        "categories": [{"id": 7, "name": "ell"}],
        "annotations": [
            {"id": n, **common, "segmentation": s} for n, s in enumerate(segmentations)
        ],
    }
    Path("a.json").write_text(json.dumps(content))
    return pdx.datasets.CocoDetection(".", "a.json", T.Compose([*steps, T.Padding()]))


def loaded(dataset, seed=0):
    sample = dataset.with_masks().load(0, dataset.transforms, np.random.default_rng(seed), 1)
    return sample, [mask.dense(sample.size) for mask in sample.objects.masks]


def test_runs_agree_with_the_library_on_any_mask():
    rng = np.random.default_rng(0)
    for _ in range(200):
        height, width = rng.integers(1, 60, 2).tolist()
        plane = (rng.random((height, width)) < rng.choice([0, 0.02, 0.5, 0.99, 1])).astype(np.uint8)
        ours = RLE.of_patch(Patch(0, 0, plane).trimmed(), (width, height))
        theirs = coco.encode(np.asfortranarray(plane))
        assert ours.to_coco()["counts"].encode() == theirs["counts"] and ours.area == plane.sum()
        assert (RLE.of_coco(theirs).patch().dense((width, height)) == plane).all()


def test_damaged_counts_are_refused_or_fill_the_image_exactly():
    rng, text, refused = np.random.default_rng(0), RUNS.to_coco()["counts"], 0
    for _ in range(300):
        place = rng.integers(len(text))
        counts = text[:place] + chr(rng.integers(300)) + text[place + rng.integers(3) :]
        try:
            assert RLE.of_coco({"size": [48, 64], "counts": counts}).lengths.sum() == 48 * 64
        except ValueError:
            refused += 1
    assert refused > 250


@pytest.mark.parametrize(
    "written",
    [
        [ELL],
        ELL,
        np.reshape(ELL, (-1, 2)).tolist(),
        [np.reshape(ELL, (-1, 2)).tolist()],
        [[10, 8, 50, 8, 50, 20, 10, 20], [10, 8, 24, 8, 24, 40, 10, 40], [1, 1, 30, 30]],
        RUNS.to_coco(),
        [RUNS.to_coco()],
        {"size": [48, 64], "counts": RUNS.lengths.tolist()},
    ],
)
def test_every_way_to_write_a_mask_gives_the_same_one(written):
    assert (loaded(coco_set(written))[1] == PIXELS).all()


def test_a_missing_box_comes_from_the_runs():
    assert loaded(coco_set(RUNS.to_coco(), bbox=[]))[0].objects.boxes.tolist() == [[10, 8, 50, 40]]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ([], "has no mask.*--task det"),
        ([[1, 2, 3, 4, 5, 6, 7]], "pairs of numbers"),
        ([[0, 0, 1e9, 0, 5, 5]], "near the image"),
        ([[0, 0, None, 0, 5, 5]], "near the image"),
        ({"size": [64, 48], "counts": [3072]}, "it is 48x64, on an image of 64x48"),
        ({"size": [48, 64], "counts": [3000, 9000]}, "don't add up"),
        ({"counts": "0"}, "no 'size'"),
        ("mask.png", "wrong mask"),
    ],
)
def test_a_wrong_mask_is_named_and_does_not_stop_boxes(written, words):
    dataset = coco_set([ELL], written)
    assert len(dataset.targets(0)["instances"]) == 2
    with pytest.raises(DataError, match=rf"Object 2 \(ell\) of a.png.*({words})"):
        dataset.with_masks()


def test_masks_that_are_empty_or_astray_are_reported(capsys):
    assert len(loaded(coco_set([ELL], [[5, 5, 5, 5, 5, 5]], [[0, 0, 4, 0, 4, 4, 0, 4]]))[1]) == 2
    said = capsys.readouterr().err
    assert "cover no pixel: a.png" in said and "apart from their boxes" in said


def test_nothing_but_crowds_stops_with_the_reason():
    with pytest.raises(DataError, match="iscrowd"):
        pdx.det.SOLOv2(1).train(1, coco_set(RUNS.to_coco(), iscrowd=1))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_masks_drawn_without_the_exif_turn_are_turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS * 255).save("turned.jpg", exif=exif, quality=100)
    sample, (mask,) = loaded(coco_set([ELL], image="turned.jpg"))
    assert mask.shape == (64, 48) and (mask == (sample.image[..., 0] > 127)).all()


def test_boxes_written_as_polygons_are_not_masks():
    def counts(*written):
        return mask_counts(coco_set(*written).file_list[0][1].objects)

    frame = [[10, 8, 50, 8, 50, 40, 10, 40]]
    assert [counts(frame), counts(frame, [ELL]), counts([], [ELL])] == [(0, 1), (2, 0), (1, 1)]


def mirror(im, im_info, label_info):
    width, boxes = im.shape[1], label_info["gt_bbox"]
    boxes[:, [0, 2]] = width - 1 - boxes[:, [2, 0]]
    for polygon in (polygon for each in label_info["gt_poly"] for polygon in each):
        polygon[::2] = [width - x for x in polygon[::2]]
    return im[:, ::-1], im_info, label_info


STEPS = [
    T.Resize([150, 70]),
    T.ResizeByShort(90),
    T.RandomHorizontalFlip(1),
    T.RandomVerticalFlip(1),
    T.RandomExpand(2, 1, 0),
    T.RandomCrop(allow_no_crop=False),
    T.Padding(32),
    mirror,
]


@pytest.mark.parametrize("seed", range(40))
def test_a_mask_follows_any_chain_of_transforms(seed):
    rng = np.random.default_rng(seed)
    steps = [STEPS[seed % len(STEPS)], *(STEPS[n] for n in rng.integers(len(STEPS) - 1, size=3))]
    sample, masks = loaded(coco_set([ELL], steps=steps), seed)
    if sample.image.max() < 5:  # the crop missed the object, though not its box
        assert not masks
        return
    (mask,) = masks
    assert (
        mask[sample.image[..., 0] > 250].mean()
        > 0.98
        > 0.02
        > mask[sample.image[..., 0] < 5].sum() / mask.sum()
    )


@pytest.mark.parametrize("step", [T.Mosaic(), T.Cutmix(prob=1), T.MixupImage(mixup_epoch=1)])
def test_mixed_images_keep_masks_to_what_is_visible(step):
    for seed in range(8):
        sample, masks = loaded(coco_set([ELL], steps=[T.Resize(160), step]), seed)
        assert masks and all((sample.image[..., 0][mask > 0] > 0).mean() > 0.97 for mask in masks)


def test_a_users_step_must_move_masks_with_boxes():
    def boxes_only(im, im_info, label_info):
        return im[2:], im_info, {**label_info, "gt_bbox": label_info["gt_bbox"] - [0, 2, 0, 2]}

    with pytest.raises(UsageError, match="gt_poly"):
        loaded(coco_set([ELL], steps=[boxes_only]))
    ring = PIXELS.copy()
    ring[12:16, 14:18] = 0
    written = RLE.of_patch(Patch(0, 0, ring), (64, 48)).to_coco()
    assert (
        loaded(coco_set(written, steps=[lambda a, im_info, b: (a, im_info, b)]))[1] == ring
    ).all()


def test_arrange_gives_each_objects_polygons(instances):
    dataset = scene_set(instances, "val", T.Resize(128))
    pdx.transforms.arrange_transforms("detector", "MaskRCNN", dataset.transforms, "train")
    _, _, boxes, _, _, polygons = next(dataset.generator()())[0]
    assert len(polygons) == len(boxes) == 3
    for box, (points, *_) in zip(boxes, polygons, strict=True):
        assert np.abs(np.append(points.min(axis=0), points.max(axis=0) - 1) - box).max() <= 1


def test_masks_stay_compact_on_a_large_image():
    size, matrix = (4000, 3000), np.diag([0.2, 0.2, 1])
    runs = RLE.of_polygons([[100, 100, 3900, 300, 2000, 2900]], size)
    tracemalloc.start()
    masks = [Mask(runs).moved(matrix).cut((0, 0, 800, 600), True) for _ in range(100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20 and runs.lengths.nbytes < 1 << 16
    expected = RLE.of_polygons([[20, 20, 780, 60, 400, 580]], (800, 600)).patch().dense((800, 600))
    assert mask_iou(masks[0].dense((800, 600)), expected) > 0.99


def test_mask_scores_are_cocos_published_ones(reference):
    folder = reference / "data/formats/coco_eval"
    truth, results, expected = (
        json.loads((folder / f"{name}.json").read_text("utf-8"))
        for name in ("instances_val2014_100", "instances_val2014_fakesegm100_results", "expected")
    )
    sizes = {image["id"]: (image["width"], image["height"]) for image in truth["images"]}
    for record in truth["annotations"]:
        written, size = record["segmentation"], sizes[record["image_id"]]
        runs = RLE.of_coco(written) if isinstance(written, dict) else RLE.of_polygons(written, size)
        record["segmentation"] = Mask(runs).runs(size).to_coco()
    statistics = coco_scores(truth, results, "segm")[0]
    assert statistics == pytest.approx(expected["segm"], abs=1e-9)
