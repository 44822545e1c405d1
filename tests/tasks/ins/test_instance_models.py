"""What R-CNNs and SOLOv2 have beyond the contract of test_detectors.py."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from det_support import assert_same_objects, fit_detector, lively, mask_iou, scene_set, small
from support import StopAt, distance, paddle, weights

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.det import transforms as T
from paddlekit.errors import DataError, ExportError, UsageError
from paddlekit.export.verify import verify
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.nn import losses
from paddlekit.paddlex.methods import predict_batch
from paddlekit.stored.card import ModelCard
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.assignment import Grid
from paddlekit.tasks.det.families import rcnn_targets as region_targets
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.ins.decoder import MaskedRegions
from paddlekit.tasks.ins.grid_targets import grid_targets


def first_losses(model, root):
    model.net_initialize(seed=1)
    batch = next(iter(model.build_train_data_loader(scene_set(root, "train"), 4)))
    values = model.loss(model.build_program(False).train(batch.images), batch)
    values["loss"].backward()
    assert all(
        np.isfinite(p.grad.numpy()).all() for p in model.net.parameters() if p.grad is not None
    )
    return {name: value.item() for name, value in values.items()}


FOCAL, SECOND = {"rpn_cls_loss": "SigmoidFocalLoss"}, {"loss_cls", "loss_bbox", "loss_mask"}
FIRST = {"loss_rpn_cls", "loss_rpn_bbox"}


@pytest.mark.parametrize(
    ("base", "change", "changed"),
    [
        ({}, FOCAL, {"loss_rpn_cls"}),
        (FOCAL, {"rpn_focal_loss_alpha": 0.5}, {"loss_rpn_cls"}),
        (FOCAL, {"rpn_focal_loss_gamma": 1.5}, {"loss_rpn_cls"}),
        ({}, {"rcnn_bbox_loss": "CIoULoss"}, {"loss_bbox"}),
        ({}, {"regions_per_image": 8}, SECOND),
        ({}, {"rpn_batch_size_per_im": 32}, FIRST),
        ({}, {"rpn_fg_fraction": 0.01}, FIRST),
        ({}, {"aspect_ratios": [1.0]}, FIRST),
        ({}, {"anchor_sizes": [8]}, FIRST),
        ({}, {"with_fpn": False}, FIRST | SECOND),
        ({"backbone": "ResNet18"}, {"with_dcn": True}, FIRST | SECOND),
    ],
)
@pytest.mark.usefixtures("shallow_backbone")
def test_each_training_option_acts(base, change, changed, instances):
    usual, other = (first_losses(small("MaskRCNN", **base, **c), instances) for c in ({}, change))
    differing = {name for name in usual if usual[name] != other[name]} - {"loss"}
    assert differing >= changed if len(changed) > 1 else differing == changed


def test_libras_assigner_samples_other_regions(instances):
    usual, libra = (
        first_losses(small("MaskRCNN", **change), instances)
        for change in ({}, {"bbox_assigner": "LibraBBoxAssigner"})
    )
    # Where there are few objects both keep them all, so only the background must differ.
    assert usual["loss_cls"] != libra["loss_cls"]
    assert all(usual[name] == libra[name] for name in FIRST)


@pytest.mark.parametrize(
    "change",
    [
        {"rcnn_nms": "MultiClassSoftNMS"},
        {"rcnn_nms": "MultiClassCiouNMS"},
        {"keep_top_k": 5},
        {"nms_threshold": 0.1},
        {"score_threshold": 0.4},
        {"test_pre_nms_top_n": 2},
        {"test_post_nms_top_n": 5},
    ],
)
def test_each_test_option_acts(change, instances):
    # CIoU is far from IoU only for boxes that barely overlap.
    base = {"nms_threshold": 0.05} if "MultiClassCiouNMS" in change.values() else {}
    usual, other = (lively("MaskRCNN", instances, **base, **c) for c in ({}, change))
    assert any(
        [e["score"] for e in usual.predict(path)] != [e["score"] for e in other.predict(path)]
        for path in sorted(instances.glob("JPEGImages/val_*"))
    )


def test_soft_and_ciou_suppression():
    boxes = np.array([[0, 0, 10, 10], [0, 3, 10, 13], [0, 3, 10, 13]], np.float32)
    scores, overlap = np.array([[0.9, 0], [0.8, 0], [0, 0.7]]), 70 / 130

    def kept(method, sigma=None):
        return Suppression.checked(method, 0.05, -1, -1, 0.52, sigma)(boxes, scores).scores

    assert kept("greedy").tolist() == [0.9, 0.7] and kept("ciou").tolist() == [0.9, 0.8, 0.7]
    for sigma in (0.5, 0.2):
        assert kept("soft", sigma) == pytest.approx([0.9, 0.7, 0.8 * np.exp(-(overlap**2) / sigma)])
    assert box_ops.complete_iou(boxes[0], boxes[1]) == pytest.approx(overlap - 9 / 269)


def random_boxes(rng, count):
    corners = rng.uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + rng.uniform(2, 40, (count, 2))]).astype(np.float32)


def test_the_ciou_loss_is_the_suppressions_ciou():
    first, second = random_boxes(np.random.default_rng(0), 100).reshape(2, -1, 4)
    found = losses.complete_iou(losses.tensor(first), losses.tensor(second)).numpy()
    assert found == pytest.approx(box_ops.complete_iou(first, second), abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_anchor_targets_follow_the_networks_anchors(seed):
    rng, model = np.random.default_rng(seed), small("FasterRCNN")
    levels = model.net(paddle.ones([1, 3, 101, 117]))[1::3]
    anchors = np.concatenate(
        [model.net.anchors(n, level).numpy() for n, level in enumerate(levels)]
    )
    boxes, grid = random_boxes(rng, 6), Grid((117, 101), model.strides)
    picks = region_targets.pick_anchors(boxes, grid, model.net.shapes, 10**6, 0.5, rng)
    overlaps, count = box_ops.iou(anchors[:, None], boxes), len(picks.objects)
    assert picks.boxes == pytest.approx(anchors[picks.slots], abs=1e-4)
    assert {*overlaps.argmax(axis=0), *np.flatnonzero(overlaps.max(axis=1) > 0.701)} <= {
        *picks.slots[:count]
    }
    assert (picks.objects == overlaps[picks.slots[:count]].argmax(axis=1)).all()
    assert overlaps[picks.slots[count:]].max() < 0.301


def test_libra_balances_objects_and_bands_of_iou():
    boxes = np.array([[0, 0, 10, 10], [50, 0, 60, 10]], np.float32)
    kinds = [[0, 0, 10, 11], [50, 0, 60, 11], [20, 20, 30, 30], [0, 0, 10, 40], [0, 0, 10, 25]]
    proposals = np.repeat(np.array(kinds, np.float32), [200, 10, 900, 30, 30], axis=0)
    picks = region_targets.pick_regions(proposals, boxes, 48, True, np.random.default_rng(0))
    assert np.bincount(picks.objects).tolist() == [6, 6]
    assert np.unique(picks.boxes[12:, 3], return_counts=True)[1].tolist() == [12, 12, 12]


def test_grid_targets_take_the_centre_of_mass_on_the_levels_for_the_size():
    masks = np.zeros((2, 64, 64), np.uint8)
    masks[0, 4:12, 52:60] = masks[1, 8:56, 2:10] = 1
    boxes = np.array([[52, 4, 60, 12], [2, 8, 62, 56]], np.float32)
    found = grid_targets(
        Instances(boxes, np.zeros(2, int), masks), (64, 64), [4, 3], [[10, 20], [20, 30]]
    )
    assert dict(zip(found.cells.tolist(), found.objects.tolist(), strict=True)) == {3: 0, 19: 1}
    assert found.masks.sum(axis=(1, 2)) / 255 == pytest.approx([4, 24], rel=0.01)


def test_the_background_is_counted(instances, scenes):
    with pytest.raises(UsageError, match=r"counts the background.*FasterRCNN\(num_classes=4\)"):
        pdx.det.FasterRCNN(3).train(1, scene_set(scenes, "train"))
    with pytest.raises(UsageError, match="counts the background"):
        pdx.det.MaskRCNN(1)
    with pytest.raises(DataError, match="has no mask"):
        fit_detector(small("MaskRCNN"), scenes)
    model = fit_detector(small("FasterRCNN"), scenes)
    assert model.labels == ["background", "circle", "cross", "triangle"]
    found = pdx.load_model("output/epoch_1").predict(scenes / "JPEGImages/val_000.png")
    assert {(e["category_id"], e["category"]) for e in found} <= set(
        list(enumerate(model.labels))[1:]
    )
    assert found and list(model.evaluate(scene_set(scenes, "val"))) == ["bbox_map"]


def test_without_fpn_resume_is_exact_and_only_learned_statistics_are_frozen(instances):
    def run(**settings):
        model = small("MaskRCNN", with_fpn=False)
        return fit_detector(model, instances, 2, save_optimizer=True, **settings)

    whole = run(save_dir="whole", eval_dataset=None)
    run(callbacks=[StopAt(1)])
    assert distance(whole, run(resume_checkpoint="latest")) == 0  # evaluation changed nothing
    statistic = "backbone.stages.4.0.depthwise.norm._mean"
    tuned = run(save_dir="tuned", pretrain_weights="whole/epoch_2")
    assert (
        weights(whole)[statistic].any()
        and (weights(tuned)[statistic] == weights(whole)[statistic]).all()
    )


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("SOLOv2", {"nms_score_threshold": 0.03, "nms_keep_topk": 6}),
        ("MaskRCNN", {"with_fpn": False, "rcnn_nms": "MultiClassSoftNMS", "keep_top_k": 6}),
        pytest.param(
            "MaskRCNN", {"backbone": "HRNet_W18", "keep_top_k": 6}, marks=pytest.mark.slow
        ),
        pytest.param(
            "FasterRCNN",
            {"backbone": "ResNet18", "with_dcn": True, "keep_top_k": 6},
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.usefixtures("shallow_backbone")
def test_other_forms_export(name, changes, instances):
    model, image = (
        lively(name, instances, **changes),
        cv2.imread(instances / "JPEGImages/val_000.png"),
    )
    images = [image, image[:41], image]
    expected = model.batch_predict(images)
    assert all(expected)
    model.export_inference_model("paddle")
    model.export_onnx_model("onnx")
    for kind in ("paddle", "onnx"):
        for found, wanted in zip(
            pdx.deploy.Predictor(kind).batch_predict(images), expected, strict=True
        ):
            assert_same_objects(found, wanted)


@pytest.mark.parametrize(
    ("name", "spoilt"), [(n, k) for n in ("MaskRCNN", "SOLOv2") for k in range(3)]
)
@pytest.mark.usefixtures("shallow_backbone")
def test_the_export_check_notices_each_output_even_with_no_objects(name, spoilt, instances):
    model = lively(name, instances)
    model.card.postprocess["score_threshold"] = 1.0
    runner = model.pipeline().runner

    def faulty(images):
        return [output * (1.05 if n == spoilt else 1) for n, output in enumerate(runner(images))]

    verify(model.pipeline().decoder, (64, 64), runner, runner)
    with pytest.raises(ExportError, match="does not convert correctly"):
        verify(model.pipeline().decoder, (64, 64), runner, faulty)


def blob_finder(images):
    """A stand-in for Mask R-CNN's graph that finds each bright shape exactly."""
    count, ids, extents, _ = cv2.connectedComponentsWithStats((images[0, 0] > 127).astype(np.uint8))
    boxes, masks = box_ops.from_xywh(extents[:, :4]).astype(np.float32), []
    for number, (x, y, width, height, _) in enumerate(extents):
        part = (ids[y : y + height, x : x + width] == number).astype(np.float32)
        masks.append(cv2.resize(part, (112, 112)))
    return [boxes[None], 0.9 * (np.arange(count) > 0)[None, :, None], np.array(masks)[None]]


