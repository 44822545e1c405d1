import numpy as np
import pytest
from support import paddle

from paddlekit.nn.cpu import resizing
from paddlekit.nn.cpu.fusing import Map


@pytest.mark.parametrize("seed", range(20))
def test_products_equal_paddles_resizing_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    shape, size = [2, 3, *rng.integers(1, 9, 2).tolist()], rng.integers(1, 20, 2).tolist()
    align_corners, is_nhwc = bool(seed % 2), bool(seed // 2 % 2)
    x = paddle.to_tensor(rng.standard_normal(shape), "float32", stop_gradient=False)
    wanted = paddle.nn.functional.interpolate(x, size, mode="bilinear", align_corners=align_corners)
    found = resizing.resized(
        Map(nhwc=x.transpose([0, 2, 3, 1])) if is_nhwc else Map(x), size, align_corners
    )
    found = found.nhwc.transpose([0, 3, 1, 2]) if is_nhwc else found.nchw
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5)
    slopes = [paddle.grad(y, x, wanted.detach())[0].numpy() for y in (found, wanted)]
    np.testing.assert_allclose(*slopes, atol=1e-4)
