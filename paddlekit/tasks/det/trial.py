"""A short trial on the user's training images: do their objects need what DINOv2 knows?

A ResNet that learns throughout draws tighter boxes, sees finer detail and predicts faster. But a
few hundred images can't teach it things that look different in every photo, as fruit or animals
do. Those are the things that frozen DINOv2 tells apart and plain colours and edges do not.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from paddlekit.nn.cpu.fusing import PackedWeights
from paddlekit.nn.programs import Decoded, Program
from paddlekit.runtime import logging
from paddlekit.runtime.stack import import_paddle
from paddlekit.structures.sample import stack_images
from paddlekit.tasks.cls.transforms import Compose, Normalize
from paddlekit.tasks.det.families.fcos import FCOS
from paddlekit.tasks.frozen_recipe import BACKBONE
from paddlekit.tasks.probing.classifier import (
    appearance,
    gaussian_kernel,
    held_out_scores,
    marks_of,
)
from paddlekit.tasks.probing.examples import Example
from paddlekit.tasks.search import say_tried
from paddlekit.viz.predictions import thumbnail

_MOST_IMAGES, _FEWEST_IMAGES = 60, 10
_LEAST_GAIN = 0.15  # in recall over the plain features, to make up for DINOv2's looser boxes
_LEAST_CURED = 0.4  # the share of the plain features' errors that DINOv2 must not make


def _mean_recall(examples: Sequence[Example], features: Sequence[np.ndarray]) -> float:
    """The held-out recall, averaged over the classes. Unlabelled look-alikes count as a class."""
    sizes = np.log([example.box[2:] - example.box[:2] for example in examples])
    # A hint of the size, which a detector knows too, and which resized pictures have lost.
    kernel = gaussian_kernel(features) * gaussian_kernel([sizes]) ** 0.2
    marks, scores = marks_of(examples)[1], held_out_scores(examples, kernel)[0]
    hits = marks & (np.arange(marks.shape[1]) == scores.argmax(axis=1)[:, None])
    return float(np.mean(hits.sum(axis=0) / marks.sum(axis=0)))


def _first_images(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if example.image_number < _MOST_IMAGES]


def _plain_recall(examples: Sequence[Example]) -> float:
    return _mean_recall(examples, appearance(np.array([example.picture for example in examples])))


def have_varied_looks(examples: Sequence[Example]) -> bool:
    """Whether there are enough examples for a trial, and plain features fail on them."""
    examples = _first_images(examples)
    images = {example.image_number for example in examples}
    return len(images) >= _FEWEST_IMAGES and _plain_recall(examples) < 1 - _LEAST_GAIN


def _patch_features(examples: Sequence[Example], size: int) -> np.ndarray:
    """For each example, the mean of the patches under its box as the detector would get them."""
    model = FCOS(1, BACKBONE, levels=3, fpn_channels=32, head_convs=1, first_stride=16)
    with logging.at_most(logging.WARNING):
        model.net_initialize("IMAGENET", seed=0)
    encoder = model.net.backbone
    encoder.pyramid = import_paddle().nn.Identity()
    program = Program(Decoded(encoder, lambda patches: [patches]), training=False)
    rows, prepared, rng = [], PackedWeights(), np.random.default_rng(0)
    transforms = Compose([Normalize()])
    for source, own in itertools.groupby(examples, lambda example: example.source):
        sample = transforms.load(thumbnail(source, size), rng)
        patches = program.run(stack_images([sample]), prepared)[0][0]
        for example in own:
            edges = example.box.clip(0, 1) * (patches.shape[:0:-1] * 2)
            left, top = np.floor(edges[:2]).astype(int)
            right, bottom = np.ceil(edges[2:]).astype(int)
            rows.append(patches[:, top:bottom, left:right].mean(axis=(1, 2)))
    return np.array(rows)


def frozen_features_win(examples: Sequence[Example], size: int, lead: float = 1.0) -> bool:
    """Whether DINOv2, seeing the training images at a long side of `size`, clearly does better.

    `lead` is the share of the usual lead that it needs.
    """
    logging.info("A short trial checks whether these objects call for DINOv2.")
    examples = _first_images(examples)
    plain = _plain_recall(examples)
    frozen = _mean_recall(examples, [_patch_features(examples, size)])
    wins = frozen - plain >= lead * max(_LEAST_GAIN, _LEAST_CURED * (1 - plain))
    say_tried(
        f"held-out recall on {len(examples)} training boxes",
        {"colours and edges": plain, "frozen DINOv2": frozen},
        "frozen DINOv2" if wins else "a fine-tuned ResNet",
    )
    return wins