def test_masks_land_on_the_source_also_from_tiles():
    settings = Suppression("greedy", 0.05, -1, 100, 0.5).to_dict()
    card = ModelCard("MaskRCNN", "detector", 2, postprocess=settings, decoding="masked_regions")
    pipeline = Pipeline(
        MaskedRegions(card), blob_finder, T.Compose([T.Resize([300, 420]), T.Padding(64)])
    )
    image, wanted = np.zeros((200, 330), np.uint8), []
    for corners in ([[20, 20], [70, 30], [30, 80]], [[75, 110], [135, 120], [130, 160]]):
        wanted.append(cv2.fillPoly(np.zeros_like(image), [np.array(corners)], 1))
        image += wanted[-1] * 255
    for found in (
        predict_batch(pipeline, [image], None, Query(score_threshold=None))[0],
        pipeline.decoder.to_paddlex(pipeline.tiled(image, 100, 12, 4, Query(score_threshold=None))),
    ):
        assert len(found) == 2 and all(e["mask"].dtype == np.uint8 for e in found)
        assert all(max(mask_iou(e["mask"], mask) for e in found) > 0.95 for mask in wanted)
    picture = pdx.det.visualize(image, found, save_dir=None, color=[[0, 0, 0], [255, 0, 0]])
    assert picture[45, 40].tolist() == [255, 153, 153] and not picture[70, 60].any()
    with pytest.raises(UsageError, match="not the size of this image"):
        pdx.det.visualize(image[1:], found, save_dir=None)


