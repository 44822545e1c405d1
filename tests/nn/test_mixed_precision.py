"""The CPU kernels against Paddle's own operators in float64, in both precisions."""

import copy
import itertools

import numpy as np
import pytest
from support import nn, paddle

from paddlekit.engine.optimizers import AdamW
from paddlekit.models.backbones import hgnet
from paddlekit.models.backbones.cspresnet import CrossStage, RepBlock
from paddlekit.models.backbones.resnet import ResidualBlock
from paddlekit.nn import attention, feature_cache, layers
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.cpu import attention as cpu_attention
from paddlekit.nn.cpu import convolution, fusing, layer_norm, onednn, precision, softmax
from paddlekit.nn.layers import Conv2D, ConvNorm
from paddlekit.nn.transformer import TransformerBlock

pytestmark = pytest.mark.usefixtures("bfloat16_cpu")
both_precisions = pytest.mark.parametrize("mixed", [False, True])
silu = nn.functional.silu


def passes(layer, values, mixed):
    """The output, the input's gradient, all the weights' gradients, and the output without any."""
    x = paddle.to_tensor(values, layer.parameters()[0].dtype, stop_gradient=False)
    with precision.mixed(mixed):
        y = paddle.utils.flatten(layer(x))[-1]
        with paddle.no_grad():
            plain = paddle.utils.flatten(layer(x))[-1]
    (y * paddle.to_tensor(np.random.default_rng(0).normal(size=y.shape), y.dtype)).sum().backward()
    weights = paddle.concat([p.grad.flatten() for p in layer.parameters() if not p.stop_gradient])
    assert y.dtype == x.grad.dtype == weights.dtype == plain.dtype == x.dtype
    return [tensor.numpy() for tensor in (y, x.grad, weights, plain)]


def assert_close_to_float64(layer, shape, mixed):
    layers.use_tuned_layers(layer)
    values = np.random.default_rng(1).normal(size=shape)
    wanted = passes(copy.deepcopy(layer).to(dtype="float64"), values, False)
    for expected, actual in zip(wanted, passes(layer, values, mixed), strict=True):
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        # The lower bound shows that bfloat16 was really used.
        assert 1e-4 < error < 0.04 if mixed else error < 1e-4


@pytest.mark.parametrize("seed", range(16))
def test_convolution_in_bfloat16(seed):
    rng = np.random.default_rng(seed)
    inputs, size, stride = (int(rng.choice(v)) for v in ([3, 8, 32], [1, 3, 5], [1, 2]))
    outputs, groups = (inputs, inputs) if seed % 2 else (int(rng.choice([5, 48])), 1)
    bias = bool(seed // 2 % 2) and None
    layer = Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias_attr=bias)
    assert_close_to_float64(layer, (2, inputs, *rng.integers(5, 14, 2)), True)


@both_precisions
@pytest.mark.parametrize("width", [16, 24])
@pytest.mark.parametrize("is_training", [True, False])
def test_blocks_with_residuals_gates_and_joins(is_training, width, mixed):
    """The activations are smooth, since at a kink one rounding would switch a whole gradient."""
    paddle.seed(width)
    blocks = [
        layers.InvertedResidual(width, 2 * width, width, 5, 1, silu),
        CrossStage(width, width, width, [RepBlock(width, True, True)], has_gate=True),
    ]
    network = Backbone(ConvNorm(3, width, 3, 2, activation=silu), 2, blocks)
    network.train() if is_training else network.eval()
    assert_close_to_float64(network, (4, 3, 20, 18), mixed)


@both_precisions
@pytest.mark.parametrize("tokens", [1, 11])
@pytest.mark.parametrize("layer_scale", [True, False])
@pytest.mark.parametrize("head_by_head", [True, False])
def test_transformer_block(head_by_head, tokens, layer_scale, mixed, monkeypatch):
    monkeypatch.setattr(cpu_attention, "_MOST_SCORES", 0 if head_by_head else 2**30)
    monkeypatch.setattr(cpu_attention, "_plan_for", onednn.kept(cpu_attention._Plan))
    paddle.seed(1)
    block = TransformerBlock(48, 3, 1e-6, layer_scale)
    for parameter in block.parameters():
        parameter.set_value(paddle.randn(parameter.shape) * 0.2 + (parameter.ndim == 1) * 0.5)
    assert_close_to_float64(block, (2, tokens, 48), mixed)


