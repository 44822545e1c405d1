"""Fake quantization gives int8's values, and lets through the gradient of those in range."""

import numpy as np
import pytest
from support import nn, paddle

from paddlekit.nn.layers import ConvNorm, InvertedResidual, Series
from paddlekit.nn.programs import Decoded, Program
from paddlekit.nn.quantization import network
from paddlekit.nn.quantization.activations import _StraightThrough
from paddlekit.nn.quantization.placing import choose_roundings
from paddlekit.runtime import cpu
from paddlekit.structures.int8 import WEIGHT_STEPS, Grid, weight_scales

relu, hardswish = nn.functional.relu, nn.functional.hardswish


@pytest.mark.parametrize("by_kernel", [True, False])
@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 7, 9, 19)])
def test_values_and_gradients(shape, by_kernel):
    rng = np.random.default_rng(len(shape))
    grid = Grid.covering(-rng.uniform(0, 2), rng.uniform(1, 3))
    steps = rng.integers(-300, 300, shape)
    x = paddle.to_tensor((steps + rng.uniform(-0.4, 0.4, shape)) * grid.scale, "float32")
    x.stop_gradient, outer = False, rng.standard_normal(shape, np.float32)
    y = _StraightThrough.apply(x, grid, by_kernel)
    y.backward(paddle.to_tensor(outer))
    held = steps.clip(-grid.zero_point, 255 - grid.zero_point)
    np.testing.assert_allclose(y.numpy(), held * grid.scale, rtol=1e-6)
    np.testing.assert_array_equal(x.grad.numpy(), outer * (held == steps))


def test_a_grid_holds_zero_and_its_range():
    for low, high in np.sort(np.random.default_rng(0).normal(0, 9, (200, 2))):
        grid = Grid.covering(low, high)
        assert 0 <= grid.zero_point <= 255
        assert grid.bounds[0] <= low + grid.scale / 8 and grid.bounds[1] >= high - 1.1 * grid.scale
    assert Grid.covering(0, 0).scale > 0 and Grid.covering(0, 6).bounds != (0, 6)


def test_folding_a_batch_norm_keeps_each_weights_step():
    rng = np.random.default_rng(0)
    weight, factors = rng.standard_normal((6, 4, 3, 3)), rng.normal(0, 30, (6, 1, 1, 1))
    plain, folded = (np.rint(w / weight_scales(w, 0)) for w in (weight, weight * factors))
    np.testing.assert_array_equal(folded, plain * np.sign(factors))
    assert (np.abs(plain).max((1, 2, 3)) == WEIGHT_STEPS).all()


def mobile():
    paddle.seed(1)
    block = InvertedResidual(8, 32, 8, 3, 1, hardswish, squeeze=True)
    first, last = ConvNorm(3, 8, 3, activation=relu), ConvNorm(8, 64, 3, activation=relu)
    return Series(first, nn.MaxPool2D(2), block, last)


def names_for(net):
    images = np.random.default_rng(0).standard_normal((4, 1, 3, 12, 12), np.float32)
    return set(choose_roundings(Program(Decoded(net), False), list(images), False))


def test_a_tensor_is_rounded_once_where_it_is_made():
    ends = {name for name in names_for(mobile()) if not name.endswith("weight")}
    after = "0 2 2.expand 2.expand.norm 2.depthwise.norm 2.attention 2.project.norm"
    after += " 2.attention.reduce 2.attention.expand"
    inputs = {"0.conv.int8_input", "2.attention.reduce.int8_input"}
    assert ends == inputs | {f"{name}.int8_output" for name in after.split()}


def test_the_layers_beside_a_tensor_that_rounding_would_ruin_stay_in_float():
    net = mobile()
    first, second = ConvNorm(3, 3, 1), ConvNorm(3, 3, 1)
    net = Series(first, second, *net.children())
    both = {"0.conv.int8_weight", "1.conv.int8_weight"}
    assert both <= names_for(net)
    loud = np.float32([1e4, 1, 1])
    first.norm.weight.set_value(loud)
    second.conv.weight.set_value(second.conv.weight.numpy() / loud[:, None, None])
    assert not both & (names := names_for(net)) and "2.conv.int8_weight" in names


def test_the_cpus_kernels_learn_what_paddles_operators_do(monkeypatch):
    network.add_roundings(net := mobile(), names_for(net))
    image, found = paddle.randn([2, 3, 12, 12]), []
    for is_tuned in (True, False):
        monkeypatch.setattr(cpu, "tuning_enabled", lambda is_tuned=is_tuned: is_tuned)
        weights = [net[0].conv.weight, net[2].attention.expand.weight]
        output = net(image)
        found.append([output, *paddle.grad(output.square().sum(), weights)])
    for ours, plain in zip(*found, strict=True):
        assert float((ours - plain).norm()) < 0.02 * float(plain.norm())
