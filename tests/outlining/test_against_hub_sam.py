"""The published SAM against transformers, and on real labels."""

import json
import os

import numpy as np
import pytest
from support import TESTS, run_script

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.outlining.published import WEIGHTS
from paddlekit.structures.rle import RLE

pytestmark = pytest.mark.slow


def run_oracle(peer, *arguments):
    torch = peer("timm", "torch==2.13.0", "--no-deps timm")
    paths = os.pathsep.join(map(str, (TESTS, peer("transformers", "transformers"), torch)))
    run_script((TESTS / "oracles/hub_sam.py").read_text("utf-8"), *arguments, PYTHONPATH=paths)
    return np.load("outputs.npz")


def ious(first, second):
    return (first & second).sum(axis=(1, 2)) / (first | second).sum(axis=(1, 2))


def labelled(reference, name, step):
    for image, own in read_folder(reference / "data" / name).splits["train"][::step]:
        masks = [RLE.of_polygons(o.segmentation, own.size).patch() for o in own.objects]
        yield image, [o.box for o in own.objects], np.array([m.dense(own.size) for m in masks]) > 0


@pytest.mark.parity
def test_the_stored_outputs_of_the_tiny_sam_are_transformers(peer):
    stored, fresh = np.load(TESTS / "oracles/sam_tiny.npz"), run_oracle(peer, "tiny")
    assert stored["shapes"] == fresh["shapes"]
    for name in (name for name in stored if name.startswith("masks")):
        assert ious(stored[name], fresh[name]).min() > 0.999


@pytest.mark.parity
@pytest.mark.parametrize("size", ["tiny", "small"])
def test_it_draws_the_same_masks(peer, reference, size):
    nuclei, boxes, _ = next(labelled(reference, "nuclei_ins", 1))
    board, frames, _ = next(labelled(reference, "boards_ins", 1))
    portrait = reference / "data/formats/exif_orientation/Portrait_6.jpg"
    cases = [
        (str(nuclei), [(boxes, None, None)]),
        (str(board), [(frames, None, None), (frames, [[[160, 160]]], [[[5, 5]]])]),
        (str(portrait), [(None, [[[520, 1220]]], None), (None, [[[520, 1220]]], [[[99, 99]]])]),
    ][-3 if size == "tiny" else -1 :]
    expected = run_oracle(peer, WEIGHTS[size].repository, json.dumps(cases))
    for amp in (False, True):
        sam = pdx.SAM(size, amp=amp)
        photos = [(sam.encode(path), prompts) for path, prompts in cases]
        results = [photo.outline(*own) for photo, prompts in photos for own in prompts]
        alike = np.concatenate(
            [ious(r.masks, expected[f"masks_{n}"]) for n, r in enumerate(results)]
        )
        print(
            f"{size}, amp={amp}: IoU {alike.mean():.4f}, least {alike.min():.4f}, of {len(alike)}"
        )
        # In bfloat16, a few pixels of a nucleus that has two hundred may fall the other way.
        assert (alike.mean() if amp else alike.min()) > 0.99 and alike.min() > 0.95


def test_nuclei_are_outlined_from_their_boxes(reference):
    sam, cases = pdx.SAM(), labelled(reference, "nuclei_ins", 60)
    found = [ious(sam(image, boxes, tidy=True).masks, truth) for image, boxes, truth in cases]
    assert np.concatenate(found).mean() > 0.85
