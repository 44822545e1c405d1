"""The named points of a kind of object, and how they are joined and mirrored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Skeleton:
    """Points go by name, so that no file's numbering can be taken for another's."""

    names: tuple[str, ...]
    edges: tuple[tuple[str, str], ...] = ()
    """The pairs of points that a picture joins with a line."""
    mirrored: Mapping[str, str] | None = None
    """What each point becomes in a mirror, if the data says so, as YOLO's `flip_idx` does."""
    sigmas: Mapping[str, float] = field(default_factory=dict)
    """The spread of each point's labels, for the keypoint similarity, if the data gives it."""

    @property
    def flip_indices(self) -> list[int]:
        """The place of the point that each becomes in a mirror."""
        places = {name: place for place, name in enumerate(self.names)}
        return [places[(self.mirrored or {}).get(name, name)] for name in self.names]

    @classmethod
    def joined(cls, parts: Iterable["Skeleton"]) -> "Skeleton":
        """Returns one skeleton with the points of all parts, in the order in which they appear.

        It says how to mirror them only if every part does.
        """
        parts = list(parts)
        mirrors = [part.mirrored for part in parts if part.mirrored is not None]
        return cls(
            tuple(dict.fromkeys(name for part in parts for name in part.names)),
            tuple(dict.fromkeys(edge for part in parts for edge in part.edges)),
            {a: b for own in mirrors for a, b in own.items()}
            if len(mirrors) == len(parts)
            else None,
            {name: sigma for part in parts for name, sigma in part.sigmas.items()},
        )
