"""Tries whether large photos show their defects whole, where no mask says how large those are."""

from collections.abc import Sequence

import numpy as np

from paddlekit.data.labels.folder_data import Entry
from paddlekit.data.spreading import spread_over
from paddlekit.engine.gradient_free import forward_of
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.tasks.anomaly import memory_bank
from paddlekit.tasks.anomaly.families.nearest_patch import NearestPatch
from paddlekit.tasks.anomaly.metrics import auroc
from paddlekit.tasks.anomaly.scale import by_kind

_STORED_PHOTOS, _GOOD_PHOTOS, _DEFECTIVE_PHOTOS, _LEAST_OF_A_KIND = 12, 12, 24, 4
_LEAST_PHOTOS = 4  # good and defective. Fewer would be told apart by chance too often.
_BANK_SIZE, _CLEAR_AUROC = 4096, 0.97


def shows_defects_whole(
    training: Sequence[Entry], scored: Sequence[Entry], transforms: Chain, seed: int
) -> bool:
    """Whether a small model of whole photos tells every kind of defect from the good ones."""
    kinds = by_kind(scored)
    good = spread_over(kinds.pop(None, []), _GOOD_PHOTOS)
    if min(len(good), sum(map(len, kinds.values()))) < _LEAST_PHOTOS:
        return False
    logging.info("The photos are large. A short trial finds out whether their defects need tiles.")
    model, rng = NearestPatch(store_size=_BANK_SIZE, multi_level=True), np.random.default_rng(seed)
    model.net_initialize("IMAGENET", seed=seed)
    chain, forward = model.arrange_transforms(transforms, "eval"), forward_of(model.net)

    def patches(entry: Entry) -> np.ndarray:
        maps = forward(chain.load(entry[0], rng))
        return maps.reshape(len(maps), -1).T

    stored = list(map(patches, spread_over(training, _STORED_PHOTOS)))
    bank = memory_bank.build_bank(stored, _BANK_SIZE, rng, model.net.levels)

    def distances(entries: Sequence[Entry]) -> list[float]:
        every = np.ones(len(bank.owners), bool)
        each = (memory_bank.patch_distances(patches(entry), bank, every) for entry in entries)
        return [memory_bank.image_distance(own, least_top=model.net.least_top) for own in each]

    of_good, count = distances(good), max(_LEAST_OF_A_KIND, _DEFECTIVE_PHOTOS // len(kinds))
    for kind, entries in kinds.items():
        both = np.array(of_good + distances(spread_over(entries, count)))
        if (found := auroc(np.arange(len(both)) >= len(good), both)) < _CLEAR_AUROC:
            logging.info(f"Whole photos show {kind} badly (AUROC {found:.2f}), so tiles are used.")
            return False
    logging.info("Whole photos show every kind of defect, so there are no tiles. --tile sets some.")
    return True
