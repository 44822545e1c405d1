"""DINOv2 as a classifier and as a backbone."""

import numpy as np
import pytest
from det_support import scene_set
from support import distance, fit, paddle, plant_change, run_script

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.cls import transforms as T
from paddlekit.inference.export_graph import graph_for
from paddlekit.models.backbones import dinov2
from paddlekit.nn.transformer import TransformerBlock
from paddlekit.weights.first_layer import InputForm, change_form

TRANSFORMERS = """
import numpy as np, torch, transformers
network = transformers.Dinov2Model.from_pretrained("facebook/dinov2-{}").eval()
for name in ("square", "wide"):
    for kind, suffix in ((torch.float32, "tokens"), (torch.float64, "exact")):
        tokens = network.to(kind)(torch.from_numpy(np.load(f"{{name}}.npy")).to(kind))
        np.save(f"{{name}}_{{suffix}}.npy", tokens.last_hidden_state.detach())
"""


@pytest.mark.parametrize("layer_scale", [False, True])
@pytest.mark.parametrize("count", [1, 5, 67])
def test_a_block_without_gradients_gives_the_same(count, layer_scale):
    block, rng = TransformerBlock(48, 3, 1e-6, layer_scale), np.random.default_rng(count)
    for parameter in block.parameters():
        parameter.set_value(rng.normal(0, 0.3, parameter.shape).astype(np.float32))
    tokens = paddle.to_tensor(rng.normal(size=(2, count, 48)).astype(np.float32))
    expected = block(tokens)
    with paddle.no_grad():
        assert not expected.stop_gradient
        np.testing.assert_allclose(block(tokens).numpy(), expected.numpy(), atol=1e-4)


def test_a_classifier_exports_at_any_size_and_is_explained(narrow_dinov2, shapes):
    model = pdx.train(shapes, epochs=1, image_size=42, use_vdl=False)
    assert model.card.model == "DINOv2_small"
    model.export_onnx_model("onnx")
    runners = [source.pipeline().runner for source in (model, pdx.load_model("onnx"))]
    images = np.random.default_rng(0).normal(size=(2, 3, 30, 75)).astype(np.float32)
    np.testing.assert_allclose(*(runner(images)[0] for runner in runners), atol=1e-4)
    heat = pdx.interpret.grad_cam(next(shapes.rglob("*.png")), model).heat
    assert heat.shape == (42, 42) and np.isfinite(heat).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pdx.seg.DINOv2Seg, pdx.det.FCOS])
def test_dense_models_export_at_any_size(kind, narrow_dinov2):
    model = kind(3, "DINOv2_small")
    model.net_initialize("IMAGENET")
    model.export_onnx_model("onnx")
    model.export_inference_model("paddle")
    live, *exports = (m.pipeline() for m in (model, *map(pdx.load_model, ("onnx", "paddle"))))
    for rows in (70, 13) if kind is pdx.seg.DINOv2Seg else (70,):
        images = np.random.default_rng(0).normal(size=(1, 3, rows, 133)).astype(np.float32)
        for export in exports:
            assert (
                graph_for(live.decoder).output_mismatch(live.runner(images), export.runner(images))
                is None
            )


def test_a_detector_takes_it_from_a_classifiers_file(narrow_dinov2, scenes):
    model = pdx.det.FCOS(3, "DINOv2_small")
    settings = {"eval_dataset": scene_set(scenes, "val"), "freeze": dinov2.PRETRAINED_PARTS}
    fit(model, scenes, 1, scene_set(scenes, "train"), pretrain_weights=narrow_dinov2, **settings)
    published = dinov2.WEIGHTS["DINOv2_small"].load()
    own = model.net.state_dict()
    assert all((own[name].numpy() == array).all() for name, array in published.items())


def test_both_layers_that_read_the_image_follow_its_form(narrow_dinov2):
    network = pdx.seg.DINOv2Seg(3).net
    network.eval()
    old, new = InputForm(True, [0.5] * 3, [0.2] * 3), InputForm(False, [0.5] * 3, [0.4] * 3)
    image = paddle.randn([1, 3, 32, 48])
    expected = network(image).numpy()
    change_form(network, old, new)
    np.testing.assert_allclose(network(image.flip(1) / 2).numpy(), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parity
@pytest.mark.parametrize("size", ["small", "base"])
def test_published_weights_give_transformers_features(size, peer, reference):
    paths = [peer("timm", "torch==2.13.0", "--no-deps timm"), peer("transformers", "transformers")]
    photo = sorted((reference / "data/clothing_cls/shoes").iterdir())[0]
    image = T.Compose([T.Resize(308), T.Normalize()])(photo)[0].transpose(2, 0, 1)[None]
    np.save("square.npy", image[..., :224, :224])
    np.save("wide.npy", image[..., :130, :])
    run_script(TRANSFORMERS.format(size), PYTHONPATH=":".join(map(str, paths[::-1])))
    model = getattr(pdx.cls, f"DINOv2_{size}")(3)
    model.net_initialize("IMAGENET")

    def error(name):
        expected = np.load(f"{name}_tokens.npy")
        with paddle.no_grad():
            tokens = model.net.backbone(paddle.to_tensor(np.load(f"{name}.npy")))[-1]
        return np.abs(tokens.numpy() - expected).max(), np.abs(expected).max()

    for name in ("square", "wide"):
        gap, largest = error(name)
        print(f"DINOv2_{size}, {name}: error {gap:.1e} in values up to {largest:.0f}")
        rounding = np.abs(np.load(f"{name}_tokens.npy") - np.load(f"{name}_exact.npy")).max()
        print(f"transformers in float32 differs from itself in float64 by {rounding:.1e}")
        assert gap < 1e-4 * largest
    plant_change(model.net)
    assert error("wide")[0] > 1e-2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "task"), [("shapes", "cls"), ("label_maps", "seg"), ("scenes", "multilabel")]
)
def test_the_default_models_prune_export_and_quantize(data, task, narrow_dinov2, request):
    data = request.getfixturevalue(data)
    model = pdx.train(data, task=task, epochs=1, image_size=64, use_vdl=False)
    assert model.backbone == "DINOv2_small"
    before, after = pdx.prune("output/best_model", data, epochs=1).card.pruning["flops"]
    assert after <= 0.5 * before
    assert main(["export", "pruned/best_model", "--format", "paddle", "--save-dir", "paddle"]) == 0
    int8 = ["--format", "int8", "--data", str(data), "--max-drop", "100", "--save-dir", "int8"]
    assert main(["export", "output/best_model", *int8]) == 0
    report = pdx.load_model("int8").card.quantization
    assert report["int8_share"] > 0.5 and "each input's own" in report["scheme"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"compile": True}, pytest.param({"devices": 2}, marks=pytest.mark.ranks)]
)
def test_compiled_or_on_ranks_it_learns_the_same(shapes, settings):
    partly = {"freeze": ["backbone.stem", *(f"backbone.stages.{n}" for n in range(3))]}
    usual = {"epochs": 1, "image_size": 42, "use_vdl": False, "optimizer": "sgd", **partly}
    pdx.train(shapes, "DINOv2_small", save_dir="plain", learning_rate=0.01, **usual)
    pdx.train(shapes, "DINOv2_small", learning_rate=0.01, **usual, **settings)
    assert distance("plain/epoch_1", "output/epoch_1") < 1e-4
