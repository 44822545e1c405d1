"""A segmenter's weighted sum of cross-entropy, Dice and Lovasz losses."""

from dataclasses import replace

import numpy as np
import pytest
from support import paddle

import paddlekit as pdx
from paddlekit.errors import UsageError
from paddlekit.nn.pixel_losses import PixelLoss

PLAIN = PixelLoss.checked(4, False, False, None, 255)


def loss_of(mix, logits, labels):
    loss = replace(PLAIN, mix=mix)
    return loss(logits, loss.on_device(loss.targets(labels)))


def example(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, 2, 255], (2, 5, 6)).astype(np.uint8)
    return rng.normal(size=(2, 4, 5, 6)).astype(np.float32), labels


@pytest.mark.parametrize("seed", range(3))
def test_lovasz_of_certain_answers_is_one_minus_the_mean_iou(seed):
    logits, labels = example(seed)
    found, valid = logits.argmax(axis=1), labels != 255
    certain = 50 * np.moveaxis(np.eye(4, dtype=np.float32)[found], -1, 1)
    ious = [
        ((found == n) & (labels == n)).sum() / (((found == n) | (labels == n)) & valid).sum()
        for n in range(3)
    ]
    loss = loss_of({"lovasz": 1}, paddle.to_tensor(certain.copy()), labels)
    assert float(loss) == pytest.approx(1 - np.mean(ious), abs=1e-5)


def test_the_gradient_is_the_slope_and_spares_ignored_pixels():
    logits, labels = example(0)
    tensor = paddle.to_tensor(logits, stop_gradient=False)
    loss_of({"lovasz": 1}, tensor, labels).backward()
    gradient = tensor.grad.numpy()
    assert not np.moveaxis(gradient, 1, -1)[labels == 255].any()
    step = 0.01 * gradient / np.linalg.norm(gradient)
    up, down = (loss_of({"lovasz": 1}, paddle.to_tensor(logits + s), labels) for s in (step, -step))
    assert float(up - down) / 0.02 == pytest.approx(np.linalg.norm(gradient), rel=0.05)


def test_the_parts_add_up_by_their_weights():
    logits, labels = example(1)
    logits, mix = paddle.to_tensor(logits), {"cross_entropy": 0.5, "dice": 0.3, "lovasz": 0.2}
    parts = {name: float(loss_of({name: 1}, logits, labels)) for name in mix}
    assert parts["cross_entropy"] == pytest.approx(float(loss_of({}, logits, labels)), rel=1e-5)
    expected = sum(parts[name] * weight for name, weight in mix.items())
    assert float(loss_of(mix, logits, labels)) == pytest.approx(expected, rel=1e-5)
    assert float(loss_of(mix, logits, np.full_like(labels, 255))) == 0


def test_a_checkpoint_keeps_the_mix_and_a_wrong_one_is_refused():
    model = pdx.seg.UNet(width=2)
    model.mix_losses({"dice": 1, "lovasz": 2})
    model.save_model("kept")
    assert pdx.load_model("kept")._loss.mix == {"dice": 1, "lovasz": 2}
    for wrong in ({"focal": 1}, {"dice": 0}, {"dice": -1}):
        with pytest.raises(UsageError):
            model.mix_losses(wrong)
