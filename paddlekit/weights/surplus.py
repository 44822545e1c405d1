"""Which of a published file's tensors a network may leave out."""

from collections.abc import Collection, Sequence


class PublishedName(str):
    """Names weights that came by their record, and not by a path that the user chose.

    Their publisher may have saved layers that its network no longer has.
    """


def is_harmless(spare: Sequence[str], ours: Collection[str]) -> bool:
    """Whether the `spare` tensors are whole parts beside those of `ours`.

    More blocks in a numbered list, or more tensors within a layer, mean another network: a
    deeper one, or one with deformable convolutions.
    """
    paths = [tuple(name.split(".")) for name in ours]
    parts = {path[:end] for path in paths for end in range(len(path))}
    layers = {path[:-1] for path in paths} - {()}
    for path in (tuple(name.split(".")) for name in spare):
        shared = max(end for end in range(len(path)) if path[:end] in parts)
        if path[shared].isdigit() or path[:shared] in layers:
            return False
    return True
