import copy

import numpy as np
import pytest
from support import nn, paddle, run_script

import paddlekit as pdx
from paddlekit.engine.freezing import adjusted
from paddlekit.models.backbones.resnet import ResidualBlock
from paddlekit.nn import layers
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.cpu import fusing, kernels, onednn, products, winograd
from paddlekit.nn.layers import Conv2D, ConvNorm
from paddlekit.preprocessing import geometry
from paddlekit.runtime import cpu
from paddlekit.structures import boxes
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det import nms

ACTIVATIONS = [None, *kernels.ACTIVATIONS, nn.functional.sigmoid]


def everything_from(layer, image):
    """The outputs, all gradients, and the statistics after the pass."""
    x = paddle.to_tensor(image, layer.parameters()[0].dtype, stop_gradient=False)
    outputs = paddle.utils.flatten(layer(x))
    emphasis = (np.random.default_rng(0).normal(size=y.shape) for y in outputs)
    paddle.add_n(
        [(y * paddle.to_tensor(e, y.dtype)).sum() for y, e in zip(outputs, emphasis, strict=True)]
    ).backward()
    trained = [x, *(p for p in layer.parameters() if not p.stop_gradient)]
    found = *outputs, *(tensor.grad for tensor in trained), *layer.state_dict().values()
    with paddle.no_grad():
        return [tensor.numpy() for tensor in (*found, *paddle.utils.flatten(layer(x)))]


def assert_as_in_float64(layer, image, seed=0):
    """Float64 takes Paddle's own operators."""
    rng = np.random.default_rng(seed)
    for name, tensor in layer.state_dict().items():
        if tensor.ndim == 1:
            low, high = (0.5, 3) if name.endswith(("_variance", "norm.weight")) else (-1, 1)
            tensor.set_value(rng.uniform(low, high, tensor.shape).astype("f4"))
    wanted = everything_from(copy.deepcopy(layer).to(dtype="float64"), image)
    # A shift that another BatchNorm undoes has a gradient of zero, which only rounding disturbs.
    floor = 1e-2 * np.median([np.abs(array).max() for array in wanted])
    for expected, actual in zip(wanted, everything_from(layer, image), strict=True):
        assert np.abs(actual - expected).max() < 2e-4 * max(np.abs(expected).max(), floor)


@pytest.fixture
def kernel_calls(monkeypatch):
    fusing._is_sound()
    calls, call = [], onednn.Primitive.__call__
    monkeypatch.setattr(onednn.Primitive, "__call__", lambda *a: (calls.append(1), call(*a)))
    return calls


@pytest.mark.parametrize("seed", range(30))
def test_convolution_matches_paddle(seed, kernel_calls):
    rng = np.random.default_rng(seed)
    groups, per_group = int(rng.choice([1, 2, 5, 19])), int(rng.choice([1, 1, 3]))
    window = (rng.integers(a, 3, 2).tolist() for a in (1, 0, 1))
    image = rng.normal(size=(rng.integers(1, 4), groups * per_group, *rng.integers(9, 20, 2)))
    sizes = groups * per_group, groups * int(rng.integers(1, 3)), rng.choice([1, 3, 5], 2).tolist()
    assert_as_in_float64(Conv2D(*sizes, *window, groups, bias_attr=bool(seed % 2) and None), image)
    assert kernel_calls


@pytest.mark.parametrize("seed", range(20))
def test_wide_depthwise_filter(seed):
    rng = np.random.default_rng(seed)
    size, stride = int(rng.choice([4, 5, 5, 7])), int(rng.integers(1, 4))
    padding = int(rng.integers(size // 2, size))
    image = rng.normal(size=(2, 24, *rng.integers(1, 10, 2)))
    assert_as_in_float64(Conv2D(24, 24, size, stride, padding, groups=24, bias_attr=False), image)


@pytest.mark.parametrize("seed", range(12))
def test_a_pointwise_filter_on_a_small_map_is_a_product(seed, monkeypatch):
    calls, call = [], products.matmul
    monkeypatch.setattr(products, "matmul", lambda *a: calls.append(1) or call(*a))
    monkeypatch.setattr(winograd, "fastest_plan", onednn.kept(winograd._fastest_plan))
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 3, 16, 70], 2).tolist()
    image = rng.normal(size=(rng.integers(1, 4), sizes[0], *rng.integers(1, 6, 2)))
    assert_as_in_float64(Conv2D(*sizes, 1, bias_attr=bool(seed % 2) and None), image, seed)
    assert len(calls) == 3


