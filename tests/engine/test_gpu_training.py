"""What training does on a GPU, with the GPU's behaviour imitated on a CPU."""

import contextlib
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from det_support import fit_detector, scene_set, small
from support import Recorder, Smooth, Tiny, distance, fit, nn, paddle, weights

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.datasets.generated import generate_shapes
from paddlekit.engine import compiling, preflight, running, updates
from paddlekit.errors import PaddlekitError, TrainingError
from paddlekit.runtime import stack

REFUSAL = "ResourceExhaustedError: Out of memory error on GPU 0. Cannot allocate 1.5GB memory"


class Limit(nn.Layer):
    def __init__(self, most):
        super().__init__()
        self.most = most

    def forward(self, images):
        if images.shape[0] > self.most:
            raise MemoryError(REFUSAL)
        return images


class Cramped(Smooth):
    most = 2

    def build_net(self):
        return nn.Sequential(*super().build_net(), Limit(self.most))


@pytest.fixture(params=["by trial", "at the first step"])
def found(request, monkeypatch):
    if request.param == "by trial":
        monkeypatch.setattr("paddlekit.engine.memory.tries_largest_batch", lambda _: True)


def stored_settings(folder):
    return json.loads(Path(folder, "train_state.json").read_bytes())["settings"]


def test_the_recipes_batch_is_halved_and_learns_the_same(found, shapes, capsys):
    options = {"epochs": 2, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    pdx.train(shapes, Smooth, save_dir="whole", **options)
    pdx.train(shapes, Cramped, **options)
    assert "accumulates 4 batches of 2" in capsys.readouterr().err
    settings = stored_settings("output/epoch_2")
    assert (settings["train_batch_size"], settings["accumulate_steps"]) == (2, 4)
    assert distance("whole/epoch_2", "output/epoch_2") < 1e-5
    assert pdx.train(shapes, Cramped, resume=True, epochs=3).card.recipe["epochs"] == 3


def test_a_users_batch_is_not_changed(found, shapes):
    with pytest.raises(PaddlekitError, match="--batch-size 4 --accumulate-steps 2"):
        pdx.train(shapes, Cramped, batch_size=8, image_size=32, pretrain_weights=None)
    assert not list(Path("output").glob("*/model.yml"))


def test_batch_norm_is_not_left_with_one_image(shapes):
    class Normed(Tiny):
        def build_net(self):
            return nn.Sequential(*super().build_net(), Limit(1))

    with pytest.raises(PaddlekitError, match="A batch of 2 does not fit"):
        fit(Normed, shapes, shrink_batch=True)
    assert fit(Normed, shapes, 1, shrink_batch=True, freeze_bn=True).completed_epochs == 1


def test_a_lack_of_memory_is_not_blamed_on_compiling(shapes, monkeypatch, capsys):
    monkeypatch.setattr(compiling, "compiles_by_default", lambda _: True)

    def refuse(*_):
        raise OSError("(External) CUDA error(2), out of memory.")

    monkeypatch.setattr(Smooth, "loss", refuse)
    with pytest.raises(PaddlekitError, match="does not fit in memory"):
        fit(Smooth, shapes)
    assert "compiled" not in capsys.readouterr().err


def test_the_largest_shape_is_tried_before_the_first_step(scenes, monkeypatch):
    monkeypatch.setattr("paddlekit.engine.memory.tries_largest_batch", lambda _: True)
    model, steps = small("YOLOv3", train_random_shapes=[32] * 50 + [96]), Recorder()

    def refuse(layer, inputs):
        if inputs[0].shape[2] == 96:
            raise MemoryError(REFUSAL)

    model.net.register_forward_pre_hook(refuse)
    with pytest.raises(PaddlekitError, match="does not fit in memory"):
        fit_detector(model, scenes, callbacks=[steps])
    assert not steps.steps


def test_the_largest_batch_is_padded_to_the_widest_and_the_tallest_image(scenes):
    dataset = scene_set(scenes, "train", lambda image: image)
    dataset.file_list = [list(entry) for entry in dataset.file_list * 20]
    for index, shape in ((3, (64, 128, 3)), (77, (96, 64, 3))):
        annotation = dataset.file_list[index][1]
        dataset.file_list[index] = [
            np.zeros(shape, np.uint8),
            dataclasses.replace(annotation, size=shape[1::-1]),
        ]
    batch = small("FCOS").build_train_data_loader(dataset, 4).largest_batch()
    assert batch.images.shape == (4, 3, 96, 128)


def test_the_trial_changes_no_weight(shapes, monkeypatch):
    plain = fit(Tiny, shapes, save_dir="plain")
    monkeypatch.setattr("paddlekit.engine.memory.tries_largest_batch", lambda _: True)
    assert distance(plain, fit(Tiny, shapes)) == 0


def test_prediction_splits_a_batch_and_then_names_the_image(shapes):
    model, images = fit(Cramped, shapes, 1, train_batch_size=2), sorted(shapes.rglob("*.*g"))[:5]
    classes = [result[0]["category"] for result in model.batch_predict(images)]
    assert classes == [model.predict(image)[0]["category"] for image in images]
    model.net[-1].most = 0
    with pytest.raises(PaddlekitError, match=rf"{images[0].name} does not fit in memory"):
        model.predict(images[0])


def update_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(preflight, "fit_to_cpu", lambda *_: None)
    monkeypatch.setattr(updates, "device_of", lambda _: "gpu:0")


@pytest.fixture
def mixed(monkeypatch):
    """Holds whether the present forward pass is in mixed precision."""
    state = [False]

    @contextlib.contextmanager
    def auto_cast(enable):
        state[0] = enable
        yield
        state[0] = False

    monkeypatch.setattr(paddle.amp, "auto_cast", auto_cast)
    update_as_on_a_gpu(monkeypatch)
    return state


def test_mixed_precision_that_gives_nan_is_turned_off(mixed, shapes, capsys):
    class Fragile(Tiny):
        def build_net(self):
            network = super().build_net()
            network.register_forward_pre_hook(lambda _, x: x[0] * (np.nan if mixed[0] else 1))
            return network

    plain, model = fit(Fragile, shapes, save_dir="plain"), fit(Fragile, shapes, amp=True)
    assert capsys.readouterr().err.count("Mixed precision is off") == 1
    assert distance(plain, model) == 0
    assert stored_settings("output/epoch_2")["amp"] is False


class Rounding(nn.Layer):
    """Divides by a gap that bfloat16 rounds to 0."""

    def forward(self, scores):
        ones = paddle.ones([1])
        gap = paddle.multiply(ones, ones + 2**-10).astype("float32") - 1
        return scores / (gap / 2**-10)


def test_turning_mixed_precision_off_leaves_the_compiled_half_graph(monkeypatch, shapes, capsys):
    @contextlib.contextmanager
    def in_bfloat16(enable):
        """Sets what `auto_cast` sets on a GPU, for one operator that a CPU has in bfloat16."""
        core = paddle.base.core
        state, lists = core._get_amp_attrs(), core._get_amp_op_list()
        if enable:
            state._amp_level, state._amp_dtype = core.AmpLevel.O1, "bfloat16"
            core._set_amp_op_list({"elementwise_mul"}, set())
        try:
            yield
        finally:
            state._amp_level, state._amp_dtype = core.AmpLevel.O0, "float32"
            core._set_amp_op_list(*lists)

    class Fragile(Smooth):
        def build_net(self):
            return nn.Sequential(super().build_net(), Rounding())

    monkeypatch.setattr(paddle.amp, "auto_cast", in_bfloat16)
    update_as_on_a_gpu(monkeypatch)
    model = fit(Fragile, shapes, amp=True, compile=True)
    assert capsys.readouterr().err.count("Mixed precision is off") == 1
    assert distance(fit(Fragile, shapes, save_dir="plain"), model) < 1e-5


def test_mixed_precision_is_not_blamed_for_a_loss_that_is_never_finite(mixed, shapes, capsys):
    class Broken(Tiny):
        def loss(self, outputs, batch):
            return {"loss": super().loss(outputs, batch)["loss"] * np.nan}

    with pytest.raises(TrainingError, match="not finite"):
        fit(Broken, shapes, amp=True)
    assert "Mixed precision is off" not in capsys.readouterr().err


class Halves(Smooth):
    def build_net(self):
        *backbone, head = super().build_net()
        return nn.Sequential(("backbone", nn.Sequential(*backbone)), ("head", head))


class Planned(Exception):
    pass


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """What `pdx.train` would ask of the engine on a machine with that many GPUs."""

    def planned(data, gpus, **options):
        def stop(request):
            choices, devices = request.start.choices, request.start.devices
            raise Planned({**choices.values, "devices": len(devices)})

        monkeypatch.setattr(stack, "gpu_count", lambda: gpus)
        monkeypatch.setattr(paddle.base.core, "ProcessGroupNCCL", object, raising=False)
        monkeypatch.setattr(running, "train", stop)
        with pytest.raises(Planned) as caught:
            pdx.train(data, **{"pretrain_weights": "IMAGENET", **options})
        return caught.value.args[0]

    return planned


@pytest.mark.parametrize("data", ["shapes", "scenes", "instances", "label_maps"])
def test_gpu_rates_are_those_of_published_fine_tunes(data, plan, request):
    given = plan(request.getfixturevalue(data), 8, model="ResNet18" if data == "shapes" else None)
    assert 1e-4 <= given["learning_rate"] <= 1e-3
    assert given["backbone_lr_factor"] == "auto"


@pytest.mark.parametrize(("size", "factor"), [(0.3, 0.1), (1, 0.1), (5, 0.5), (40, 1)])
def test_a_backbone_with_larger_filters_gets_a_larger_rate(size, factor, shapes):
    model = Halves(3)
    filters = model.net.backbone[0].weight
    filters.set_value(np.full(filters.shape, size * np.sqrt(2 / 27), np.float32))
    fit(model, shapes, 1, backbone_lr_factor="auto")
    assert stored_settings("output/epoch_1")["backbone_lr_factor"] == factor


@pytest.mark.parametrize("options", [{"learning_rate": 1e-4}, {"pretrain_weights": None}])
def test_a_users_rate_and_a_random_backbone_are_not_slowed(options, plan, shapes):
    assert "backbone_lr_factor" not in plan(shapes, 1, model="ResNet18", **options)


@pytest.mark.parametrize(("each", "gpus"), [(33, 1), (70, 3), (180, 8)])
def test_auto_takes_the_gpus_that_the_data_fills(each, gpus, plan):
    given = plan(generate_shapes(Path("data"), train=each, val=1, side=16), 8, model="ResNet18")
    assert given["devices"] == gpus and given["train_batch_size"] == 8 * gpus


def test_gpus_that_were_asked_for_get_enough_images_for_batch_norm(plan):
    given = plan(
        generate_shapes(Path("data"), train=33, val=1, side=16), 8, devices=8, model="ResNet18"
    )
    assert given["train_batch_size"] == 64


@pytest.mark.parametrize("optimizer", ["adamw", "momentum"])
def test_the_backbone_learns_at_its_own_rate(optimizer, shapes):
    def first_step(factor):
        model = Halves(3)
        model.net_initialize(None, seed=0)
        model.mark_weights_chosen()
        before = weights(model)
        options = {"optimizer": optimizer, "backbone_lr_factor": factor, "learning_rate": 0.1}
        after = weights(fit(model, shapes, 1, train_batch_size=24, **options))
        assert {p.optimize_attr["learning_rate"] for p in model.net.parameters()} == {1}
        return {name: np.abs(after[name] - before[name]).sum() for name in before}

    usual, slowed = first_step(1), first_step(0.1)
    for name, change in usual.items():
        share = 0.1 if name.startswith("backbone") else 1
        assert slowed[name] == pytest.approx(share * change, rel=1e-2)


def test_a_backbone_rate_without_a_backbone_is_refused(shapes, capsys):
    command = ["train", str(shapes), "--backbone-lr-factor", "-1", "--pretrain-weights", "none"]
    assert main(command) == 2 and "backbone_lr_factor" in capsys.readouterr().err
    with pytest.raises(PaddlekitError, match="a part named 'backbone'"):
        fit(Tiny, shapes, backbone_lr_factor=0.1)
