"""An image that SAM has looked at, of which any number of objects can then be outlined."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.inference.result import Result, with_source
from paddlekit.io.imaging.images import ImageSource
from paddlekit.outlining import crops, masks
from paddlekit.outlining.crops import Crop
from paddlekit.outlining.hiera import STRIDE, Features
from paddlekit.outlining.mask_decoder import (
    BOTTOM_RIGHT,
    INSIDE,
    MASK_STRIDE,
    NO_POINT,
    OUTSIDE,
    TOP_LEFT,
)
from paddlekit.outlining.masks import Answer
from paddlekit.outlining.network import Network
from paddlekit.outlining.picture import READING, Picture
from paddlekit.outlining.prompts import NO_CLICKS, Numbers, Prompt, prompts_of
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.result import ObjectResult

_CROPS_KEPT = 8  # of 8 MB each in bfloat16
# A click on the sky may mean the sky, so what a crop shows there counts only above this score. A
# label's point is known to be on an object.
_LEAST_SURE = 0.75


class Outline(NamedTuple):
    runs: RLE
    box: np.ndarray
    score: float
    """The IoU that SAM expects. It is 0 where SAM found nothing, and the prompt was filled."""


class EncodedImage:
    """`SAM.encode` gives one. Each view of the image is encoded when a prompt first needs it."""

    def __init__(self, network: Network, source: ImageSource) -> None:
        self._network, self._source, self._picture = network, source, Picture(source)
        self.size = self._picture.size
        self._encoded: dict[Crop, Features] = {}

    def outline(
        self,
        boxes: Numbers | Result | None = None,
        clicks: Numbers | None = None,
        negative_clicks: Numbers | None = None,
        *,
        tidy: bool = False,
    ) -> Result:
        """Give a mask for each object, in the order of the prompts.

        Its score is the IoU that SAM expects it to have.

        Args:
            boxes: [x1, y1, x2, y2] in pixels, a list of those, or a detector's result, whose
                classes are then kept.
            clicks: [x, y] on an object, or a list with one for each object. For several on one
                object, give a list of lists. With one box, all clicks are on its object.
            negative_clicks: Points on no object, or a list of those for each object.
            tidy: Keep each mask within its box, drop specks and fill pinholes, as `label` does.
                Where SAM finds nothing, the box is then filled, and has the score 0.
        """
        names, classes = np.array(["object"]), None
        if isinstance(boxes, Result):
            if boxes.boxes is None or boxes.size != self.size:
                raise UsageError("A result as `boxes` must be a detector's, for the same image.")
            names, classes, boxes = boxes.names, boxes.class_ids, boxes.boxes
        found = self.outlines(prompts_of(boxes, clicks, negative_clicks, self.size), tidy)
        objects = Instances(
            np.array([own.box for own in found], np.float32).reshape(-1, 4),
            np.zeros(len(found), np.int64) if classes is None else classes,
            mask_array(Mask(own.runs) for own in found),
            scores=np.array([own.score for own in found], np.float32),
        )
        result = ObjectResult(names=names, size=self.size, _objects=objects)
        return with_source(result, self._source, READING)

    def outlines(self, prompts: Sequence[Prompt], tidy: bool) -> list[Outline]:
        """As `outline`, for prompts that are known to be sound."""
        found: dict[int, Outline] = {}
        marks, whole = _Marks(prompts), crops.whole(self.size)

        def outline_in(crop: Crop, numbers: Iterable[int]) -> None:
            limits = np.array(crop)
            for number, prompt, answer in self._answers(crop, prompts, numbers, tidy):
                if tidy:
                    mask = masks.tidied(answer, prompt, limits, marks.beside(number), self.size)
                else:
                    mask = masks.as_published(answer, prompt, limits)
                is_sure = mask[1] > (0 if tidy else _LEAST_SURE) and self._is_uncut(mask[0], crop)
                if crop == whole or prompt.box is not None or is_sure:
                    found[number] = Outline(RLE.of_patch(mask[0], self.size), mask[0].box, mask[1])

        extents = self._extents(prompts, marks)
        for crop, rows in crops.crops_for(extents, self.size, list(self._encoded)):
            outline_in(crop, rows.tolist())
        outline_in(whole, [number for number in range(len(prompts)) if number not in found])
        return [found[number] for number in range(len(prompts))]

    def _extents(self, prompts: Sequence[Prompt], marks: "_Marks") -> np.ndarray:
        """The box that a crop must hold of each. Clicks show no size, so the photo is asked."""
        extents = np.reshape([prompt.extent for prompt in prompts], (-1, 4))
        unsized = [
            n
            for n in np.flatnonzero(crops.are_small(extents, self.size)).tolist()
            if prompts[n].box is None
        ]
        for number, prompt, answer in self._answers(crops.whole(self.size), prompts, unsized):
            if (box := answer.extent(prompt, marks.beside(number))) is not None:
                both = np.stack([extents[number], box])
                extents[number] = *both[:, :2].min(axis=0), *both[:, 2:].max(axis=0)
        return extents

    def _is_uncut(self, patch: Patch, crop: Crop) -> bool:
        """Whether SAM found something there that the crop does not cut off."""
        is_cut = (patch.box == crop) & np.not_equal(crop, crops.whole(self.size))
        return bool(patch.pixels.size and not is_cut.any())

    def _features(self, crop: Crop) -> Features:
        features = self._encoded.pop(crop, None) or self._network.encode(self._picture.cut(crop))
        self._encoded[crop] = features
        for old in [own for own in self._encoded if own != crops.whole(self.size)][:-_CROPS_KEPT]:
            del self._encoded[old]
        return features

    def _answers(
        self,
        crop: Crop,
        prompts: Sequence[Prompt],
        numbers: Iterable[int],
        within_boxes: bool = False,
    ) -> Iterator[tuple[int, Prompt, Answer]]:
        """Yields the prompts of these numbers as the crop shows them, each with its answer."""
        by_length = collections.defaultdict[int, dict[int, Prompt]](dict)
        for number in numbers:  # padding a prompt would change its answer
            prompt = prompts[number].within(crop)
            by_length[len(_points_of(prompt)[1])][number] = prompt
        for alike in by_length.values():
            answers = self._decoded(crop, list(alike.values()), within_boxes)
            yield from zip(alike, alike.values(), answers, strict=True)

    def _decoded(self, crop: Crop, prompts: list[Prompt], within_boxes: bool) -> Iterator[Answer]:
        start, side = np.array(crop[:2]), self._network.side
        scale = side / (crop[2:] - start)
        points, roles = map(np.array, zip(*map(_points_of, prompts), strict=True))
        limits = [
            own.box if within_boxes and own.box is not None else np.array(crop) for own in prompts
        ]
        # Resizing a mask reads the logits around it too.
        cells = ((np.reshape(limits, (-1, 2, 2)) - start) * scale + [[-8], [8]]) / STRIDE
        regions = np.hstack([np.floor(cells[:, 0]), np.ceil(cells[:, 1])])
        regions = regions.clip(0, side // STRIDE).astype(int)
        found = self._network.decode(self._features(crop), (points - start) * scale, roles, regions)
        for (logits, scores), region in zip(found, regions, strict=True):
            corner = start + region[:2] * STRIDE / scale
            yield Answer(logits, scores, box_ops.affine(*(MASK_STRIDE / scale), *corner))


class _Marks:
    """The clicks of all objects. One that is on another object is not on this one."""

    def __init__(self, prompts: Sequence[Prompt]) -> None:
        self._points = np.concatenate([NO_CLICKS, *(prompt.clicks for prompt in prompts)])
        self._owners = np.repeat(np.arange(len(prompts)), [len(own.clicks) for own in prompts] or 0)

    def beside(self, number: int) -> np.ndarray:
        return self._points[self._owners != number]


def _points_of(prompt: Prompt) -> tuple[np.ndarray, list[int]]:
    """A prompt as the decoder takes it: points and their roles, which end with a blank."""
    corners = NO_CLICKS if prompt.box is None else prompt.box.reshape(2, 2)
    points = np.concatenate([prompt.clicks, prompt.negative_clicks, corners, np.zeros((1, 2))])
    roles = [INSIDE] * len(prompt.clicks) + [OUTSIDE] * len(prompt.negative_clicks)
    return points, [*roles, *[TOP_LEFT, BOTTOM_RIGHT][: len(corners)], NO_POINT]
