"""timm's weights give MobileNetV3-small another form, and Paddle's stays as it was."""

import numpy as np
import pytest
from support import distance, fit, paddle, shape_set, weights

import paddlekit as pdx
from paddlekit.errors import ModelError
from paddlekit.models.backbones.timm_mobilenet import from_timm

IMAGE = np.random.default_rng(0).standard_normal((1, 3, 32, 32), np.float32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("forms"), pdx.cls.MobileNetV3_small(3)
    model.save_model(folder / "paddle")
    model.set_variant({"form": "timm"})
    model.save_model(folder / "timm")
    return folder


def test_each_form_loads_into_the_other(saved):
    model = pdx.load_model(saved / "timm")
    assert model.net.head.weight.shape == [1024, 3] and distance(model, saved / "timm") == 0
    model.net_initialize(saved / "paddle")
    stored = pdx.load_model(saved / "paddle")
    assert model.card.variant == stored.card.variant == {}
    found, expected = (own.pipeline().runner(IMAGE)[0] for own in (model, stored))
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(ModelError, match="unknown variant"):
        model.set_variant({"form": "other"})


def test_an_optimizer_that_was_made_before_trains_every_parameter(saved, shapes):
    model = pdx.cls.MobileNetV3_small(3)
    optimizer = paddle.optimizer.SGD(0.1, model.net.parameters())
    fit(model, shapes, 1, optimizer=optimizer, pretrain_weights=saved / "timm", eval_dataset=None)
    before, after = weights(saved / "timm"), weights(model)
    for name in ("head.weight", "embedding.0.bias", "backbone.stages.0.0.attention.expand.weight"):
        assert not np.array_equal(before[name], after[name])


@pytest.mark.parametrize(
    "form,options,is_slowed",
    [
        ("timm", {}, True),
        ("timm", {"optimizer": "adamw"}, False),
        ("timm", {"backbone_lr_factor": 1.0}, False),
        ("paddle", {}, False),
    ],
)
def test_sgd_steps_gently_on_timms_backbone(saved, shapes, form, options, is_slowed, capsys):
    dataset, model = shape_set(shapes, "val"), pdx.cls.MobileNetV3_small(3)
    dataset.set_num_samples(4)
    start = {"pretrain_weights": saved / form, "eval_dataset": None, "train_batch_size": 4}
    fit(model, shapes, 1, dataset, **start, **options)
    assert ("backbone learns at 0.1 of the rate" in capsys.readouterr().err) == is_slowed


def test_short_filters_are_lengthened_and_give_the_same():
    rng, statistics = np.random.default_rng(0), ("bn1.running_mean", "bn1.running_var")
    filters = rng.normal(0, 0.02, (4, 3, 1, 1))
    mean, variance = rng.normal(0, 0.01, 4), rng.uniform(0, 1e-4, 4)
    state = from_timm({"conv_stem.weight": filters, statistics[0]: mean, statistics[1]: variance})

    def normalised(filters, mean, variance):
        return (filters[:, :, 0, 0] @ [1, 2, 3] - mean) / np.sqrt(variance + 1e-5)

    np.testing.assert_allclose(
        normalised(*state.values()), normalised(filters, mean, variance), 1e-5
    )
    assert np.square(state["backbone.stem.conv.weight"]).sum() / 4 == pytest.approx(2)


def test_a_segmenter_takes_its_backbone(saved):
    model = pdx.seg.PPLiteSeg(2, "MobileNetV3_small")
    model.net_initialize(saved / "timm")
    model.save_model("segmenter")
    name = "backbone.stages.2.1.attention.reduce.weight"
    assert np.array_equal(weights(pdx.load_model("segmenter"))[name], weights(saved / "timm")[name])


def test_timms_names():
    names = {
        "blocks.0.0.bn1.running_var": "backbone.stages.0.0.depthwise.norm._variance",
        "blocks.0.0.conv_pw.weight": "backbone.stages.0.0.project.conv.weight",
        "blocks.1.1.conv_pw.weight": "backbone.stages.1.1.expand.conv.weight",
        "blocks.3.1.se.conv_reduce.bias": "backbone.stages.2.4.attention.reduce.bias",
        "blocks.5.0.bn1.bias": "neck.norm.bias",
    }
    assert list(from_timm(dict.fromkeys(names, IMAGE))) == list(names.values())
