"""Reasons to think that folders of images are not classes. Each is a phrase for a message."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.files import roles
from paddlekit.data.files.pairing import Pairs, folder_split, name_words, split_and_affix
from paddlekit.data.formats.class_folders.folders import ClassFolders
from paddlekit.data.labels.folder_data import SPLIT_NAMES
from paddlekit.errors import DataError
from paddlekit.io.files import by_folder, real
from paddlekit.io.imaging.images import read_at_least, read_image
from paddlekit.runtime import checks

# Alone, each of these words may be a class: `mask`, `photo`, `label`. Two such folders are not.
_ROLE = re.compile(
    r"(jpe?g|png)?(images?|imgs?)|photos?|pics|inputs?|outputs?|targets?|masks?|labels?|gts?|ground"
    r"|truths?|groundtruth|ann(s|ot|otations?)?|seg(s|mentations?)?|rgb|depth|fine|bit|data|frames"
    r"|png|jpe?g|dir|files|query|gallery"
)
_NEVER_A_CLASS = re.compile(
    r"images|imgs|annotations?|groundtruths?|un(label?led|sorted|classified)(images|data)?"
)
_PART = re.compile(
    r"batch(es)?|parts?|shards?|chunks?|folds?|folder|splits?|subsets?|images?|imgs?|data(set)?"
    r"|clips?|videos?|vid|seq(uence)?s?|sessions?|uploads?|exports?"
)
_ALSO_A_THING = re.compile(r"parts?|clips?|sessions?")  # a factory's part 1 and part 2 are classes
_COUNTER = re.compile(r"\D*\d{1,7}\D*")  # as in IMG_2040, which two cameras may both reach
# Two views of each scene. They are classes only if the files' names do not pair up.
_VIEW = re.compile(
    r"rgb|depth|thermal|infrared|ir|nir|visible|lr|hr|inputs?|outputs?|targets?|gts?|hazy|noisy"
)
_TWO_VIEWS = re.compile(r"left/right|high/low|after/before|blur\w*/sharp|t1/t2|post/pre")
_SCENE = re.compile(r"(scene|pair|patient|case|subject|tile|slice|site)[-_ ]?\d")
_SIDE_FOLDER = re.compile(
    r"assets|docs?|figures|examples|samples|previews?|thumbnails|outputs?|results?|runs|backups?"
    r"|te?mp|new folder|新建文件夹"
)
_MOST_VIEWS = 4  # among more folders, shared names are only a way of naming, like `front.jpg`
_PAIRED_SHARE = 0.8
_SIDE, _ALIKE, _UNLIKE = 32, 0.6, 0.3


def of_names(found: ClassFolders) -> str | None:
    """Returns what the folders' names, or those of subfolders, say against their being classes."""
    return next(itertools.chain(_split_names(found), _role_names(found), _inside(found)), None)


def of_parts(found: ClassFolders) -> str | None:
    """Objects to folders like `batch_1`. This doubt is weak, unless `of_names` has it too."""
    parts = _parts(found)
    return f"these are named like parts of one set: {_shown(list(parts))}" if parts else None


def _parts(found: ClassFolders) -> dict[Path, list[str]]:
    """Maps folders like `batch_1` to the words before their numbers, if most are such."""
    matches = {folder: re.fullmatch(r"(.*\D)\d+\)?", folder.name) for folder in found.images}
    words = {folder: name_words(match[1]) for folder, match in matches.items() if match}
    parts = {folder: own for folder, own in words.items() if own and _PART.fullmatch(own[-1])}
    return parts if len({folder.name for folder in parts}) >= max(2, len(found.names) / 2) else {}


def _shown(folders: Sequence[Path]) -> str:
    return checks.first_few(dict.fromkeys(folders))


def _split_names(found: ClassFolders) -> Iterator[str]:
    """A train is a thing too, and `valid` is a class beside `invalid`."""
    names = {name.lower() for name in found.names}
    named = [folder for folder in found.images if folder_split(folder)]
    innocent = {"train", *(["valid"] if any(n != "valid" and "valid" in n for n in names) else [])}
    counts = collections.Counter(folder.name.lower() for folder in named)
    if {name for name, count in counts.items() if count == 1} - innocent:  # else in each split
        yield f"these are named like splits: {_shown(named)}"


