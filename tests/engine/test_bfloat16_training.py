"""Whole runs in a CPU's mixed precision. tests/nn/test_mixed_precision.py checks the kernels."""

import json
from pathlib import Path

import paddle
import pytest
from backbone_support import ShallowClassifier
from support import StopAt, distance, fit

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.nn.cpu import convolution, fusing, kernels, onednn, precision

OPTIONS = {"epochs": 2, "image_size": 42, "devices": "cpu", "use_vdl": False}


def train(data, **options):
    return pdx.train(data, ShallowClassifier, pretrain_weights=None, **{**OPTIONS, **options})


def used_amp(folder):
    return json.loads(Path(folder, "train_state.json").read_text())["settings"]["amp"]


def test_it_is_the_recipes_default_and_a_models_own_train_must_ask(bfloat16_cpu, shapes):
    train(shapes), train(shapes, amp=False, save_dir="exact")
    assert used_amp("output/epoch_2") and not used_amp("exact/epoch_2")
    assert 0 < distance("output/epoch_2", "exact/epoch_2") < 0.1
    plain, exact, mixed = (
        fit(ShallowClassifier, shapes, save_dir=f"own_{number}", **options)
        for number, options in enumerate(({}, {"amp": False}, {"amp": True}))
    )
    assert distance(plain, exact) == 0 < distance(plain, mixed)


def test_a_cpu_without_it_trains_in_float32(shapes, monkeypatch, caplog):
    monkeypatch.setattr(precision, "_has", lambda instructions: False)
    train(shapes, amp=True), train(shapes, save_dir="exact")
    assert caplog.text.count("amp is off") == 1
    assert distance("output/epoch_2", "exact/epoch_2") == 0


def test_a_run_goes_on_in_float32_on_a_cpu_without_it(bfloat16_cpu, shapes, monkeypatch):
    train(shapes, callbacks=[StopAt(4)])
    monkeypatch.setattr(precision, "_has", lambda instructions: False)
    pdx.train(shapes, resume=True)
    assert not used_amp("output/epoch_2")


def test_kernels_that_are_wrong_in_bfloat16_are_not_used(bfloat16_cpu, monkeypatch, caplog):
    convolve = convolution.convolve

    def faulty(plan, image, weight, bias):
        is_mixed = precision.activations() != weight.dtype
        return convolve(plan, image, weight * 1.1 if is_mixed else weight, bias)

    monkeypatch.setattr(convolution, "convolve", faulty)
    fusing._is_sound.cache_clear()
    try:
        assert not fusing.has_bfloat16() and fusing._is_sound()
    finally:
        fusing._is_sound.cache_clear()
    assert "bfloat16 CPU convolution is off" in caplog.text


def test_a_run_that_meets_a_missing_kernel_is_the_float32_run(bfloat16_cpu, shapes, monkeypatch):
    """The forward pass has moved BatchNorm's statistics by the time that this kernel is needed."""
    backward = kernels._NormPlan.backward.func

    def lacking(plan):
        if plan._x.dtype == paddle.bfloat16:
            raise onednn.KernelError("dnnl_primitive_desc_create returned status 3")
        return backward(plan)

    monkeypatch.setattr(kernels._NormPlan, "backward", property(lacking))
    train(shapes), train(shapes, amp=False, save_dir="exact")
    assert not used_amp("output/epoch_2") and distance("output/epoch_2", "exact/epoch_2") == 0


@pytest.mark.parametrize("name", ["cls", "det", "seg"])
def test_a_head_on_kept_features_resumes_exactly_and_is_scored_in_float32(
    name, bfloat16_cpu, narrow_dinov2, tmp_path
):
    data = tasks.named(name).data.generate(tmp_path / "data")
    for listing in data.glob("*_list.txt"):
        lines = listing.read_text().splitlines()
        listing.write_text("\n".join(sorted(lines)[:: len(lines) // 8]))
    network = {"model": "DINOv2_small"} if name == "cls" else {"backbone": "DINOv2_small"}
    options = {**OPTIONS, **network, "batch_size": 4, "augment": "none"}
    pdx.train(data, save_dir="whole", **options)
    pdx.train(data, callbacks=[StopAt(3)], **options)
    pdx.train(data, resume=True)
    assert used_amp("output/epoch_2") and distance("whole/epoch_2", "output/epoch_2") == 0
    stored = pdx.load_model("whole/epoch_2").card.eval_metrics
    scored = pdx.evaluate("whole/epoch_2", data)
    shared = [key for key in stored if key in scored and isinstance(stored[key], float)]
    assert [stored[key] for key in shared] == pytest.approx([scored[key] for key in shared], 1e-3)
    assert shared
