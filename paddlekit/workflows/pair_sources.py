"""Decides whether the files to predict are pairs, which depends on the model."""

import contextlib
from collections.abc import Sequence

from paddlekit.data.pairs.sources import Listed, PairOrLone, pairs_among
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import RASTER_SUFFIXES, DecodeOptions, read_image
from paddlekit.io.maps import geo
from paddlekit.io.video import videos
from paddlekit.stored.card import ModelCard


def as_model_takes(sources: Sequence[Listed], card: ModelCard) -> list[PairOrLone]:
    """Lists the files of the sources, in pairs if the model compares two images."""
    files = [file for _, own in sources for file in own]
    if card.takes_pairs is False or not files or not _is_half(sources, card):
        return list(files)
    if named := [place for place, _ in sources if place.is_file() and videos.is_video(place)]:
        raise DataError(
            f"This model compares two images, and {named[0]} is a video. Save its frames, and "
            "give their folder after the reference."
        )
    return pairs_among(
        [(place, [f for f in own if not videos.is_video(f)]) for place, own in sources]
    )


def _is_half(sources: Sequence[Listed], card: ModelCard) -> bool:
    """A raster may hold the bands of both images, and another model's bands may be no pair."""
    first = next(file for _, own in sources for file in own)
    if (card.pair and first.suffix.lower() not in RASTER_SUFFIXES) or geo.is_large(first):
        return bool(card.pair)
    with contextlib.suppress(DataError):  # which predicting names
        bands = read_image(first, DecodeOptions(None)).shape[2]
        is_half = 2 * bands == card.input_channel and sum(len(own) for _, own in sources) > 1
        return bands != card.input_channel if card.pair else is_half
    return bool(card.pair)