@pytest.fixture
def mixed_rows(monkeypatch):
    """Winograd's way for every 3x3 convolution that it can do. Lists the calls."""
    fusing._is_sound()
    for limits in ("_LEAST_WITH_AVX512", "_LEAST_WITHOUT"):
        monkeypatch.setattr(winograd, limits, (0, 0, 0))
    monkeypatch.setattr(winograd, "_MOST_WORK", np.inf)
    monkeypatch.setattr(winograd, "fastest_plan", onednn.kept(winograd._fastest_plan))
    calls, call = [], onednn.multiply
    monkeypatch.setattr(onednn, "multiply", lambda *a: (calls.append(1), call(*a)))
    return calls


@pytest.mark.parametrize("seed", range(30))
def test_mixed_rows_match_paddle(seed, mixed_rows):
    rng = np.random.default_rng(seed)
    sizes, dilation = rng.choice([1, 3, 16, 21, 70], 2).tolist(), rng.integers(1, 4, 2).tolist()
    image = rng.normal(size=(rng.integers(1, 4), sizes[0], rng.integers(3, 20), rng.integers(1, 9)))
    bias = bool(seed % 2) and None
    assert_as_in_float64(Conv2D(*sizes, 3, 1, dilation, dilation, bias_attr=bias), image, seed)
    assert mixed_rows


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("seed", range(len(ACTIVATIONS)))
def test_mixed_rows_with_what_follows_them(seed, is_training, mixed_rows):
    paddle.seed(seed + 1)
    block = ResidualBlock(13, 13, 1, bottleneck=False, deformable=False)
    network = Backbone(ConvNorm(3, 13, 3, activation=ACTIVATIONS[seed]), 1, [block])
    network.train() if is_training else network.eval()
    assert_as_in_float64(network, np.random.default_rng(seed).normal(size=(2, 3, 7, 6)), seed)
    assert mixed_rows


def test_wide_layers_mix_rows_and_round_little():
    layer = Conv2D(256, 256, 3, padding=1)
    image = np.random.default_rng(0).normal(size=(4, 256, 14, 14)).clip(0)
    geometry = fusing.Geometry((1, 1), (1, 1), (1, 1), 1)
    assert winograd.pays((4, 14, 14, 256), (256, 256, 3, 3), geometry)
    wanted = everything_from(copy.deepcopy(layer).to(dtype="float64"), image)
    for expected, actual in zip(wanted, everything_from(layer, image), strict=True):
        assert np.abs(actual - expected).max() <= 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("side", [5, 6, 7])
def test_filter_that_reaches_past_the_map(side):
    image = np.random.default_rng(0).normal(size=(2, 8, 4, side))
    assert_as_in_float64(Conv2D(8, 8, 3, padding=6, dilation=6, groups=8), image)


@pytest.mark.parametrize("statistics", ["batch", "eval", "frozen"])
@pytest.mark.parametrize("seed", range(len(ACTIVATIONS)))
def test_fused_backbone_matches_paddle(seed, statistics, kernel_calls):
    paddle.seed(seed + 1)
    rng, activation = np.random.default_rng(seed), ACTIVATIONS[seed]
    width, hidden = rng.choice([3, 8, 13, 16, 24], 2).tolist()
    stem = nn.Sequential(ConvNorm(3, width, 3, activation=activation), nn.MaxPool2D(3, 2, 1))
    blocks = [
        layers.InvertedResidual(width, hidden + 4, width, 5, 1, activation, squeeze=True),
        ResidualBlock(width, width, 1, bottleneck=False, deformable=False),
        layers.SeparableConv(width, hidden, 3, 2, activation),
    ]
    network = Backbone(stem, 2, blocks)
    network.eval() if statistics == "eval" else network.train()
    with adjusted(network, ["stages.0.1.convs.0"] * (seed % 2), statistics == "frozen", False):
        assert_as_in_float64(network, rng.normal(size=(3, 3, *rng.integers(9, 16, 2))), seed)
    assert kernel_calls


