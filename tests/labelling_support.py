"""A model of any task that needs no training, and generated images that it gets right."""

from pathlib import Path

import cv2
import numpy as np

from paddlekit import tasks
from paddlekit.inference.methods import GivesResults
from paddlekit.inference.pipeline import Pipeline
from paddlekit.io.imaging.images import write_image
from paddlekit.stored.card import ModelCard
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import Instances

NAMES = ["=red", "green leaf", "蓝"]
TOOLS = ["labelme", "cvat", "labelstudio"]
WRITTEN = {
    "cls": [*TOOLS, "folders"],
    "multilabel": TOOLS,
    "det": [*TOOLS, "coco", "voc", "yolo"],
    "ins": [*TOOLS, "coco", "yolo", "masks"],
    "seg": [*TOOLS, "coco", "yolo", "masks"],
}


def patches(image):
    """Each bright region of one channel, with that channel's number."""
    for number in range(3):
        _, regions, facts, _ = cv2.connectedComponentsWithStats((image[..., number] > 0).view("u1"))
        for region, (x, y, width, height, _) in enumerate(facts.tolist()[1:], 1):
            yield number, Patch(x, y, regions[y : y + height, x : x + width] == region)


class Colours(GivesResults):
    """A model of any task, whose classes are the colours. It can't see the one it is `blind` to."""

    def __init__(self, task, blind=None, names=NAMES):
        self.task, self.blind, spec = task, blind, tasks.named(task)
        labels = ["background", *names] if task == "seg" else names
        steps = [{"Normalize": {"mean": [0.5] * 3, "std": [0.5] * 3}}]
        self.card = ModelCard("Colours", spec.model_type, len(labels), labels=labels)
        self.card.transforms, self.card.score_threshold = steps, 0.5
        self.card.postprocess = {"method": "greedy", "score_threshold": 0.01, "topk": 100}
        self.card.postprocess.update(keep_topk=100, iou_threshold=0.5)
        kind = tasks.named("det" if task == "ins" else task).decoders[0]
        self.decoder = kind(self.card)
        if task == "ins":
            self.card.decoding = next(p.decoding for p in spec.decoders if not p.first_class)
            self.decoder.detections = self.outlined

    def outlined(self, outputs, sample):
        found = list(patches(sample.image))
        masks = mask_array(Mask(RLE.of_patch(patch, sample.size)) for _, patch in found)
        boxes = np.reshape([patch.box for _, patch in found], (-1, 4))
        return Instances(boxes, np.array([n for n, _ in found], int), masks, np.ones(len(found)))

    def pipeline(self, device=None):
        return Pipeline(self.decoder, self.run)

    def run(self, images):
        is_lit = (images > 0).astype(np.float32)
        if self.blind is not None:
            is_lit[:, self.blind] = 0
        if self.task == "seg":
            return [np.concatenate([1 - is_lit.max(axis=1, keepdims=True), is_lit], axis=1)]
        if self.task == "cls":
            return [(areas := is_lit.sum(axis=(2, 3)) + 1) / areas.sum(axis=1, keepdims=True)]
        if self.task == "multilabel":
            return [is_lit.max(axis=(2, 3))]
        boxes, scores = np.zeros((len(images), 8, 4), "f4"), np.zeros((len(images), 8, 3), "f4")
        for row, image in enumerate(is_lit):
            for place, (number, patch) in enumerate(patches(image.transpose(1, 2, 0))):
                boxes[row, place], scores[row, place, number] = patch.box, 0.7 + patch.left / 400
        return [boxes, scores]


def scatter(folder, count=6, seed=0):
    """A disc and, in two of three images, a smaller square of the next colour."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        image, colours = np.zeros((64, 96, 3), np.uint8), np.eye(3)[::-1] * 255
        cv2.circle(image, rng.integers(18, 40, 2).tolist(), 14, colours[number % 3].tolist(), -1)
        if number // 3 % 3 != 1:
            x, y = rng.integers(60, 80), rng.integers(5, 45)
            image[y : y + 12, x : x + 12] = colours[(number + 1) % 3]
        write_image(Path(folder, f"{number}.png"), image)
