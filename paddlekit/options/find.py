"""Reads `find`: the classes to look for, each given by words or by example crops."""

import collections
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from paddlekit.errors import DataError, UsageError
from paddlekit.io.imaging.images import SUFFIXES, ImageSource, find_images, only_images, own_copy
from paddlekit.io.text.encodings import read_text

Find = (
    str
    | os.PathLike[str]
    | Sequence[str | os.PathLike[str]]
    | Mapping[str, ImageSource | Sequence[ImageSource]]
)


_SEPARATORS = re.compile(r"[,;|\n\t，；、]|\s\.(?:\s|$)")  # noqa: RUF001
_AROUND = " \r\"'`“”‘’"  # noqa: RUF001
_NUMBERING = re.compile(r"^\d+[_.:-]\s*(?=[^\W\d_]{2})")
_INNER_CAPITAL = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_PREAMBLE = re.compile(r"^(an? (photo|picture|image) of )?((an?|the) (?=\w{2}))?")
_PLACEHOLDER = re.compile(r"(class|cls|label|category|id) ?\d+")
_MOST_BYTES = 2**22


@dataclass(frozen=True)
class Marked:
    """An example that is still in its photo, within this box."""

    image: ImageSource
    box: Sequence[float]


class Wanted(NamedTuple):
    """A class, with the phrases that describe it and the crops that show it."""

    name: str
    phrases: tuple[str, ...] = ()
    examples: tuple[ImageSource | Marked, ...] = ()


def phrase_of(name: str) -> str:
    """Spell a class name as a caption would: `traffic_light` and `TrafficLight` become alike."""
    text = _NUMBERING.sub("", unicodedata.normalize("NFKC", name).strip())
    words = re.split(r"[\s_-]+", _INNER_CAPITAL.sub(" ", text).lower())
    return _PREAMBLE.sub("", " ".join(words).strip(" ."))


def is_readable(phrase: str) -> bool:
    """Whether a model that knows English could tell from the phrase what is meant."""
    return bool(re.search("[a-z]", phrase)) and not _PLACEHOLDER.fullmatch(phrase)


def named(name: str) -> Wanted:
    """The class that is looked for by its own name."""
    return Wanted(name, (phrase_of(name),))


def wanted_in(find: Find | Sequence[Wanted]) -> list[Wanted]:
    """List the classes in the order given. Those that are spelled alike become one."""
    merged: dict[str, Wanted] = {}
    # A dictionary's keys and a dataset's classes are told apart, however alike they are.
    is_exact = isinstance(find, Mapping) or (
        isinstance(find, list) and all(isinstance(item, Wanted) for item in find)
    )
    for wanted in _entries(find):
        key = wanted.name if is_exact else phrase_of(wanted.name)
        first = merged.get(key, Wanted(wanted.name))
        phrases = tuple(dict.fromkeys([*first.phrases, *wanted.phrases]))
        merged[key] = Wanted(first.name, phrases, first.examples + wanted.examples)
    if not merged:
        raise UsageError('--find (`find=`) names nothing. Give words, as in "raccoon,cat".')
    return list(merged.values())


def _entries(find: object) -> Iterator[Wanted]:
    if isinstance(find, Wanted):
        yield find
    elif isinstance(find, str):
        yield from _in_text(find)
    elif isinstance(find, os.PathLike):
        yield from _at(Path(find))
    elif isinstance(find, Mapping):
        for name, values in find.items():
            parts = list(values) if isinstance(values, list | tuple) else [values]
            if not parts:
                raise UsageError(f"find gives neither words nor examples for {name!r}.")
            yield from (_described(str(name), part) for part in parts)
    elif isinstance(find, Iterable) and not isinstance(find, bytes | np.ndarray):
        for item in find:
            yield from _entries(item)
    else:
        raise UsageError(
            "find must be words, a list of them, or a dictionary from each class to its words or "
            f"its example crops, not {type(find).__name__}."
        )


def _in_text(text: str) -> Iterator[Wanted]:
    # A path may hold a comma.
    start, _, end = text.rpartition("=")
    is_one_path = _is_path(end) and _exists(end) and not _SEPARATORS.search(start)
    shown: str | None = None  # the class that the last entry gave examples of
    for entry in [text] if is_one_path else _SEPARATORS.split(text):
        name, sign, value = (part.strip(_AROUND) for part in entry.partition("="))
        if sign and not (name and value):
            raise UsageError(f"{entry.strip()!r} must be NAME=WORDS or NAME=CROPS.")
        if sign:
            yield (wanted := _described(name, value))
            shown = name if wanted.examples else None
        elif shown and Path(name).suffix.lower() in SUFFIXES:
            yield _described(shown, name)
        elif _is_path(name):
            yield from _at(Path(name))
        elif name.strip("."):
            yield named(" ".join(name.split()))


def _exists(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110  pathlib raises for a text as long as many words


def _is_path(text: str) -> bool:
    """A lone word is never a path, since photos of raccoons often lie in a folder `raccoon`."""
    start, slash, _ = text.replace("\\", "/").partition("/")
    is_rooted = bool(slash) and (start in ("", "~") or start.endswith(":") or _exists(start))
    return is_rooted or Path(text).suffix.lower() in {*SUFFIXES, ".txt"}


def _described(name: str, value: object) -> Wanted:
    if isinstance(value, str) and not (
        set(value) & set("/\\") or _is_path(value) or _exists(value)
    ):
        return Wanted(name, (phrase_of(value),))
    if isinstance(value, str | os.PathLike):
        return Wanted(name, (), _crops_at(Path(value)))
    if isinstance(value, np.ndarray | Image.Image | bytes):
        return Wanted(name, (), (own_copy(value),))
    raise UsageError(f"find gives {name!r} a {type(value).__name__}, not words or an image.")


def _at(path: Path) -> Iterator[Wanted]:
    """Read a list of words, or crops whose class is named by their file or their folder."""
    path = path.expanduser()
    if path.suffix.lower() == ".txt":
        if not path.is_file():
            raise DataError(f"{path}, the list of what to find, does not exist. Check the path.")
        lines = map(str.strip, read_text(path, _MOST_BYTES).splitlines())
        for name, sign, value in (line.partition("=") for line in lines if line):
            yield _described(name.strip(), value.strip()) if sign else named(name)
        return
    crops = _crops_at(path)
    if not path.is_dir():
        yield Wanted(path.stem if path.exists() else path.absolute().parent.name, (), crops)
        return
    by_class, own_name = collections.defaultdict(list), path.resolve().name
    for crop in crops:
        first, *deeper = crop.relative_to(path).parts
        by_class[first if deeper else own_name].append(crop)
    yield from (Wanted(name, (), tuple(own)) for name, own in by_class.items())


def _crops_at(path: Path) -> tuple[Path, ...]:
    path = path.expanduser()
    if path.is_file():
        return (path,)
    matches = [] if path.is_dir() else sorted(path.parent.glob(path.name))
    if crops := find_images(path) if path.is_dir() else only_images(matches):
        return tuple(crops)
    fault = "holds no images" if path.is_dir() else "does not exist"
    raise DataError(f"{path}, given for example crops, {fault}. Check the path.")