@both_precisions
@pytest.mark.parametrize("size", ["B0", "B4"])
def test_hgnet_block_with_its_learned_activation(size, mixed):
    """Each BatchNorm's shift keeps the values clear of ReLU's kink."""
    paddle.seed(2)
    form = hgnet.FORMS[size]._replace(hidden=(8,) * 4, widths=(24,) * 4, layers=2)
    blocks = [hgnet._Block(24, form, stage, hgnet.activation_for(size)) for stage in (0, 2)]
    network = Backbone(ConvNorm(3, 24, 3, 2), 2, blocks)
    for layer in network.sublayers():
        if isinstance(layer, ConvNorm) and layer.activation is not None:
            layer.norm.bias.set_value(paddle.sign(paddle.randn(layer.norm.bias.shape)) * 4)
        if isinstance(layer, hgnet._ScaledReLU):
            layer.scale.set_value(paddle.to_tensor([0.7]))
            layer.bias.set_value(paddle.to_tensor([-0.3]))
    assert_close_to_float64(network, (4, 3, 12, 10), mixed)


@pytest.mark.parametrize("shape", [(1, 7), (3, 1, 50), (2, 3, 5, 33)])
def test_layer_norm(shape, monkeypatch):
    calls, call = [], layer_norm.normalise
    monkeypatch.setattr(layer_norm, "normalise", lambda *a: calls.append(1) or call(*a))
    layer = nn.LayerNorm(shape[-1], 1e-3)
    for parameter in layer.parameters():
        parameter.set_value(paddle.randn(parameter.shape))
    assert_close_to_float64(layer, shape, False)
    assert len(calls) == 2


def test_gathering_reads_as_grid_sample_does_within_and_beyond_the_edges(monkeypatch):
    rng = np.random.default_rng(0)
    maps = [rng.normal(size=(2, 16, *size)) for size in ((5, 7), (1, 3))]
    arrays, found = [*maps, *rng.uniform(-0.6, 1.6, (3, 16, 9, 5))], []
    for gathers in (True, False):
        monkeypatch.setattr(attention.losses, "is_on_host", lambda _, answer=gathers: answer)
        given = [paddle.to_tensor(array, "float32", stop_gradient=False) for array in arrays]
        sums = attention.Sampler(given[:2], [3, 2]).sums(*given[2:])
        (sums * sums).sum().backward()
        found.append([sums.numpy(), *(tensor.grad.numpy() for tensor in given)])
    for ours, paddles in zip(*found, strict=True):
        np.testing.assert_allclose(ours, paddles, atol=2e-4)


class CrossAttention(nn.Layer):
    def __init__(self, bias):
        super().__init__()
        self.attention, self.bias = attention.Attention(64), bias

    def forward(self, x):
        bias = None if self.bias is None else paddle.to_tensor(self.bias, x.dtype)
        return self.attention(x[:, :35], x[:, :35], x * 2, x, bias)


@both_precisions
@pytest.mark.parametrize("bias_shape", [None, (35, 40), (2, 1, 1, 40), (2, 1, 35, 40)])
def test_attention_with_hidden_keys(bias_shape, mixed):
    paddle.seed(1)
    bias = bias_shape and (np.random.default_rng(0).random(bias_shape) < 0.4) * attention.UNSEEN
    assert_close_to_float64(CrossAttention(bias), (2, 40, 64), mixed)


@both_precisions
@pytest.mark.parametrize("has_bias", [None, False])
@pytest.mark.parametrize("shape", [(70, 64), (3, 30, 64)])
def test_dense_layer(shape, has_bias, mixed):
    assert_close_to_float64(nn.Linear(64, 81, bias_attr=has_bias), shape, mixed)


