"""The published OWL-ViT against transformers, and on real photos."""

import os

import numpy as np
import pytest
from owlvit_support import scores_of
from support import TESTS, run_script

import paddlekit as pdx
from paddlekit.tasks.det.families.queries import centred
from paddlekit.tasks.det.owlvit.text import published_tokenizer

pytestmark = pytest.mark.slow

PHRASES = ["banana", "playing card", "person", "jalapeño's 2nd seed"]


def run_oracle(peer, *arguments):
    paths = (
        TESTS,
        peer("transformers", "transformers"),
        peer("timm", "torch==2.13.0", "--no-deps timm"),
    )
    script = (TESTS / "oracles/hub_owlvit.py").read_text("utf-8")
    run_script(script, *arguments, PYTHONPATH=os.pathsep.join(map(str, paths)))
    return np.load("outputs.npz")


@pytest.mark.parity
def test_the_stored_outputs_of_the_tiny_model_are_transformers(peer):
    stored, fresh = np.load(TESTS / "oracles/owlvit_tiny.npz"), run_oracle(peer, "tiny")
    for name in ("boxes", "logits"):
        np.testing.assert_allclose(stored[name], fresh[name], atol=1e-5)


@pytest.mark.parity
def test_it_finds_the_same_boxes(peer, reference):
    photos = [
        reference / "data/fruits_det/images/train/056f9291d97a4927.jpg",
        min((reference / "data/cards_det/JPEGImages").iterdir()),
        reference / "data/formats/exif_orientation/Portrait_6.jpg",
    ]
    expected, tokenize = run_oracle(peer, ",".join(PHRASES), *photos), published_tokenizer()
    for phrase, ids in zip(PHRASES, expected["ids"], strict=True):
        assert tokenize(f"a photo of a {phrase}") == ids[ids > 0].tolist()
    model, scores = pdx.load_model("OWLViT", find=PHRASES), scores_of(expected["logits"])
    model.amp = False
    boxes, own = model.pipeline().runner(expected["pixels"])
    shift = np.abs(centred(boxes) - expected["boxes"] * 768).max()
    print(f"From the same pixels: {shift:.1e} px, scores {np.abs(own - scores).max():.1e}")
    assert shift < 0.5 and np.abs(own - scores).max() < 1e-4
    # From the files, another library's resizing may move the boxes that hold nothing.
    for encoded, theirs, best in zip(model.encode(photos), expected["boxes"], scores, strict=True):
        centres, sizes = np.hsplit(theirs * np.tile(encoded.size, 2), 2)
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, encoded.size * 2)
        shift = np.abs(encoded.boxes - corners)[best.max(axis=1) > 0.05].max()
        print(f"From a file of {encoded.size}: {shift:.1e} px")
        assert shift < 0.5


def test_it_scores_the_fruit_with_no_training(reference):
    scores = pdx.evaluate("OWLViT", reference / "data/fruits_det", score_threshold=0.1)
    assert scores["bbox_ap50"] >= 0.32
