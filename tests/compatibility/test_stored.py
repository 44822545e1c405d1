"""What earlier versions stored still opens. The small models were trained on generated shapes."""

import hashlib
import json

import numpy as np
import pytest
from support import TESTS, Tiny, fit, paddle, weights

import paddlekit as pdx
from paddlekit.stored.card import ModelCard

STORED = TESTS / "stored/format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))
MORE_LAYOUTS = json.loads((STORED / "more_layouts.json").read_text("utf-8"))
LAYOUTS = {**EXPECTED["layouts"], **MORE_LAYOUTS}
IMAGE = (np.arange(30 * 40 * 3) % 251).astype(np.uint8).reshape(30, 40, 3)


def layout(model):
    shapes = sorted((name, list(tensor.shape)) for name, tensor in model.net.state_dict().items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]


def usual(name):
    task = next(task for task in (pdx.cls, pdx.det, pdx.seg) if name in task.__all__)
    return getattr(task, name)(**({"input_shape": [224, 224]} if name == "AlexNet" else {}))


@pytest.mark.parametrize("kind", ["checkpoint", "onnx"])
def test_folders_predict_as_they_did(kind):
    found = pdx.load_model(STORED / kind).predict(IMAGE, topk=3)
    assert [entry["score"] for entry in found] == pytest.approx(EXPECTED["scores"], abs=1e-5)


def test_a_run_resumes_as_it_did(shapes):
    model = fit(Tiny, shapes, resume_checkpoint=STORED / "checkpoint")
    assert weights(model)["7.bias"] == pytest.approx(EXPECTED["bias_after_epoch_2"], abs=1e-3)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.slow if "101" in n else []) for n in LAYOUTS]
)
def test_tensors_keep_their_names_and_shapes(name):
    with paddle.LazyGuard():  # which gives the tensors their shapes and no values
        assert layout(usual(name)) == LAYOUTS[name]


def test_a_detectors_card_rebuilds_it():
    card = ModelCard.read(STORED / "detector")
    model = getattr(pdx.det, card.model)(**card.init_params)
    assert model.card.postprocess == card.postprocess and card.metric == "COCO"
    chain = pdx.transforms.build_transforms(card.model_type, card.transforms)
    assert chain(IMAGE)[0].shape == (72, 96, 3)
