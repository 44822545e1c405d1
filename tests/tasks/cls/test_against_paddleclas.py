"""Every ImageNet checkpoint, written by the official network, gives that network's outputs."""

import re

import pytest
from parity_support import TOLERANCE, publish, relative_error, run_official
from support import paddle, plant_change

import paddlekit as pdx
from paddlekit.models.backbones import ALL_WEIGHTS
from paddlekit.tasks.zoo import model_classes

pytestmark = pytest.mark.parity

QUICK = ["ResNet34", "MobileNetV2_x0.25", "ShuffleNetV2", "PPHGNetV2_B0", "STDC1"]
# Some files have two names, of which the first is tried.
KEYS = {
    record.address: key
    for key, record in reversed(ALL_WEIGHTS.items())
    # test_against_paddlex2.py proves ESNet, and the ShuffleNetV2 that PaddleClas has since widened.
    if record.host and not re.search("CSP|ESNet|ShuffleNetV2_x2", key)
}.values()


def classifier(name):
    family, _, form = name.partition("_")
    if scaled := re.fullmatch(r"(\w+)_x(\d\.\d+)", name):
        return model_classes()[scaled[1]](10, scale=float(scaled[2]))
    if family == "PPHGNetV2":
        return pdx.cls.PPHGNetV2(10, size=form)
    if name in model_classes("classifier"):
        return model_classes()[name](10, **{"input_shape": [224, 224]} if name == "AlexNet" else {})
    return None


def loaded(source, name):
    """A classifier's network, or where there is none the backbone alone."""
    if model := classifier(name):
        model.net_initialize(source)
        return model.net
    model = pdx.det.FCOS(2, name)
    model.net_initialize(source)
    return model.net.backbone


@pytest.mark.parametrize(
    "key", [pytest.param(k, marks=[] if k.split()[-1] in QUICK else pytest.mark.slow) for k in KEYS]
)
def test_official_checkpoint_gives_the_official_outputs(key, peer, mirror):
    (source, _, name), record = key.split(), ALL_WEIGHTS[key]
    asked = ("paddleseg", name) if name.startswith("STDC") else ("paddleclas", record.address)
    side = 224 if name == "AlexNet" else 128
    images, expected = run_official(*asked, (3, 3, side, side), peer)
    publish(record, mirror)
    network = loaded(source, name)
    network.eval()

    def measure():
        with paddle.no_grad():
            found = network(paddle.to_tensor(images))
        if isinstance(found, list):
            return relative_error(found[-1].numpy(), expected["features"])
        return relative_error(found.numpy(), expected["logits"])

    print(f"{key}: error {(error := measure()):.1e}")
    assert error < TOLERANCE
    plant_change(network)
    assert measure() > max(TOLERANCE, 10 * error)
