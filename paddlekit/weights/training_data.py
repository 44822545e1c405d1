"""The datasets behind published weights: their classes, and the terms of their use."""

from pathlib import Path
from typing import NamedTuple


class TrainingData(NamedTuple):
    """A dataset and the terms of its use, which are separate from a checkpoint's licence.

    Weights whose dataset lists no `classes` start a training run, and can't predict by name.
    """

    name: str
    terms: str
    classes: tuple[str, ...] = ()


def _listed(text: str) -> tuple[str, ...]:
    return tuple(" ".join(name.split()) for name in text.split(","))


IMAGENET = TrainingData(
    "ImageNet",
    "non-commercial research",
    tuple(Path(__file__).with_name("imagenet_classes.txt").read_text("utf-8").splitlines()),
)
COCO = TrainingData(
    "COCO",
    "labels CC BY 4.0, photos under their Flickr licences",
    _listed(
        """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
        fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
        bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard,
        sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket,
        bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
        broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed,
        dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven,
        toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier,
        toothbrush"""
    ),
)
OBJECTS365_AND_COCO = TrainingData("Objects365, then COCO", "academic use only", COCO.classes)
CITYSCAPES = TrainingData(
    "Cityscapes",
    "non-commercial use",
    _listed(
        """road, sidewalk, building, wall, fence, pole, traffic light, traffic sign, vegetation,
        terrain, sky, person, rider, car, truck, bus, train, motorcycle, bicycle"""
    ),
)
DOTA = TrainingData(
    "DOTA",
    "academic use only",
    _listed(
        """plane, baseball-diamond, bridge, ground-track-field, small-vehicle, large-vehicle, ship,
        tennis-court, basketball-court, storage-tank, soccer-ball-field, roundabout, harbor,
        swimming-pool, helicopter"""
    ),
)
PASCAL_VOC = TrainingData("Pascal VOC", "photos under their Flickr licences")
WEB_IMAGES = TrainingData("LVD-142M", "not published")
