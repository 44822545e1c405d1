"""Names files by their place in a dataset, without the folders that lie around it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from paddlekit.io.files import short_names

_ELSEWHERE = ".../"  # stands for folders that are not shown

Roots = Path | tuple[Path, ...]  # a dataset's folder, or the folders that were read as one


def folder_names(roots: Sequence[Path]) -> list[str]:
    """Name each folder by as few of its path's last parts as tell it from the others."""
    paths = [Path(os.path.abspath(root)).parts[1:] for root in roots]  # noqa: PTH100

    def name(own: tuple[str, ...]) -> str:
        others = [path for path in paths if path != own]
        depths = (n for n in range(1, len(own)) if all(o[-n:] != own[-n:] for o in others))
        return "/".join(own[-next(depths, len(own)) :])

    return list(map(name, paths))


def names_within(root: Roots | None, files: Sequence[str]) -> list[str]:
    """Return each file's path relative to `root`, with forward slashes.

    With several roots, a path starts with the name of its own. Files that lie elsewhere, and all
    if there is no root, lose the folders that they share.
    """
    folders = {} if root is None else _prefixes(root) if isinstance(root, tuple) else {root: ""}
    roots = {
        start: prefix
        for folder, prefix in folders.items()
        for start in (_full(folder), _full(folder.resolve()))
    }
    paths = {file: os.path.abspath(file) for file in files}  # noqa: PTH100
    names = {
        file: prefix + path.removeprefix(start).replace(os.sep, "/")
        for start, prefix in reversed(roots.items())
        for file, path in paths.items()
        if path.startswith(start)
    }
    others = [file for file in paths if file not in names]
    short = short_names([paths[file] for file in others])
    start = _ELSEWHERE if roots else ""
    names.update(zip(others, (start + name.lstrip("/") for name in short), strict=True))
    return [names[file] for file in files]


def _prefixes(roots: Sequence[Path]) -> dict[Path, str]:
    return {root: f"{name}/" for root, name in zip(roots, folder_names(roots), strict=True)}


def _full(folder: Path) -> str:
    """Return a folder's absolute path with a final separator, without following any link."""
    return os.path.join(os.path.abspath(folder), "")  # noqa: PTH100, PTH118


class Shortener:
    """Takes the folders of a dataset, and those above it, out of messages."""

    def __init__(self, roots: Iterable[Path]) -> None:
        forms = [form for root in roots for form in (root, root.absolute(), root.resolve())]
        # A relative name of one word, such as 'data', may be an ordinary word of the message.
        names = {str(form): "the dataset" for form in forms if len(form.parts) > 1}
        above = [up for form in forms for up in form.parents if len(up.parts) > up.is_absolute()]
        starts = {f"{folder}{os.sep}": _ELSEWHERE for folder in above}
        starts.update({f"{form}{os.sep}": "" for form in forms})
        choices = {re.escape(start): start for start in starts}
        choices.update({rf"{re.escape(name)}(?![\w/\\-]|\.\w)": name for name in names})
        self._stand_ins = names | starts
        longest_first = sorted(choices, key=lambda choice: -len(choices[choice]))
        self._pattern = re.compile(rf"(?<![^\s(\"'`])(?:{'|'.join(longest_first) or '(?!)'})")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._stand_ins[found[0]], text)


def holds_path(value: object) -> bool:
    """Whether a value, or anything in it, looks like the path of a file or folder."""
    if isinstance(value, Mapping):
        return holds_path(list(value.items()))
    if isinstance(value, list | tuple):
        return any(map(holds_path, value))
    return isinstance(value, os.PathLike) or (isinstance(value, str) and bool({*value} & {*"/\\"}))
