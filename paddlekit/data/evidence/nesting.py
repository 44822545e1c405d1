"""Whether the folders within a class's folder are classes too, or only batches of its photos."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from paddlekit.data.files import roles
from paddlekit.data.files.pairing import name_words
from paddlekit.data.labels.folder_data import SPLIT_NAMES
from paddlekit.io.files import by_folder

Folders = Mapping[Path, Sequence[Path]]  # the images below each folder

# Words for when, where or how photos were taken or stored, which say nothing of what they show.
_CIRCUMSTANCE = re.compile(
    r"(day|night|morning|afternoon|evening|week|month|year|shift|session|batch|lot|run|take|round"
    r"|part|set|folder|group|clip|video|vid|seq|sequence|frame|scene|shoot|trial|sample|scan|slide"
    r"|patient|subject|case|user|site|line|station|source|cam|camera|phone|iphone|android|webcam"
    r"|drone|dslr|view|angle|side|crop|original|upload|download|screenshot|extra|version|v)s?"
    r"|front|back|rear|left|right|top|bottom|near|far|close|closeup|(in|out)doors?|lab|field|studio"
    r"|old|new|more|misc|raw|cropped|resized|augmented|aug|real|synthetic|easy|hard|data|all|copy"
    r"|web|google|bing|flickr|baidu|kaggle|dcim|rgb|jpe?g|png|bmp|tiff?|first|second|third|[a-z]"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|spring|summer|autumn|fall|winter|jan(uary)?"
    r"|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?|第.*[批次天组]|批次|新建文件夹"
)
_DATE_OR_ID = re.compile(r"\d{5}|(19|20)\d\d|\d+[-_.]\d+[-_.]\d+|\d[a-f]+\d+[a-f]")


def batch_names(names: Collection[str]) -> set[str]:
    """Picks the folders' names that count, date or place photos, as `session_2` does."""
    series = collections.Counter(re.sub(r"\d+", "#", name) for name in set(names))

    def is_batch(name: str) -> bool:
        words = name_words(name)
        if series[re.sub(r"\d+", "#", name)] > 1 or _DATE_OR_ID.search(name):
            return True
        is_plain = (_CIRCUMSTANCE.fullmatch(word) or roles.names_images(word) for word in words)
        return all(is_plain) or any(word in ("session", "batch", "camera") for word in words[:1])

    return set(filter(is_batch, names))


def _inner_folders(outer: Path, images: Sequence[Path]) -> dict[Path, list[Path]]:
    """Lists the folders from `outer` down to each folder of images, but splits and `images`."""
    homes = by_folder(images)
    depth, children = len(outer.parts), collections.defaultdict(set)
    chains = {h: [Path(*h.parts[: n + 1]) for n in range(depth, len(h.parts))] for h in homes}
    for folder in (folder for chain in chains.values() for folder in chain):
        children[folder.parent].add(folder.name.lower())
    # A `train` beside a `bus` is a class.
    of_splits = {parent for parent, names in children.items() if names <= SPLIT_NAMES.keys()}
    return {
        home: [f for f in chain if f.parent not in of_splits and not roles.names_images(f.name)]
        for home, chain in chains.items()
    }


def inner_classes(outer: Folders, is_asked: bool = False) -> dict[Path, list[Path]] | None:
    """Groups the images by their innermost folder that is named like a class.

    Unless that reading is asked for, it is None where no class is parted into such folders.
    """
    chains = {folder: _inner_folders(folder, images) for folder, images in outer.items()}
    names = {f.name for own in chains.values() for chain in own.values() for f in chain}
    if not (names or is_asked):
        return None
    batches = batch_names(names)
    if is_asked and batches == names:
        batches = set()
    found, is_parted = collections.defaultdict(list), False
    for folder, images in outer.items():
        class_of = {
            home: next((f for f in reversed(chain) if f.name not in batches), folder)
            for home, chain in chains[folder].items()
        }
        counts = collections.Counter(class_of[image.parent] for image in images)
        inner_names = {inner.name for inner in counts if inner != folder}
        # A few folders among a class's own photos, or among its batches, are only more of them.
        is_nested = 2 * counts[folder] < len(images)
        is_parted = is_parted or (is_nested and len(inner_names) > 1)
        for image in images:
            found[class_of[image.parent] if is_nested or is_asked else folder].append(image)
    return dict(found) if is_parted or is_asked else None