def test_mask_metrics_are_the_librarys_at_any_batch_size(instances):
    from faster_coco_eval import COCO, COCOeval_faster

    # Some of its own results serve as the truth, so that random weights score above 0.
    model = lively("MaskRCNN", instances)
    model.net.mask_head.logits.bias.set_value(np.ones(3, np.float32))
    first = model.evaluate(scene_set(instances, "val"), return_details=True)[1]
    pairs = list(zip(first["bbox"], first["mask"], strict=True))[::3]
    annotations = [
        {**b, **m, "id": n, "area": 9, "iscrowd": 0} for n, (b, m) in enumerate(pairs, 1)
    ]
    Path("val.json").write_text(json.dumps({**first["gt"], "annotations": annotations}))
    shutil.copytree(instances / "JPEGImages", "JPEGImages")
    val = scene_set(".", "val")
    metrics, details = model.evaluate(val, 3, return_details=True)
    assert list(metrics) == ["bbox_mmap", "segm_mmap"] and metrics == model.evaluate(val)
    assert model.evaluate(val, metric="VOC") == {
        "bbox_map": details["coco"]["AP50"],
        "segm_map": details["coco_segm"]["AP50"],
    }
    truth = COCO("val.json")
    scorer = COCOeval_faster(truth, truth.loadRes(json.loads(json.dumps(details["mask"]))), "segm")
    scorer.run()
    assert (
        metrics["segm_mmap"] == pytest.approx(scorer.stats[0]) and 0.05 < metrics["segm_mmap"] < 1
    )
    pdx.det.draw_pr_curve(gt=details["gt"], pred_mask=details["mask"])
    assert Path("segm_pr_curve(iou-0.5).png").exists()


@pytest.mark.usefixtures("shallow_backbone")
def test_the_command_line_picks_masks_unless_told_otherwise(instances, capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    quick = "--epochs", 1, "--pretrain-weights", "none", "--backbone", "PPLCNet_x0.75", "--no-vdl"
    assert "segm_mmap" in run("train", instances, *quick, "--image-size", 64)
    card = ModelCard.read(Path("output/best_model"))
    assert card.model == "MaskRCNN" and 8 <= card.init_params["anchor_sizes"][0] <= 20
    run("evaluate", "output/best_model", instances, "--save-dir", "scores")
    assert json.loads(Path("scores/segm.json").read_text("utf-8"))[0]["segmentation"]["size"] == [
        64,
        64,
    ]
    image = instances / "JPEGImages/val_000.png"
    records = run(
        "predict", "output/best_model", image, "--score-threshold", 0, "--save-dir", "out"
    )
    assert records[0]["predictions"][0]["mask"]["size"] == [64, 64]
    for choice in (["--task", "det"], ["--model", "FCOS"]):
        assert "segm_mmap" not in run("train", instances, *quick, *choice, "--save-dir", "boxes")
    assert main(["train", str(instances), "--task", "ins", "--model", "FCOS"]) == 2