@both_precisions
@pytest.mark.parametrize("sizes", list(itertools.product([1, 3], [1, 7], [1, 7])), ids=str)
def test_products_of_vectors(sizes, mixed):
    paddle.seed(1)
    rows, inputs, outputs = sizes
    layer = Conv2D(inputs, outputs, 1, bias_attr=nn.initializer.Normal())
    assert_close_to_float64(layer, (rows, inputs, 1, 1), mixed)


def test_a_narrow_dense_layer_keeps_every_digit():
    layer, x = layers.Linear(64, 4), paddle.randn([100, 64])
    with precision.mixed():
        np.testing.assert_array_equal(layer(x).numpy(), nn.Linear.forward(layer, x).numpy())


def test_maps_stay_in_bfloat16_between_layers(monkeypatch):
    seen, convolve = [], convolution.convolve
    monkeypatch.setattr(convolution, "convolve", lambda *a: seen.append(a[1].dtype) or convolve(*a))
    fusing._is_sound(), seen.clear()
    network = Backbone(ConvNorm(3, 16, 3), 1, [ResidualBlock(16, 16, 1, False, False)])
    with precision.mixed():
        output = network(paddle.randn([2, 3, 8, 8]))[-1]
    assert seen == [paddle.bfloat16] * 3 and output.dtype == paddle.float32
    assert all(tensor.dtype == paddle.float32 for tensor in network.state_dict().values())


@pytest.mark.skipif(not precision.is_possible(), reason="needs ONEDNN_MAX_CPU_ISA=ALL and AVX-512")
def test_a_strided_depthwise_gradient_has_the_fast_kernel():
    geometry = convolution.Geometry((2, 2), (1, 1), (1, 1), 96)
    plan = convolution.Plan((4, 32, 32, 96), (96, 1, 3, 3), geometry, False, paddle.bfloat16)
    assert plan.image_gradient.implementation.startswith("jit_dw")


def test_features_kept_in_bfloat16_never_serve_float32():
    layer, image = ConvNorm(3, 16, 3), paddle.randn([1, 3, 8, 8])
    layer.eval()
    exact = layer(image).numpy()
    with feature_cache.using(feature_cache.FeatureCache()):
        with precision.mixed():
            (rounded,) = feature_cache.cached(layer, lambda one: [layer(one)], image)
        (found,) = feature_cache.cached(layer, lambda one: [layer(one)], image)
    np.testing.assert_allclose(found.numpy(), exact, atol=1e-5)
    assert np.abs(rounded.numpy() - exact).max() > 1e-4


@pytest.mark.parametrize("spread", [1, 200])
def test_the_softmax_over_channels_and_its_gradient_are_paddles(spread):
    logits, outer = np.random.default_rng(0).normal(size=(2, 3, 5, 4, 7))
    found = []
    for dtype in ("float64", "float32"):  # Only float32 takes our kernel.
        x = paddle.to_tensor(logits * spread, dtype, stop_gradient=False)
        chances = softmax.over_channels(x.transpose([0, 1, 3, 2])).transpose([0, 1, 3, 2])
        (chances * paddle.to_tensor(outer, dtype)).sum().backward()
        found.append([chances.numpy(), x.grad.numpy()])
    np.testing.assert_allclose(found[1], found[0], atol=2e-5)


def test_adamw_takes_the_steps_of_paddles():
    paddle.seed(1)
    ours = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 2))
    theirs, x = copy.deepcopy(ours), paddle.randn([9, 5])
    for network, kind in ((ours, AdamW), (theirs, paddle.optimizer.AdamW)):
        network[0].weight.optimize_attr = {"learning_rate": 0.3}
        decayed = {p.name for p in network.parameters() if p.ndim > 1}
        options = {"weight_decay": 0.5, "apply_decay_param_fun": decayed.__contains__}
        optimizer = kind(0.05, parameters=network.parameters(), **options)
        for _ in range(6):
            network(x).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        np.testing.assert_allclose(own.numpy(), other.numpy(), atol=1e-5)
