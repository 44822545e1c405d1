"""The stored photos' embeddings, and how an image is compared with them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.data.spreading import spread_over
from paddlekit.errors import ModelError
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import GALLERY
from paddlekit.tasks.recognition import threshold
from paddlekit.tasks.recognition.whitening import BETWEEN, Whitening, group_means, similarities

UNKNOWN = "unknown"
"""The last label of every recognizer, and the name of a folder of things to reject."""
NO_CLASS = -1
"""The class of a stored photo from that folder."""
GAIN = 16.0
"""It turns a similarity's lead over the limit into the logit of a score."""
DIGEST_BYTES = 6

_MOST_ROWS = 2048  # that the whitening is fitted to, which takes about a second
_ROWS_AMONG_MANY, _ROWS_OF_A_CLASS = 1024, 4
_NEAREST, _CANDIDATES, _MOST_COMPARED = 5, 16, 64


def means_unknown(name: str) -> bool:
    return name.strip("_ ").casefold() == UNKNOWN


class Example(NamedTuple):
    """A stored photo. `file` is its path within the folder that it was learned from."""

    class_name: str
    file: str
    similarity: float


class Photos(NamedTuple):
    """A row for each stored photo."""

    embeddings: np.ndarray  # float16
    classes: np.ndarray
    files: np.ndarray
    private_digests: np.ndarray  # of the files' bytes, or zeros. Exports leave them out.

    @classmethod
    def of(
        cls,
        embeddings: np.ndarray,
        classes: Sequence[int],
        files: Sequence[str],
        digests: Sequence[bytes],
    ) -> "Photos":
        marks = np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES)
        rows = embeddings.astype(np.float16, copy=False)
        return cls(rows, np.array(classes, np.int64), np.array(files, np.str_), marks)

    def where(self, is_kept: np.ndarray) -> "Photos":
        return Photos(*(column[is_kept] for column in self))

    def joined(self, others: "Photos") -> "Photos":
        return Photos(*map(np.concatenate, zip(self, others, strict=True)))

    def groups(self) -> np.ndarray:
        """Each photo's class. Unknown things have nothing in common, so each is a further group."""
        is_unknown = self.classes == NO_CLASS
        return np.where(is_unknown, self.classes.max() + is_unknown.cumsum(), self.classes)


