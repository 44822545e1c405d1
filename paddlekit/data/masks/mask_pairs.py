"""Finds the masks among a folder's images, and the image that each belongs to."""

import collections
import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.evidence.masks import unnamed_masks
from paddlekit.data.files import roles
from paddlekit.data.files.pairing import Namesakes, Pairs, name_words, split_and_affix, split_of
from paddlekit.data.labels.folder_data import SPLIT_NAMES
from paddlekit.data.tabular.lists import clean_label
from paddlekit.errors import DataError
from paddlekit.runtime import checks

_SPLITS = "|".join(SPLIT_NAMES)
_MASK_FOLDER = re.compile(
    rf"({_SPLITS})?[-_ ]?({roles.MASK_WORDS}|segmentationclass|segmentationclasspng)"
    rf"([-_ ](dir|{_SPLITS}))?"
)
_IMAGE_FOLDER = re.compile(r".*(image|img|photo|input|rgb|tile|raster|frame|data|orig).*|[ab]")
_MASK_ENDING = re.compile(rf"[-_. ]({roles.MASK_WORDS}|l)$", re.IGNORECASE)
_IMAGE_ENDING = re.compile(r"[-_. ](image|img|sat|rgb)$", re.IGNORECASE)
_ROLE_START = re.compile(rf"(?i)^({roles.MASK_WORDS}|images?|img|rgb)[-_. ]?(?=\d)")
# Sets of masks that come with the label maps, and are not those.
_BY_PRODUCT = re.compile(
    r"colou?r(ed|s)?|rgb|vis|viz|visuali[sz]ations?|previews?|overlays?|instances?|objects?|edges?"
    r"|panoptic|old|backup"
)
_BEST_KINDS = ("segmentationclasspng", "fine.*trainids", "fine", "trainids")
_SAYS_TRUTH = {"manual", "truth", "groundtruth", "gt"}


class MaskSet(NamedTuple):
    """The masks of one kind, such as Cityscapes' `labelIds`."""

    pairs: Pairs
    lone: list[Path]  # masks with no image
    rivals: Sequence[Path] = ()  # one mask of each other kind that the same images have


def find_masks(root: Path, files: Sequence[Path], is_asked: bool) -> MaskSet | None:
    """Tries the usual names, and then any that speaks of masks if the pixels bear it out."""
    usual = _by_usual_names(root, files, is_asked)
    if usual is None:
        named = _one_kind(root, _by_any_names(root, files))
        return named or (_by_pixels(root, files) if is_asked else None)
    masks = {*usual.lone, *(mask for _, mask in usual.pairs)}
    images = {image for image, _ in usual.pairs}
    others = [path for path in files if path not in masks]
    if len(others) == len(images):
        return usual
    try:
        kinds = _by_any_names(root, others).values()
    except DataError:  # they belong to no one image, so they are no rivals
        return usual
    rivals = [found.pairs[0][1] for found in kinds if found.pairs[0][0] in images]
    is_only_mask = not _SAYS_TRUTH & _words(root, usual.pairs[0][1])
    if is_only_mask and not is_asked and any(_SAYS_TRUTH & _words(root, path) for path in rivals):
        raise _several_kinds(root, [usual.pairs[0][1], *rivals])
    return usual._replace(rivals=rivals)


def _by_pixels(root: Path, files: Sequence[Path]) -> MaskSet | None:
    pairs = sorted((image, mask) for mask, image in unnamed_masks(files).items())
    return MaskSet(_one_for_each_image(root, pairs), []) if pairs else None


def _words(root: Path, path: Path) -> set[str]:
    return set(name_words(path.relative_to(root).with_suffix("").as_posix()))


def _several_kinds(root: Path, examples: Iterable[Path]) -> DataError:
    return DataError(
        f"{root} has several masks for one image, such as {checks.first_few(examples)}. Keep one "
        "kind and move the others away, or write `image mask` lines in train_list.txt."
    )


def _by_usual_names(root: Path, files: Sequence[Path], is_asked: bool) -> MaskSet | None:
    depth, images = len(root.parts), collections.defaultdict(list)
    is_of_masks = functools.cache(lambda dirs: any(_MASK_FOLDER.fullmatch(d.lower()) for d in dirs))
    masks = dict.fromkeys(
        p for p in files if is_of_masks(p.parts[depth:-1]) or _MASK_ENDING.search(p.stem)
    )
    for path in files if masks else ():
        if path not in masks and "segmentationobject" not in map(str.lower, path.parts[depth:-1]):
            for stem in {path.stem, path.name, _IMAGE_ENDING.sub("", path.stem)}:
                images[clean_label(stem)].append(path)
    named = {stem: Namesakes(root, paths) for stem, paths in images.items()}
    stems = {mask: clean_label(mask.stem) for mask in masks}
    partners = {m: named.get(s) or named.get(_MASK_ENDING.sub("", s)) for m, s in stems.items()}
    found = _paired(root, partners, functools.partial(_is_convincing, root), is_asked)
    return found and found._replace(pairs=_one_for_each_image(root, found.pairs))


