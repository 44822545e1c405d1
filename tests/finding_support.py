"""A stand-in for OWL-ViT whose words are colours, and what tests of finding share."""

import json
from pathlib import Path

import numpy as np
from labelling_support import patches

from paddlekit.io.imaging.images import read_image
from paddlekit.stored.card import ModelCard
from paddlekit.structures.rle import Patch
from paddlekit.tasks.det.owlvit.encoded import Encoded
from paddlekit.workflows.finding import by_name

COLOURS = ["red", "green", "blue"]


class ColourFinder:
    """Of `scatter`'s shapes, a disc scores 0.5 for its colour, a square 0.14, and all else 0.02."""

    def __init__(self, classes, seen):
        names, self.seen = [own.name for own in classes], seen
        self.card = ModelCard("OWLViT", "detector", len(names), labels=names)
        words = [[colour in " ".join(own.phrases) for colour in COLOURS] for own in classes]
        self.queries = np.array(words, np.float32)

    def encode(self, images):
        for image in images:
            pixels = read_image(image)[..., ::-1]
            self.seen.append(Path(image).name)
            found = [*patches(pixels), (3, Patch(0, 0, np.ones((2, 2), bool)))]  # and one of noise
            boxes = np.reshape([patch.box for _, patch in found], (-1, 4)).astype(np.float32)
            strengths = np.where(boxes[:, 2] - boxes[:, 0] > 20, 1, 0.55)
            embeddings = np.eye(4, 3)[[number for number, _ in found]] * strengths[:, None]
            ones = np.ones(len(found), np.float32)
            yield Encoded(boxes, embeddings.astype("f4"), -ones, 4 * ones, pixels.shape[1::-1])


def use_colour_finder(monkeypatch, tmp_path):
    """Gives the list to which it adds the name of each image that it looks at."""
    seen = []
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(by_name, "finder_for", lambda classes: ColourFinder(classes, seen))
    return seen


def shapes_in(path):
    return json.loads(Path(path).read_bytes())["shapes"]


def correct(path, label="red"):
    """Replace a LabelMe file's shapes by one box of a person's."""
    content = json.loads(Path(path).read_bytes())
    content["shapes"] = [{"label": label, "points": [[3, 4], [33, 44]], "shape_type": "rectangle"}]
    Path(path).write_text(json.dumps(content))
