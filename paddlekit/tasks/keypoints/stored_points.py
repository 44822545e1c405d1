"""The points that a model knows, as its constructor takes them and its model.yml keeps them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import msgspec
import numpy as np

from paddlekit.errors import ModelError, UsageError
from paddlekit.runtime import checks
from paddlekit.stored.card import ModelCard
from paddlekit.structures.skeleton import Skeleton

KEY = "keypoints"
"""Their key in the card's `postprocess`."""
MOST_POINTS = 2000

Names = Sequence[str]


@dataclass(frozen=True)
class StoredPoints:
    names: list[str]
    skeleton: list[list[str]]
    """The pairs of points that a picture joins with a line."""
    of_classes: list[list[str]] | None
    """The points that each class has, if some class lacks one."""

    @classmethod
    def checked(
        cls,
        keypoints: int | Names,
        skeleton: Sequence[Names],
        of_classes: Sequence[Names] | None,
        num_classes: int,
    ) -> "StoredPoints":
        if isinstance(keypoints, int) and keypoints <= MOST_POINTS:
            keypoints = list(map(str, range(checks.whole_number("keypoints", keypoints))))
        given = {"names": keypoints, "skeleton": skeleton, "of_classes": of_classes}
        try:
            own = msgspec.convert(given, cls)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"keypoints must be a count of up to {MOST_POINTS} or a list of names, and "
                f"skeleton and class_keypoints lists of lists of those names: {error}."
            ) from error
        if not 0 < len(set(own.names)) == len(own.names) <= MOST_POINTS:
            raise UsageError(f"keypoints must name 1 to {MOST_POINTS} points, each of them once.")
        named = {name for names in (*own.skeleton, *(own.of_classes or ())) for name in names}
        if unknown := sorted(named - set(own.names)):
            raise UsageError(f"{checks.first_few(unknown)} must be among the keypoints.")
        if any(len(edge) != 2 for edge in own.skeleton):
            raise UsageError("skeleton must be a list of pairs of names.")
        if own.of_classes is not None and len(own.of_classes) != num_classes:
            raise UsageError(f"class_keypoints needs a list for each of {num_classes} classes.")
        return own

    @classmethod
    def of(cls, card: ModelCard) -> "StoredPoints":
        try:
            own = msgspec.convert(card.postprocess.get(KEY), cls)
            return cls.checked(own.names, own.skeleton, own.of_classes, card.num_classes)
        except (msgspec.ValidationError, UsageError) as error:
            raise ModelError(f"model.yml's keypoints are wrong: {error}") from error

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def as_skeleton(self, class_id: int | None = None) -> Skeleton:
        """All of the points, or those of one class."""
        names = (
            self.of_classes[class_id] if self.of_classes and class_id is not None else self.names
        )
        edges = tuple((a, b) for a, b in self.skeleton if a in names and b in names)
        return Skeleton(tuple(names), edges)

    def owned(self, num_classes: int) -> np.ndarray:
        """[classes, points]: 1 where the class has the point, and else 0."""
        rows = [np.isin(self.names, own) for own in self.of_classes or [self.names] * num_classes]
        return np.array(rows, np.float32)
