import numpy as np
import pytest
from support import paddle, run_script

import paddlekit as pdx

TIMM = """
import sys
from unittest.mock import MagicMock
for part in ("", ".transforms", ".transforms.functional", ".ops", ".ops.misc", ".models",
             ".models.feature_extraction", ".datasets"):
    sys.modules[f"torchvision{part}"] = MagicMock(FrozenBatchNorm2d=type("Unused", (), {}))
import numpy as np, timm, torch
network = timm.create_model(sys.argv[1], pretrained=True).eval()
np.save("logits.npy", network(torch.from_numpy(np.load("image.npy"))).detach().numpy())
"""
PUBLISHED = {
    "ResNet18": "resnet18.a1_in1k",
    "ResNet50": "resnet50.a1_in1k",
    "MobileNetV3_small": "mobilenetv3_small_100.lamb_in1k",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_logits_match(name, peer, reference):
    packages = peer("timm", "torch==2.13.0", "--no-deps timm")
    photo = min((reference / "data/clothing_cls/shoes").iterdir())
    image = pdx.cls.transforms.ComposedClsTransforms("test")(photo)[0].transpose(2, 0, 1)[None]
    np.save("image.npy", np.ascontiguousarray(image))
    run_script(TIMM, PUBLISHED[name], PYTHONPATH=str(packages))
    model = getattr(pdx.cls, name)()
    model.net_initialize("IMAGENET")
    model.net.eval()
    ours = model.net(paddle.to_tensor(np.load("image.npy"))).numpy()
    difference = np.abs(ours - np.load("logits.npy")).max()
    print(f"{name}: logits span {np.ptp(ours):.1f} and differ by {difference:.1e}")
    assert difference < 1e-4 and np.ptp(ours) > 5
