"""Weights that can't change are packed once, and not anew for each size of image."""

import numpy as np
import paddle
import pytest

from paddlekit.nn.cpu import fusing


def test_another_number_of_tokens_reuses_the_packed_weights():
    layer, store, copies = paddle.nn.Linear(64, 128), fusing.PackedWeights(), []
    for count in (200, 333, 1):
        tokens = paddle.randn([1, count, 64])
        if not fusing.applies(tokens.unsqueeze(0)):
            pytest.skip("This build has no tuned kernels.")
        with paddle.no_grad(), fusing.constant_weights(store):
            found = fusing.linear(layer, tokens)
        np.testing.assert_allclose(found.numpy(), layer(tokens).numpy(), atol=1e-4)
        copies.append(store[layer][1][0])
    assert copies[0] is copies[1]
