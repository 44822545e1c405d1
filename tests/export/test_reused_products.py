"""Paddle Inference must not overwrite a matrix product that the network reads again."""

import numpy as np
from support import paddle

import paddlekit as pdx


class _Network(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.head = paddle.nn.Linear(3, 3)

    def forward(self, image):
        pixels = image.flatten(2)
        product = paddle.matmul(
            paddle.nn.functional.softmax(pixels), pixels.transpose([0, 2, 1]) * 4
        )
        scaled = product * pixels.max(axis=2, keepdim=True)
        return self.head(scaled.sum(axis=1) + (product - 1).min(axis=1))


class ReadsAProductTwice(pdx.cls.BaseClassifier):
    def build_net(self):
        return _Network()


def test_a_product_that_is_read_twice_is_exported_rightly():
    model = ReadsAProductTwice(3)
    model.net_initialize(seed=0)
    model.export_inference_model("exported")
    batch = np.random.default_rng(0).normal(size=(1, 3, 32, 32)).astype(np.float32)
    found = pdx.load_model("exported").pipeline().runner(batch)
    np.testing.assert_allclose(found[0], model.pipeline().runner(batch)[0], atol=1e-5)
