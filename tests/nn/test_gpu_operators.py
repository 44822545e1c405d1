"""Our calls meet what Paddle's GPU kernels demand, as read from their source."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from det_support import SMALL, lively
from gpu_support import MOST_BOXES_ON_GPU, as_on_gpu, batch_for, built, step_of
from support import paddle

from paddlekit.inference.runners import PaddleRunner, RunnerOptions

USUAL_LIMITS = {"train_proposals": 2000, "test_post_nms_top_n": 1000}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("FasterRCNN", {**USUAL_LIMITS, "rpn_cls_loss": "SigmoidFocalLoss"}),
        ("MaskRCNN", {"test_pre_nms_top_n": 5, "train_proposals": 500}),
        ("MaskRCNN", {"with_fpn": False, "keep_top_k": 1}),
        ("PicoDet", {"static_assigner_epoch": 0}),
        ("PPYOLO", {"backbone": "PPLCNet_x0.75", "with_dcn_v2": False}),
        ("PicoDetV1", {}),
        ("FCOS", {}),
        ("SOLOv2", {}),
    ],
)
def test_eager_calls_suit_the_gpu_with_and_without_objects(name, changes):
    model = built(name, **changes)
    for counts in ([0], [4, 0]):
        batch = batch_for(model, counts)
        assert np.isfinite(step_of(model, batch)[1]["loss"].item())
    with as_on_gpu() as traffic:
        model.build_program(False).test(batch.images[:1])
    for operator in ("multiclass_nms3", "roi_align", "topk", "gather"):  # it does see them
        assert bool(traffic.calls[operator]) == name.endswith("RCNN")


@pytest.mark.parametrize(
    "name", [name for name in SMALL if name not in ("PPYOLO", "PPYOLOv2", "PPYOLOTiny")]
)
def test_overflowed_outputs_give_a_loss_to_skip_and_no_bad_index(name):
    model = built(name)
    batch, program = batch_for(model, [4, 0]), model.build_program(False).train
    outputs = program(batch.images)
    for value in (np.inf, np.nan):
        with program.active(), as_on_gpu():
            loss = model.loss([paddle.full_like(output, value) for output in outputs], batch)
        assert not np.isfinite(loss["loss"].item())


@pytest.mark.parametrize("name", ["FCOS", "PicoDet", "YOLOv3", "SOLOv2", "UNet"])
def test_losses_widen_float16_outputs_before_any_sum(name):
    model = built(name)
    batch = batch_for(model, [4, 0])
    outputs = model.build_program(False).train(batch.images)
    narrow = paddle.utils.map_structure(lambda x: (x * 100 + 300).astype("float16"), outputs)
    wide = paddle.utils.map_structure(lambda x: x.astype("float32"), narrow)
    found, wanted = (model.loss(own, batch)["loss"] for own in (narrow, wide))
    assert found.dtype == paddle.float32 and np.isfinite(found.item())
    assert found.item() == wanted.item()


def suppressions_in(graph):
    """The attributes of each one, by name."""
    operators = graph["program"]["regions"][0]["blocks"][0]["ops"]
    return [
        {attribute["N"]: attribute["AT"] for attribute in operator["A"]}
        for operator in operators
        if operator["#"] == "1.multiclass_nms3"
    ]


def limits_in(program):
    return [own["nms_top_k"]["D"] for own in suppressions_in(json.loads(program.read_bytes()))]


@pytest.fixture(scope="module")
def export(instances, tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions") / "export"
    lively("MaskRCNN", instances, keep_top_k=6).export_inference_model(folder)
    return folder


@pytest.mark.usefixtures("shallow_backbone")
def test_an_exports_limits_suit_any_number_of_boxes(export):
    limits = limits_in(export / "model.json")
    assert len(limits) == 6 and min(limits) > MOST_BOXES_ON_GPU


@pytest.mark.usefixtures("shallow_backbone")
def test_an_early_export_gets_such_limits_and_keeps_its_results(export):
    from paddlekit.inference import saved_programs

    def fit_for_gpu(path):
        return saved_programs.fitted(path, paddle.__version__, on_gpu=True)

    with fit_for_gpu(export / "model.json") as program:
        assert program == export / "model.json"
    early = Path(shutil.copytree(export, "early"))
    graph = json.loads((early / "model.json").read_bytes())
    for own in suppressions_in(graph):
        own["nms_top_k"]["D"] = own["keep_top_k"]["D"]
    (early / "model.json").write_text(json.dumps(graph))
    with fit_for_gpu(early / "model.json") as program:
        assert limits_in(program) == limits_in(export / "model.json")
        fitted = PaddleRunner(early, RunnerOptions(), str(program))
    assert not program.exists() and limits_in(early / "model.json") == [1000] * 5 + [4000]
    images = np.random.default_rng(0).normal(size=(1, 3, 64, 96)).astype(np.float32)
    expected = PaddleRunner(early, RunnerOptions())(images)
    for found, wanted in zip(fitted(images), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
