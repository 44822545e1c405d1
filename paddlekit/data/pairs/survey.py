"""Shows pairs to the readers as single images, so that any format can label them."""

import contextlib
import functools
import re
from collections.abc import Container
from pathlib import Path

from paddlekit.data.files import roles
from paddlekit.data.files.pairing import Namesakes, Pairs, split_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.pairs.finding import are_flat
from paddlekit.data.pairs.names import Pairing, without_word, words_of
from paddlekit.errors import DataError
from paddlekit.io.files import Tree

_CHANGE_WORD = re.compile(r"cm|cd|changes?|changed|changemaps?|diff|difference|out|maps?")
_PLAIN_WORD = re.compile(roles.MASK_WORDS)
_FOLDER_WORD = re.compile(r"pairs?|rgb")


def _says_mask(word: str) -> bool:
    return bool(roles.names_masks(word) or _CHANGE_WORD.fullmatch(word))


class PairedSurvey(Survey):
    """It has only the second image of each pair, which answers to the first one's name too."""

    def __init__(self, whole: Survey, pairing: Pairing) -> None:
        firsts = set(pairing.firsts.values())
        tree = Tree([path for path in whole.tree.files if path not in firsts])
        super().__init__(whole.root, whole.context, tree)
        self.whole, self.pairing = whole, pairing
        for second, first in pairing.firsts.items():
            stems = [pairing.bare_stem(second) or second.parent.name]
            for stem in stems if pairing.is_shared else [*stems, first.stem]:
                self.add_name(stem, second)

    def locate(self, source: Path, written: str) -> Path | None:
        """A label file may name either half, or both by the name that they share."""
        with contextlib.suppress(DataError):
            if found := self.whole.locate(source, written):
                return found
        stem = Path(written.replace("\\", "/")).stem
        return super().locate(source, written) or self.image_of(source.with_name(f"{stem}.json"))

    def others_than(self, named: Container[Path]) -> list[Path]:
        others = super().others_than(named)
        return [image for image in others if self.pairing.firsts.get(image, image) not in named]

    def _scene(self, path: Path) -> str:
        """Names what a file shows, by its stem or else by the innermost folder that says more."""
        folders = reversed(path.parts[len(self.root.parts) : -1])
        others = (functools.reduce(without_word, self.pairing.words, name) for name in folders)
        for bare in (self.pairing.bare_stem(path), *others):
            words = [
                w for w in words_of(bare) if not _says_mask(w) and not _FOLDER_WORD.fullmatch(w)
            ]
            if words := [
                word for word in words if not (word.isalpha() and roles.names_images(word))
            ]:
                return "_".join(words)
        return ""

    @functools.cached_property
    def masks(self) -> Pairs:
        """Finds the images whose masks are named after the scene, as `paris/cm/cm.png` is."""
        seconds: dict[str, list[Path]] = {}
        for image in (*self.pairing.firsts, *self.pairing.lone):
            seconds.setdefault(self._scene(image), []).append(image)
        named = {scene: Namesakes(self.root, images) for scene, images in seconds.items()}
        halves, by_plainness = {*self.pairing.firsts, *self.pairing.lone}, dict[int, Pairs]()
        # OSCD has each mask as a PNG, and as a TIFF that counts from 1.
        for mask in sorted(self.images, key=lambda path: path.suffix.lower() != ".png"):
            if mask not in halves and (images := named.get(self._scene(mask))):
                image, *rivals = images.nearest(mask, split_of(self.root, mask))[:2]
                if not rivals:
                    by_plainness.setdefault(self._plainness(mask), []).append((image, mask))
        found = dict[Path, Path]()
        for image, mask in by_plainness.get(max(by_plainness, default=0), ()):
            if (other := found.setdefault(image, mask)) != mask and other.suffix == mask.suffix:
                return []  # the usual search tells several kinds apart, or names them
        return list(found.items()) if are_flat(list(found.values())) else []

    def _plainness(self, mask: Path) -> int:
        """Ranks `label` over `label1` and `change`, and those over a name such as `roads`."""
        words = words_of("_".join(mask.with_suffix("").parts[len(self.root.parts) :]))
        return 2 if any(map(_PLAIN_WORD.fullmatch, words)) else int(any(map(_says_mask, words)))
