"""From the good images' features to a memory bank and its limit, for windows or whole images."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paddlekit.engine.gradient_free import Fit
from paddlekit.io.imaging.images import source_name
from paddlekit.runtime import checks, logging
from paddlekit.stored.windows import Windows
from paddlekit.tasks.anomaly import memory_bank, thresholds
from paddlekit.tasks.anomaly.families.patch_networks import PatchNetwork
from paddlekit.tasks.anomaly.screening import Screened, screened_bank
from paddlekit.tasks.anomaly.windows import stitched, views_of

_OVERVIEW_PARTS = 4  # The whole photos fill one in so many of the memory bank's places.


class Fitted(NamedTuple):
    bank: memory_bank.MemoryBank
    limit: float
    overview_limit: float | None
    """The limit for the whole photo, where that is looked at beside its windows."""
    indices: list[int]
    """The training images that gave patches."""


def _screened(
    run: Fit,
    images: memory_bank.ImagePatches,
    size: int,
    net: PatchNetwork,
    cells: int | None = None,
) -> Screened:
    of_image = functools.partial(
        memory_bank.image_distance, window_cells=cells, least_top=net.least_top
    )
    return screened_bank(images, size, run.rng, net.levels, of_image)


def _banks_of_windows(
    run: Fit, windows: Windows, size: int, net: PatchNetwork
) -> tuple[list[int], list[Screened]]:
    """Each scale gets its own coreset, or the windows' many patches would crowd the others out.

    A photo's distance is that of all its windows together. The worst place in a large photo is far
    worse than in one window, so a limit from single windows would reject most good photos.
    """
    cells, scales = list[int](), 1 + windows.overview

    def maps() -> Iterator[tuple[int, np.ndarray]]:
        for index, views in run.features(functools.partial(views_of, windows=windows)):
            cells.append(views[0, 0].size)
            photo = stitched(views.transpose(0, 2, 3, 1), windows, run.job.train_set.size_of(index))
            yield from [(index, photo.transpose(2, 0, 1)), (index, views[-1])][:scales]

    indices, patches = memory_bank.patches_on_disk(maps())
    coarse = size // _OVERVIEW_PARTS * windows.overview
    return indices[::scales], [
        _screened(run, patches[scale::scales], own, net, cells[0])
        for scale, own in enumerate((size - coarse, coarse)[:scales])
    ]


def fit_banks(run: Fit, size: int, net: PatchNetwork) -> Fitted:
    """At most `size` patches in all. It says what it left out, and how sure the limit is."""
    if windows := run.job.model.card.windows:
        indices, banks = _banks_of_windows(run, windows, size, net)
    else:
        indices, patches = memory_bank.patches_on_disk(run.features())
        banks = [_screened(run, patches, size, net)]
    kept, rate = [own.kept for own in banks], run.job.settings.false_alarms
    in_all, in_any = (functools.reduce(join, kept) for join in (np.intersect1d, np.union1d))
    if left_out := [source_name(run.job.train_set.image(n)) for n in np.delete(indices, in_all)]:
        logging.info(
            f"Left out {checks.counted(len(left_out), 'training image')} unlike the rest, "
            "since a defect in the memory bank would hide all of its kind: "
            f"{checks.first_few(sorted(left_out), 10)}. To have such parts pass as good, add "
            "more photos of them."
        )
    joined = zip(*(own.bank for own in banks), strict=True)
    stored = memory_bank.MemoryBank(*map(np.concatenate, joined))
    # Either scale can reject a photo, so each may use only its share of the false alarms.
    share = rate / len(banks)
    limit, *others = (thresholds.good_limit(own.distances, share) for own in banks)
    needed = thresholds.fewest_images(share)
    unsure = f" That is an estimate, since a sure rate takes {needed} images."
    logging.info(
        f"The memory bank has {len(stored.patches):,} patches of {len(in_any)} good images. Each "
        "was scored without itself and the most similar ones, and the scores are scaled so that "
        f"{rate * 100:g}% of new good images exceed {thresholds.FROM_GOOD_IMAGES}."
        f"{unsure if len(in_all) < needed else ''}"
    )
    return Fitted(stored, limit, others[0] if others else None, [indices[n] for n in in_any])
