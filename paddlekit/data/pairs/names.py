"""Finds the two halves of each pair by a word in their paths, such as `pre` and `post`."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.files import roles
from paddlekit.data.labels.folder_data import SPLIT_NAMES
from paddlekit.data.tabular.lists import folded
from paddlekit.errors import DataError

REFERENCE_WORDS = "references? refs? templates? golden master"
_PART_WORDS = "test tested tests samples? parts? inspected inspection query actual current cur"

# Each family's words, with the earlier half first. A third place shows a series, which is no pair.
_FAMILIES = {
    "disaster": ("pre.?disaster", "post.?disaster"),
    "event": (
        "pre(?:event|change|im(?:age|g)s?)? before bef earlier 前",
        "post(?:event|change|im(?:age|g)s?)? after aft later 后",
    ),
    "reference": (f"{REFERENCE_WORDS} temp tmpl gold", _PART_WORDS),
    "age": ("old prev previous", "new next"),
    "order": ("first", "second", "third"),
    "letter": ("a", "b", "c"),
}
_COUNTED = "time|date|t|images?|imgs?|im|phase|epoch"
# These words hardly name anything but the halves of a pair. The others also name lots and views.
_TELLING = {"disaster", "event", "reference", "time", "date"}
_WORDS = {
    f"{family}_{rank}": words.replace(" ", "|")
    for family, places in _FAMILIES.items()
    for rank, words in enumerate(places)
}
_ROLE = re.compile(
    "(?<![a-z])(?:"
    + "|".join(f"(?P<{group}>{words})" for group, words in _WORDS.items())
    + rf"|(?P<noun>{_COUNTED})[-_ ]?(?P<count>\d{{1,9}})(?!\d)"
    + r"|(?<!\d)(?P<year>(?:19|20)\d\d)(?!\d))(?![a-z])"
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z](?:[a-z]{2}|\d|$))")
_GAPS = re.compile(r"[-_. ]+")
_SAMPLED = 499
_BLANK = "\0"  # stands for the role in a name, and can be in no path


class Role(NamedTuple):
    """A word in a name that tells which half of a pair a file may be."""

    family: str
    rank: int
    word: str
    rest: str  # the name, with a blank in place of the word

    @property
    def is_telling(self) -> bool:
        return self.family in _TELLING

    @property
    def may_be_half(self) -> bool:
        """A higher number, as in `img_7`, only counts the images."""
        return self.rank <= (1 if self.family in _FAMILIES else 2) or self.family == "year"


@dataclasses.dataclass(frozen=True)
class Pairing:
    """The pairs among some files. Labels and results belong to the second image of each."""

    firsts: dict[Path, Path]
    """The first image, by the second. Many parts may have one reference."""
    words: tuple[str, str]
    names: tuple[str, str]
    """The words as a person would look for them, such as the whole names of two folders."""
    family: str
    is_by_folder: bool
    is_telling: bool
    is_by_stem: bool = True
    lone: Sequence[Path] = ()
    """The files that are named like one half, and lack the other."""

    @property
    def pairs(self) -> list[tuple[Path, Path]]:
        return [(first, second) for second, first in self.firsts.items()]

    @property
    def is_shared(self) -> bool:
        return 2 * len(set(self.firsts.values())) <= len(self.firsts)

    def bare_stem(self, path: Path) -> str:
        """Returns the stem that both halves would have without their words."""
        return functools.reduce(without_word, self.words if self.is_by_stem else (), path.stem)

    def __str__(self) -> str:
        kind = "images with a shared reference" if self.is_shared else "pairs of images"
        return "{} ({}, then {})".format(kind, *self.names)

    def lack(self, image: Path) -> DataError:
        first, second = self.pairs[0]
        return DataError(
            f"{image} has no partner, as {second} has in {first}. Add it, or remove the image. "
            "If these are no pairs, pass --no-pairs."
        )


def spelled(name: str) -> str:
    """Puts a name in lower case, and keeps the words of `tileBefore` apart."""
    return folded(_HUMP.sub("_", name))


@functools.lru_cache(4096)
def roles_in(name: str) -> tuple[Role, ...]:
    name, found = spelled(name), []
    for match in _ROLE.finditer(name):
        if match["noun"]:
            family, rank = match["noun"], match["count"]
        elif match["year"]:
            family, rank = "year", match["year"]
        else:
            family, _, rank = str(match.lastgroup).partition("_")
        rest = name[: match.start()] + _BLANK + name[match.end() :]
        found.append(Role(family, int(rank), match[0], rest))
    return tuple(found)


def words_of(name: str) -> list[str]:
    return [word for word in _GAPS.split(spelled(name)) if word]


def without_word(name: str, word: str) -> str:
    """Takes the last `word` out of a name, with the gap beside it: `tile_1_pre` gives `tile_1`."""
    for role in reversed(roles_in(name)):
        if role.word == word:
            return re.sub(f"^{_BLANK}[-_. ]*|[-_. ]*{_BLANK}", "", role.rest)
    return spelled(name)


def is_named_as_mask(root: Path, path: Path) -> bool:
    *folders, _ = path.parts[len(root.parts) :]
    return any(map(roles.names_masks, (*folders, path.stem)))


class _Layout(NamedTuple):
    family: str
    in_folder: bool
    in_stem: bool


class _Half(NamedTuple):
    path: Path
    role: Role
    name: str


def _is_split(folder: Path) -> bool:
    """`test` is a split beside `train` or `val`, and else it may hold the parts under test."""
    return folder.name.lower() in SPLIT_NAMES and _has_other_split(folder.parent)


def _has_other_split(folder: Path) -> bool:
    return any(SPLIT_NAMES.get(entry.name.lower(), "test") != "test" for entry in folder.iterdir())


def _readings(
    root: Path, files: Iterable[Path]
) -> Iterator[tuple[_Layout, tuple[str, ...], _Half]]:
    """Yields each way to take a file for a half, with the key that its partner would have too."""

    @functools.cache
    def of_folders(folders: tuple[str, ...]) -> list[tuple[Role, str, tuple[str, ...]]]:
        return [
            (role, name, (*folders[:depth], role.rest, *map(spelled, folders[depth + 1 :])))
            for depth, name in enumerate(folders)
            for role in roles_in(name)
            if not _is_split(root.joinpath(*folders[: depth + 1]))
        ]

    for path in files:
        folders, stem = path.parts[len(root.parts) : -1], path.stem
        in_stem = roles_in(stem)
        for role in in_stem:
            if role.family != "year":  # since any number may look like one
                half = _Half(path, role, role.word)
                yield _Layout(role.family, False, True), (*folders, role.rest), half
        for role, name, place in of_folders(folders):
            half = _Half(path, role, name)
            yield _Layout(role.family, True, False), (*place, spelled(stem)), half
            for own in in_stem:
                if own[:2] == role[:2]:
                    yield _Layout(role.family, True, True), (*place, own.rest), half


def _pairing(layout: _Layout, places: Iterable[list[_Half]]) -> Pairing | None:
    whole, single = list[list[_Half]](), list[_Half]()
    for halves in places:
        if len({half.role.rank for half in halves}) > 1:
            whole.append(sorted(halves, key=lambda half: half.role.rank))
        else:
            single += halves
    ranks = sorted({half.role.rank for halves in whole for half in halves})
    if len(ranks) != 2 or (layout.family != "year" and ranks not in ([0, 1], [1, 2])):
        return None
    firsts = {
        half.path: halves[0].path
        for halves in whole
        for half in halves
        if half.role.rank == ranks[1]
    }
    paired = {*firsts, *firsts.values()}
    lone = [half for half in single if half.role.rank in ranks and half.path not in paired]
    # If most names have no partner, these are just two lots of images.
    if len(firsts) < min(sum(half.role.rank == rank for half in lone) for rank in ranks):
        return None
    first, second = whole[0][0], whole[0][-1]
    if not first.role.is_telling and 3 * len(firsts) < len(lone):
        return None
    return Pairing(
        firsts,
        (first.role.word, second.role.word),
        (first.name, second.name),
        layout.family,
        layout.in_folder,
        first.role.is_telling,
        layout.in_stem,
        list(dict.fromkeys(half.path for half in lone)),
    )


def pairings_by_name(root: Path, files: Sequence[Path]) -> list[Pairing]:
    """Lists the ways in which the files below `root` pair up, with the most pairs first."""
    some = roles.sample(files, _SAMPLED)
    named = {own.path for _, _, own in _readings(root, some) if own.role.may_be_half}
    if 20 * len(named) < len(some):  # which spares most large folders a look at every name
        return []
    places: dict[_Layout, dict[tuple[str, ...], list[_Half]]] = collections.defaultdict(dict)
    for layout, key, half in _readings(root, files):
        places[layout].setdefault(key, []).append(half)
    found = filter(None, (_pairing(layout, own.values()) for layout, own in places.items()))
    return sorted(found, key=lambda one: (-len(one.firsts), not one.is_telling))


def ranks_of(first: str, second: str) -> tuple[Role, Role] | None:
    """Finds the words that tell two names apart as halves, such as `Post` and `pre`."""
    return next(
        (
            (one, other)
            for one in reversed(roles_in(first))
            for other in reversed(roles_in(second))
            if one.family == other.family and one.rank != other.rank
        ),
        None,
    )
