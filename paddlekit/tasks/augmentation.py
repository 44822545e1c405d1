"""The kinds of random change that a recipe makes to training images, and the option for them."""

from collections.abc import Collection, Sequence

from paddlekit.errors import UsageError
from paddlekit.preprocessing import shared
from paddlekit.preprocessing.base import Chain, Mixing, Step
from paddlekit.runtime import checks

Augment = str | Sequence[str] | bool | None
Kinds = frozenset[str]

COMMON_KINDS = "flip", "turn", "colour"
_OTHER_SPELLINGS = {"color": "colour", "flips": "flip", "turns": "turn", "crops": "crop"}
_COLOUR_RANGE, _MIXED_SHARE = 0.3, 0.85


class _Mirror(shared.RandomFlip):
    horizontal = True


def _parsed(given: Augment) -> tuple[set[str] | None, set[str]]:
    """Split the option into the kinds that replace the usual ones (or None), and those removed."""
    if given is None or isinstance(given, bool):
        return set() if given is False else None, set()
    parts = [given] if isinstance(given, str) else given
    if not isinstance(parts, Sequence) or not all(isinstance(part, str) for part in parts):
        raise UsageError(f"augment must be names such as 'flip,colour', or 'none', not {given!r}.")
    words = " ".join(parts).lower().replace(",", " ").replace("_", "-").split()
    if words in ([], ["none"]):
        return set(), set()
    wanted, dropped = set[str](), set[str]()
    for word in words:
        if word == "none":
            raise UsageError(f"augment={given!r} contradicts itself. 'none' must stand alone.")
        bare = word.removeprefix("no").removeprefix("-") if word.startswith("no") else word
        (dropped if bare != word else wanted).add(_OTHER_SPELLINGS.get(bare, bare))
    return wanted or None, dropped


def chosen_kinds(given: Augment, usual: Kinds, known: Collection[str]) -> Kinds:
    """Apply the option: plain names replace the `usual` kinds, and 'no-NAME' takes one away."""
    wanted, dropped = _parsed(given)
    for name in sorted({*(wanted or ()), *dropped}.difference(known)):
        raise UsageError(
            f"This recipe has no augmentation {name!r}.{checks.did_you_mean(name, known)} "
            f"augment takes 'none', or some of {', '.join(known)}, each with or without 'no-'."
        )
    return frozenset((usual if wanted is None else wanted) - dropped)


def settled_kinds(given: Augment, kinds: Collection[str]) -> dict[str, bool]:
    """Say which of `kinds` the user has turned on or off, whatever the recipe would choose."""
    wanted, dropped = _parsed(given)
    if wanted is None:
        return dict.fromkeys(dropped.intersection(kinds), False)
    return {kind: kind in wanted - dropped for kind in kinds}


def common_steps(kinds: Kinds, takes_bgr: bool = False) -> list[Step]:
    """Build the steps for `COMMON_KINDS`. Hues stay, since they may tell two classes apart."""
    reach = _COLOUR_RANGE
    colours = shared.RandomDistort(reach, 0.5, reach, 0.5, reach, 0.5, hue_prob=0)
    colours.takes_bgr = takes_bgr
    steps = _Mirror(), shared.RandomQuarterTurn(), colours
    return [step for kind, step in zip(COMMON_KINDS, steps, strict=True) if kind in kinds]


def close_mixing(transforms: Chain, epochs: int) -> None:
    """Stop mixing images near the end, so that the last epochs see them as they really are."""
    if transforms.views:  # Its views must stay the same, and half of them are unmixed anyway.
        return
    for step in transforms.transforms:
        if isinstance(step, Mixing):
            step.last_epoch = max(1, int(epochs * _MIXED_SHARE))
