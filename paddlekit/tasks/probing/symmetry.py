"""Decides which of the flips and turns a recipe may use on a dataset."""

import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.runtime import checks, logging
from paddlekit.tasks.augmentation import Augment, settled_kinds
from paddlekit.tasks.probing.examples import (
    UNLABELLED,
    WHOLE_IMAGE_KINDS,
    Example,
    Move,
    examples_of,
)
from paddlekit.tasks.probing.moves import changed_classes, knows_classes, share_told_turned

_MOVES: Mapping[str, Sequence[Move]] = {
    "flip": [np.fliplr],
    "turn": [np.rot90, functools.partial(np.rot90, k=2)],
    "half turn": [functools.partial(np.rot90, k=2)],
}
_SIDES = "left right east west clockwise anticlockwise counterclockwise cw ccw 左 右"
_DIRECTION_WORDS = {
    "flip": {*_SIDES.split(), "mirrored", "flipped", "reversed", "backwards"},
    "turn": {*_SIDES.split(), "up", "down", "north", "south", "horizontal", "vertical", "上", "下"}
    | {"upright", "upside", "inverted", "flipped", "reversed", "rotated", "fallen"},
}
_DIRECTION_WORDS["half turn"] = _DIRECTION_WORDS["turn"]
_FEWEST_FOR_DIRECTIONS = 200  # objects. With fewer, the classifier misses directions that exist.
_TOLD_BY_CHANCE, _TOLD_CLEARLY = 0.6, 0.7


def _words(name: str) -> set[str]:
    """Split a name such as 'turnLeft_2' into words. In Chinese, each character is a word."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]", name)}


class Symmetry:
    """Says which flips and turns keep a dataset's labels. It reads images only when first asked."""

    def __init__(self, found: FolderData, asked: Augment = None) -> None:
        """`asked` is the user's choice of augmentation. What that settles is not looked into."""
        self._found, self._asked = found, settled_kinds(asked, _MOVES)
        self._answers = dict(self._asked)

    @functools.cached_property
    def examples(self) -> list[Example]:
        return examples_of(self._found, [*_MOVES["flip"], *_MOVES["turn"]])

    @functools.cached_property
    def _has_no_direction(self) -> bool | None:
        """None if the training objects say nothing clear."""
        objects = [example for example in self.examples if example.label is not UNLABELLED]
        if len(objects) < _FEWEST_FOR_DIRECTIONS:
            return None
        if _TOLD_BY_CHANCE < (told := share_told_turned(objects)) < _TOLD_CLEARLY:
            return None
        has_none = told <= _TOLD_BY_CHANCE
        if has_none and not knows_classes(self.examples):  # It may be as blind to their direction.
            return None
        verdict = "lie every way" if has_none else "have usual directions, and are not turned"
        logging.info(
            f"A quick test tells {told:.0%} of the training objects from their turned copies, so "
            f"they {verdict}."
        )
        return has_none

    def lies_every_way(self, if_unclear: bool) -> bool:
        """Whether a turned object is as likely as any. If not, to learn it only wastes the model.

        A turn may keep the labels and still show what no new photo will, such as people on their
        heads.
        """
        if "turn" in self._asked:
            return self._asked["turn"]
        return if_unclear if self._has_no_direction is None else self._has_no_direction

    def _objection(self, kind: str) -> str | None:
        labels = self._found.labels
        # A name needs no evidence, which a few examples or a subtle difference may not give.
        if named := [name for name in labels if _words(name) & _DIRECTION_WORDS[kind]]:
            return f"the class {named[0]!r} names a direction"
        for move in _MOVES[kind]:
            if changed := changed_classes(self.examples, move):
                names = [labels[own] if isinstance(own, int) else own for own in changed]
                return f"in the training images they change the class of {checks.first_few(names)}"
        # An object is cut out for the test, but what marks a whole image may be lost in it.
        if self._found.kind in WHOLE_IMAGE_KINDS and not knows_classes(self.examples):
            return "a quick test could not show that the classes survive them"
        return None

    def keeps_labels(self, kind: str) -> bool:
        """Whether this kind of augmentation keeps the labels. All but flips and turns always do."""
        if kind in _MOVES and kind not in self._answers:
            if objection := self._objection(kind):
                logging.info(f"No {kind}s are used, since {objection}.")
            self._answers[kind] = not objection
        return self._answers.get(kind, True)