@pytest.mark.parametrize("change", ["hook", "attribute", "subclass"])
@pytest.mark.parametrize("name", ["stages.0.0", "stages.0.0.project", "stem.conv", "stem.norm"])
def test_what_a_user_adds_to_a_layer_is_run(name, change):
    block = layers.InvertedResidual(4, 8, 4, 3, 1, nn.functional.relu)
    network, seen = Backbone(ConvNorm(3, 4, 3), 1, [block]), []
    layer, image = dict(network.named_sublayers())[name], paddle.randn([2, 3, 5, 6])
    before, kind = network(image)[0].numpy(), type(layer)

    def forward(self, x):
        seen.append(x.shape)
        return kind.forward(self, x)

    if change == "hook":
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
    elif change == "attribute":
        layer.forward = lambda x: forward(layer, x)
    else:
        layer.__class__ = type("Own", (kind,), {"forward": forward})
    np.testing.assert_allclose(network(image)[0].numpy(), before, atol=1e-4)
    assert [shape[2:] for shape in seen] == [[5, 6]]


def test_layer_takes_a_transposed_view_and_adds_its_bias():
    layer = Conv2D(4, 4, 3, groups=4, bias_attr=nn.initializer.Normal())
    view = paddle.randn([2, 9, 7, 4]).transpose([0, 3, 1, 2])
    expected = nn.functional.conv2d(view.clone(), layer.weight, layer.bias, groups=4)
    np.testing.assert_allclose(layer(view).numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.parametrize("reached_through", ["net", "copy"])
def test_loaded_model_sees_changed_weights(reached_through):
    pdx.cls.ResNet18(3).save_model("saved")
    model, images = pdx.load_model("saved"), np.random.default_rng(0).random((1, 3, 32, 32), "f4")
    runner = model.pipeline().runner
    before = runner(images)[0]
    assert model._prepared and np.array_equal(runner(images)[0], before)
    runner(images[..., :20, :20].copy())
    weight = (
        (model if reached_through == "net" else copy.copy(model)).net.backbone.stem[0].conv.weight
    )
    assert np.array_equal(runner(images)[0], before)
    weight.set_value(weight.numpy()[:, ::-1].copy())
    assert not np.allclose(runner(images)[0], before)


def sums_of_nine():
    layer = Conv2D(4, 4, 3, groups=4, weight_attr=nn.initializer.Constant(1))
    return layer(paddle.ones([1, 4, 5, 5])).numpy()


def test_off_switch(monkeypatch, kernel_calls):
    monkeypatch.setenv("PADDLEKIT_TUNE_CPU", "0")
    assert (sums_of_nine() == 9).all() and not kernel_calls
    monkeypatch.delenv("PADDLEKIT_TUNE_CPU")
    assert (sums_of_nine() == 9).all() and kernel_calls


@pytest.mark.parametrize("fault", ["absent", "wrong"])
def test_falls_back_where_the_library_is_unusable(fault, monkeypatch, capsys):
    call = onednn.Primitive.__call__

    def wrongly(primitive, *tensors):
        call(primitive, *tensors)
        onednn.view(tensors[-1])[:] *= 1.01

    monkeypatch.setattr(onednn.Primitive, "__call__", wrongly)
    if fault == "absent":
        monkeypatch.setattr(onednn, "_LIBRARY_NAMES", ("none.so",))
    monkeypatch.setattr(fusing, "_is_sound", fusing._is_sound.__wrapped__)
    assert (sums_of_nine() == 9).all()
    assert ("differ from Paddle's" in capsys.readouterr().err) == (fault == "wrong")


@pytest.mark.parametrize(
    ("files", "membership", "cores"),
    [
        ({"cpu.max": "max 100000"}, "0::/", None),
        ({"cpu.max": "150000 100000"}, "0::/", 2),
        ({"a/cpu.max": "100000 100000", "a/b/cpu.max": "400000 100000"}, "0::/a/b", 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, "4:cpu:/", 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "4:cpu:/", None),
    ],
)
def test_container_quota(files, membership, cores, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu.container_quota(tmp_path, membership) == cores


def test_users_thread_setting_wins(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert cpu.usable_cores() == 7


@pytest.mark.parametrize(("vendor", "setting"), [("AuthenticAMD", "5"), ("GenuineIntel", None)])
def test_mkl_setting_is_for_amd_alone(vendor, setting, monkeypatch):
    monkeypatch.setattr(cpu.os, "environ", {})
    monkeypatch.setattr(cpu, "features", lambda: frozenset({vendor, "avx2", "fma"}))
    cpu.choose_mkl_kernel()
    assert cpu.os.environ.get("MKL_DEBUG_CPU_TYPE") == setting


def test_paddles_own_thread_variable_is_not_taken_for_the_users():
    code = "import paddle\nfrom paddlekit.runtime import cpu\nprint(cpu.requested_threads())"
    assert run_script(code, **dict.fromkeys(cpu.THREAD_VARIABLES)).split()[-1] == "None"


@pytest.mark.parametrize("seed", range(12))
def test_suppression_in_blocks_is_that_of_one_box_at_a_time(seed):
    rng = np.random.default_rng(seed)
    count, limit = int(rng.choice([0, 1, 128, 129, 700])), int(rng.choice([-1, 0, 5, 150]))
    corners, overlap = rng.uniform(0, 90, (count, 2)), (boxes.iou, boxes.complete_iou)[seed % 2]
    found = Instances(
        np.hstack([corners, corners + rng.uniform(5, 30, (count, 2))]),
        rng.integers(3, size=count),
        scores=np.linspace(1, 0, count),
    )
    kept = []
    for index, (box, number) in enumerate(zip(found.boxes, found.classes, strict=True)):
        clashes = (overlap(found.boxes[kept], box) > 0.3) & (found.classes[kept] == number)
        kept += [index] * (len(kept) != limit and not clashes.any())
    scores = nms.greedy(found, 0.3, limit, overlap).scores  # It finishes the block that it is in.
    assert scores[: None if limit < 0 else limit].tolist() == found.scores[kept].tolist()


@pytest.mark.parametrize("seed", range(24))
def test_a_view_is_transformed_as_its_copy(seed):
    rng = np.random.default_rng(seed)
    shape = *rng.integers(3, 12, 2), rng.choice([1, 3, 3, 3, 6])
    image = rng.uniform(0, 255, shape).astype(rng.choice(["u1", "u2", "f4"]))
    view = image[1:, 1:][tuple(np.s_[::step] for step in rng.choice([1, -1], 3))]
    plain = np.array(view, np.float32, order="C")
    assert np.array_equal(geometry.as_float(view), plain)
    resized = (geometry.resize(Sample.of(pixels), (7, 5)).image for pixels in (view, plain))
    np.testing.assert_allclose(*resized, atol=1e-3)

    left, top = rng.integers(-4, 12, 2).tolist()
    canvas = np.full((40, 40, shape[2]), 9, np.float32)
    canvas[10 + top :, 10 + left :][: len(plain), : plain.shape[1]] = plain
    placed = geometry.place(Sample.of(view), left, top, (10, 8), [9])
    assert np.array_equal(placed.image, canvas[10:18, 10:20])


@pytest.mark.parametrize("wanted", ["image", "parameters", "one weight"])
def test_paddle_grad_gives_what_backward_does(wanted):
    network, image = pdx.cls.MobileNetV3_small(3).net, paddle.randn([2, 3, 40, 40])
    network.eval()
    image.stop_gradient = False
    tensors = {
        "image": [image],
        "parameters": [p for p in network.parameters() if not p.stop_gradient],
        "one weight": [network.backbone.stages[1][1].depthwise.conv.weight],
    }[wanted]
    found = paddle.grad(network(image).sum(), tensors)
    network(image).sum().backward()
    for gradient, tensor in zip(found, tensors, strict=True):
        assert np.array_equal(gradient.numpy(), tensor.grad.numpy())


def test_a_plan_serves_only_its_own_number_of_threads():
    plan_for, plans = onednn.kept(object), []
    for count in (3, 1, 3, 1):
        paddle.base.core.set_num_threads(count)
        cpu.set_onednn_threads(count)
        plans.append(plan_for())
    assert plans[0] is plans[2] and plans[0] is not plans[1]