class Gallery(NamedTuple):
    photos: Photos
    whitening: Whitening
    keys: np.ndarray  # for each of the photos' groups
    limit: np.ndarray  # the one similarity under which an image is unknown
    parts: np.ndarray
    left_out: threshold.LeftOut

    @classmethod
    def fitted(cls, photos: Photos, parts: np.ndarray, false_rejections: float) -> "Gallery":
        """Every class from 0 to the highest must have a photo."""
        groups, classes = photos.groups(), int(photos.classes.max()) + 1
        sample = _sample(groups, classes)
        present, own = np.unique(groups[sample], return_inverse=True)
        sampled = int((present < classes).sum())
        # Whitening the means of only some classes would put those at a disadvantage.
        between = BETWEEN if sampled == classes else 0.0
        rows = photos.embeddings[sample].astype(np.float32)
        whitening = Whitening.of(rows, own, parts, between)
        scores = threshold.left_out(rows, own, sampled, parts, between)
        if sampled < classes:  # An unknown thing would find a likelier match among them all.
            scores = scores._replace(unknown=scores.unknown[:0])
        limit = np.array([threshold.limit_for(scores, classes, false_rejections)], np.float32)
        keys = whitening.keys(group_means(photos.embeddings, groups))
        return cls(photos, whitening, keys, limit, parts, scores)

    def arrays(self) -> dict[str, np.ndarray]:
        """The form in which a card holds it. Names become numbers, as ranks send nothing else."""
        own = {"keys": self.keys, "limit": self.limit, "parts": self.parts}
        own["files"] = self.photos.files[:, None].view(np.uint32)
        return self.photos._asdict() | self.whitening._asdict() | self.left_out._asdict() | own

    @classmethod
    def of(cls, card: ModelCard) -> "Gallery":
        if not card.gallery:
            raise ModelError(
                f"This {card.model} has no stored photos. Train it, or open the whole folder that "
                f"has its {GALLERY}. Only an end-to-end ONNX file holds them itself."
            )
        try:
            gallery = cls._from_arrays(card.gallery)
            is_sound = gallery._fits(card.num_classes - 1)
        except (KeyError, TypeError, ValueError, IndexError):
            is_sound = False
        if not is_sound:
            raise ModelError(
                f"The {GALLERY} of {card.folder or card.model} is damaged, or belongs to another "
                "model.yml. Restore the two from one model."
            )
        return gallery

    @classmethod
    def _from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Gallery":
        unmarked = np.zeros((len(arrays["classes"]), DIGEST_BYTES), np.uint8)
        files = arrays["files"].view((np.str_, arrays["files"].shape[1]))[:, 0]
        arrays = {"private_digests": unmarked, **arrays, "files": files}
        return cls(
            Photos(*(arrays[name] for name in Photos._fields)),
            Whitening(*(arrays[name] for name in Whitening._fields)),
            arrays["keys"],
            arrays["limit"],
            arrays["parts"],
            threshold.LeftOut(*(arrays[name] for name in threshold.LeftOut._fields)),
        )

    def _fits(self, classes: int) -> bool:
        own, widths = self.photos.classes, (self.photos.embeddings, self.keys, *self.whitening)
        return (
            own.max() + 1 == classes
            and len(self.keys) == classes + (own == NO_CLASS).sum()
            and all(len(column) == len(own) for column in self.photos)
            and all(array.shape[-1] == self.parts.sum() for array in widths)
        )

    def compared(self, embedding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An image's query, and its similarity to each group."""
        if embedding.shape != self.whitening.centre.shape:
            raise ModelError(f"The {GALLERY} belongs to another network. Restore the model.")
        query = self.whitening.queries(embedding[None])
        return query, similarities(query, self.keys)[0]

    def scores(self, alike: np.ndarray, classes: int) -> np.ndarray:
        """Each class's score, which is over 0.5 if it beats the limit and all unknown things."""
        limit = alike[classes:].max(initial=self.limit[0])
        return 1 / (1 + np.exp(-GAIN * (alike[:classes] - limit)))

    def nearest(self, query: np.ndarray, alike: np.ndarray, names: np.ndarray) -> list[Example]:
        """The most similar photos of the most similar groups, which spares reading all others."""
        groups, rows = self.photos.groups(), list[int]()
        for group in np.argsort(-alike, kind="stable")[:_NEAREST]:
            if len(rows) < _MOST_COMPARED:
                rows += np.flatnonzero(groups == group).tolist()
        embeddings = self.photos.embeddings[rows].astype(np.float32)
        rough = similarities(query, self.whitening.standardised(embeddings))[0]
        found = []
        for place in np.argsort(-rough, kind="stable")[:_CANDIDATES]:
            row, key = rows[place], self.whitening.keys(embeddings[place : place + 1])
            name, file = names[self.photos.classes[row]], str(self.photos.files[row])
            found.append(Example(name, file, min(1.0, similarities(query, key).item())))
        return sorted(found, key=lambda example: -example.similarity)[:_NEAREST]


def _sample(groups: np.ndarray, classes: int) -> np.ndarray:
    """The rows that the whitening is fitted to. They show every class, unless those are many."""
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    own, unknown = members[:classes], members[classes:]
    if 2 * classes > _MOST_ROWS:
        several = [rows for rows in own if len(rows) > 1] or own
        chosen, most = spread_over(several, _ROWS_AMONG_MANY // _ROWS_OF_A_CLASS), _ROWS_OF_A_CLASS
    else:
        chosen = own + spread_over(unknown, _MOST_ROWS // _ROWS_OF_A_CLASS)
        sizes, caps = np.array(list(map(len, chosen))), np.arange(2, _MOST_ROWS + 1)
        most = caps[np.minimum(sizes, caps[:, None]).sum(axis=1) <= _MOST_ROWS].max(initial=2)
    return np.concatenate([spread_over(rows.tolist(), most) for rows in chosen])