def _is_convincing(root: Path, pairs: Pairs) -> bool:
    """A classifier's data may have a class called 'mask', with files numbered like the others'."""
    image, mask = pairs[0]
    folders = [name.lower() for name in image.relative_to(root).parts[:-1]]
    if not folders or any(map(_IMAGE_FOLDER.fullmatch, folders)):
        return True
    if mask.suffix.lower() in (".jpg", ".jpeg"):
        return roles.are_masks(pairs)
    is_numbered_alike = image.name == mask.name and image.parent.parent == mask.parent.parent
    is_class = is_numbered_alike and not split_of(root, image) and not split_of(root, mask)
    return not is_class or any(roles.is_flat(mask) for _, mask in pairs)


def _one_for_each_image(root: Path, pairs: Pairs) -> Pairs:
    """LabelMe's export has each mask twice: as an array, and in SegmentationClassPNG."""
    chosen: dict[Path, Path] = {}
    for image, mask in sorted(pairs, key=lambda pair: pair[1].suffix.lower() == ".npy"):
        first = chosen.setdefault(image, mask)
        if first != mask and mask.suffix.lower() != ".npy":
            plain = [p for p in (first, mask) if not _is_by_product(_words(root, p))]
            if len(plain) != 1:
                raise _several_kinds(root, (first, mask))
            chosen[image] = plain[0]
    return [(image, mask) for image, mask in pairs if chosen[image] == mask]


def _is_by_product(words: Iterable[str]) -> bool:
    return any(map(_BY_PRODUCT.fullmatch, words))


@functools.lru_cache(4096)
def _named_home(folders: tuple[str, ...]) -> str:
    """Returns the innermost of the folders whose name speaks of masks or of images."""
    return next((f for f in folders[::-1] if roles.names_masks(f) or roles.names_images(f)), "")


def _kind_of(root: Path, path: Path) -> tuple[str, ...] | None:
    """Returns the words that make a file a mask, without those for a split, or None."""
    ending = roles.core_and_ending(path.stem)[1]
    home = _named_home(path.parts[len(root.parts) : -1])
    if not roles.names_masks(home) and not roles.names_masks(ending):
        return None
    return (*split_and_affix(home)[1], *name_words(ending), path.suffix.lower())


def _core(stem: str) -> str:
    """Returns the part of a name that `img_07`, `mask_07` and `07_labelIds` share."""
    return _ROLE_START.sub("", clean_label(roles.core_and_ending(stem)[0]))


def _by_any_names(root: Path, files: Sequence[Path]) -> dict[tuple[str, ...], MaskSet]:
    kinds: dict[tuple[str, ...], list[Path]] = collections.defaultdict(list)
    images: list[Path] = []
    for path in files:
        kind = _kind_of(root, path)
        (kinds[kind] if kind else images).append(path)
    if not kinds or (len(kinds) == 1 and not images):
        return {}
    cores = collections.Counter(_core(path.stem) for path in files)
    for kind, paths in list(kinds.items()):
        has_partners = any(cores[_core(path.stem)] > 1 for path in paths)
        some = roles.sample(paths)
        if not has_partners or 2 * sum(map(roles.is_flat, some)) <= len(some):
            images += kinds.pop(kind)  # photos, in a folder like `seg_train`
    by_name = collections.defaultdict(list)
    for image in images:
        by_name["stem", clean_label(image.stem)].append(image)
        by_name["core", _core(image.stem)].append(image)
    named = {key: Namesakes(root, paths) for key, paths in by_name.items()}

    def partners(mask: Path) -> Namesakes | None:
        stem = clean_label(mask.stem)
        return named.get(("stem", stem)) or named.get(("core", _core(stem)))

    found = {
        kind: _paired(root, {mask: partners(mask) for mask in masks}, roles.are_masks)
        for kind, masks in kinds.items()
    }
    return {kind: masks for kind, masks in found.items() if masks}


def _paired(
    root: Path,
    partners: Mapping[Path, Namesakes | None],
    convinces: Callable[[Pairs], bool],
    is_asked: bool = False,
) -> MaskSet | None:
    """Unless masks are asked for, most must have an image, and a sample of the pairs convince."""
    matches = [(images, mask) for mask, images in partners.items() if images]
    lone = [mask for mask, images in partners.items() if not images]
    likely = [(c.nearest(mask, split_of(root, mask))[0], mask) for c, mask in roles.sample(matches)]
    if not matches or not (is_asked or (len(matches) > len(lone) and convinces(likely))):
        return None
    return MaskSet([(c.closest(mask, split_of(root, mask)), mask) for c, mask in matches], lone)


def _one_kind(root: Path, kinds: dict[tuple[str, ...], MaskSet]) -> MaskSet | None:
    """Kinds are joined if each image has only one, as where each split names them otherwise."""
    chosen = [kind for kind in kinds if not _is_by_product(kind)] or list(kinds)
    for best in _BEST_KINDS:
        if preferred := [kind for kind in chosen if re.search(best, "".join(kind))]:
            chosen = preferred
            break
    pairs = sorted(pair for kind in chosen for pair in kinds[kind].pairs)
    lone = [mask for kind in chosen for mask in kinds[kind].lone]
    return MaskSet(_one_for_each_image(root, pairs), lone) if pairs else None


def masks_within(folder: Path, files: Sequence[Path]) -> set[Path]:
    """Finds the masks that one class's folder holds among its images, under any names."""
    masks: set[Path] = set()
    with contextlib.suppress(DataError):  # several images have a mask's name
        for found in _by_any_names(folder, files).values():
            masks.update(found.lone, (mask for _, mask in found.pairs))
    return masks | unnamed_masks([path for path in files if path not in masks]).keys()