def _role_names(found: ClassFolders) -> Iterator[str]:
    words = {folder: split_and_affix(folder.name)[1] for folder in found.images}
    if never := [f for f, own in words.items() if _NEVER_A_CLASS.fullmatch("".join(own))]:
        yield f"these are not named like classes: {_shown(never)}"
    named = [folder for folder, own in words.items() if own and all(map(_ROLE.fullmatch, own))]
    if len({folder.name for folder in named}) >= max(2, len(found.names) / 2):
        yield f"these are named for what their files are: {_shown(named)}"
    may_be_things = all(
        _ALSO_A_THING.fullmatch(own[-1]) and not any(map(_ROLE.fullmatch, own))
        for own in _parts(found).values()
    )
    if not may_be_things and (doubt := of_parts(found)):
        yield doubt


def _inner_names(found: ClassFolders) -> dict[Path, set[str]]:
    """Lists for each class folder the names of its subfolders that hold images."""
    return {
        folder: {path.parts[len(folder.parts)] for path in by_folder(images) if path != folder}
        for folder, images in found.images.items()
    }


def of_copies(found: ClassFolders) -> str | None:
    """Objects to classes that recur, as when an archive is unpacked to `cat` and `pets/cat`."""
    inner = _inner_names(found)
    for folder, names in inner.items():
        again = [n for n in sorted(names) if inner.get(folder.parent / n) == set()]
        if len(again) > max(1, len(names) / 2):
            return f"{folder} holds the classes {checks.first_few(again)} once more"
    return None


def _inside(found: ClassFolders) -> Iterator[str]:
    for folder, images in found.images.items():
        depth = len(folder.parts)
        for parent, paths in by_folder(images).items():
            inside = parent.parts[depth:]
            if len(inside) > 1 and inside[0].lower() in SPLIT_NAMES and len(found.homes) == 1:
                yield f"{folder} has splits and folders of its own, like a whole dataset"
            is_named = any(map(roles.names_masks, inside)) and len(paths) < len(images)
            if is_named and all(map(roles.is_flat, roles.sample(paths))):
                yield f"{parent} holds masks that have no image of their name"


def of_links(found: ClassFolders) -> str | None:
    first: dict[Path, tuple[Path, str]] = {}
    for folder, images in found.images.items():
        for parent in by_folder(images):
            other, name = first.setdefault(real(parent), (parent, folder.name))
            if name != folder.name:
                return f"a link makes {parent} and {other} one folder, in two classes"
    return None


def paired_folders(found: ClassFolders) -> list[Pairs]:
    """Pairs the files of any two class folders in a split whose files have the same names."""
    if len(found.names) > _MOST_VIEWS:
        return []
    by_name: dict[object, dict[Path, Path]] = collections.defaultdict(dict)
    for folder, images in found.images.items():
        for image in images:
            inside = image.parts[len(folder.parts) : -1]
            by_name[folder.parent, inside, roles.core_and_ending(image.stem)[0]][folder] = image
    shared = collections.defaultdict(list)
    for same in by_name.values():
        for first, second in itertools.combinations(same, 2):
            shared[first, second].append((same[first], same[second]))
    return [
        pairs
        for folders, pairs in shared.items()
        if len(pairs) >= max(2, _PAIRED_SHARE * min(len(found.images[f]) for f in folders))
    ]


def of_pairs(found: ClassFolders, paired: Sequence[Pairs]) -> str | None:
    """Files that are merely counted, as 0.jpg and 1.jpg are, need further evidence."""
    class_of = found.class_of_each() if paired else {}
    for pairs in paired:
        first, second = pairs[0]
        words = [name_words(class_of[path]) or [""] for path in pairs[0]]
        are_views = any(all(map(_VIEW.fullmatch, own)) for own in words)
        if are_views or (_is_whole(found, pairs) and not _may_agree_by_chance(pairs)):
            return f"their files' names pair up, as {first} and {second} do"
        for ordered in (pairs, [(b, a) for a, b in pairs]):
            if roles.are_masks(ordered) and _fit_as_masks(roles.sample(ordered)):
                return f"{ordered[0][1]} looks like the mask of {ordered[0][0]}"
    return None


def _is_whole(found: ClassFolders, pairs: Pairs) -> bool:
    return len(pairs) >= _PAIRED_SHARE * max(map(len, found.images.values()))


def _folder_names(pairs: Pairs) -> str:
    return "/".join(sorted(path.parent.name.lower() for path in pairs[0]))


def _may_agree_by_chance(pairs: Pairs) -> bool:
    if _are_counted(pairs):
        return True
    is_counter = all(_COUNTER.fullmatch(path.stem) for path, _ in pairs)
    are_views = _TWO_VIEWS.fullmatch(_folder_names(pairs))
    return is_counter and not are_views and not _show_same_scenes(pairs)


def _fit_as_masks(pairs: Sequence[tuple[Path, Path]]) -> bool:
    """A class of blank or drawn images is flat too, but has other sizes or no black ground."""
    for image, mask in ((_grey(image), _grey(mask)) for image, mask in pairs):
        if image is None or mask is None or image.shape != mask.shape:
            return False
        if mask.min() == 0 < mask.max():
            return True
    return False


def _are_counted(pairs: Pairs) -> bool:
    """Tells whether names could agree by chance, as a count or a few plain words can."""
    stems = [path.stem for path, _ in pairs]
    numbers = [re.findall(r"\d{1,18}", stem) for stem in stems]
    if not all(numbers):
        return len(stems) < 10 or any(numbers)
    is_one_count = len({tuple(own[:-1]) for own in numbers}) == 1
    lowest = min(int(own[-1]) for own in numbers)
    is_round = lowest % 100 < 2 and lowest < 10_000
    starts_low = lowest <= max(10, len(stems)) or is_round
    is_grid = any(max(map(int, own)) <= 1 for own in numbers)  # as from 0_0 to 9_9
    return len(stems) < 3 or is_grid or (is_one_count and starts_low)


def _grey(path: Path) -> np.ndarray | None:
    try:
        return read_image(path).mean(axis=2, dtype=np.float32)
    except DataError:
        return None


def of_side_folders(found: ClassFolders) -> str | None:
    odd = [folder for folder in found.images if _SIDE_FOLDER.fullmatch(folder.name.lower())]
    return f"these are named like other folders of a project: {_shown(odd)}" if odd else None


def slight(found: ClassFolders, paired: Sequence[Pairs]) -> Iterator[str]:
    """Doubts that many real classes would raise too, so that they only deserve a warning."""
    if doubt := of_parts(found):
        yield doubt
    for pairs in paired[:1]:
        first, second = pairs[0]
        are_views = _TWO_VIEWS.fullmatch(_folder_names(pairs)) or _SCENE.match(first.stem.lower())
        if _show_same_scenes(pairs):
            yield f"{first} and {second} show one scene, as others of one name do"
        elif are_views or (_is_whole(found, pairs) and not _are_counted(pairs)):
            yield f"their files' names pair up, as {first} and {second} do"


def _show_same_scenes(pairs: Pairs) -> bool:
    """Tells whether images of one name look alike, and those of other names do not."""
    some = [[outline_of(path) for path in pair] for pair in roles.sample(pairs)]
    same = [abs(first @ second) for first, second in some]
    other = [abs(first @ second) for (first, _), (_, second) in itertools.pairwise(some)]
    return bool(np.median(same) > _ALIKE and np.median(other) < _UNLIKE)


def outline_of(path: Path) -> np.ndarray:
    """Returns the steps in brightness across a small copy, scaled to a length of 1."""
    try:
        pixels = read_at_least(path, 8 * _SIDE, 3).mean(axis=2, dtype=np.float32)
    except DataError:
        return np.zeros(_SIDE * (_SIDE - 1))
    small = cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    steps = np.diff(small).ravel()
    return steps / (np.linalg.norm(steps) or 1)
