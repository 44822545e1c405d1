"""Measures how far our results on another tool's export are from that tool's own."""

import collections
from pathlib import Path

import numpy as np

from paddlekit.inference.pipeline import Query

LIMITS = {"score": 1e-3, "box": 0.5, "pixels": 1e-3, "rows": 0}
"""`pixels` is the share of a mask or a label map that differs, and `rows` counts lone objects."""
LEAST_SCORE = 0.01  # which PaddleX 3 is asked for


def gaps_from(pipeline, recorded, photos):
    """The largest gap of each kind over the photos, and how many things were compared."""
    arrays, gaps, count = np.load(recorded), collections.defaultdict(float), 0
    for number, photo in enumerate(photos):
        own = {key[:-1]: arrays[key] for key in arrays if key.endswith(str(number))}
        query = Query(topk=10**6, score_threshold=0, score_map="score_map" in own)
        (result,) = pipeline.results([str(photo)], query)
        if "rows" in own:
            found = _object_gaps(result, own, is_cut=Path(recorded).name.startswith("x3"))
        elif "label_map" in own:
            assert len(np.unique(own["label_map"])) > 1
            found = [{"pixels": np.mean(result.label_map != own["label_map"])}]
            if "score_map" in own:
                found[0]["score"] = np.abs(
                    pipeline.decoder.to_paddlex(result)["score_map"] - own["score_map"]
                ).max()
        else:
            found = [{"score": np.nanmax(np.abs(result.all_scores - own["scores"]))}]
        count += len(found)
        for key, gap in (item for one in found for item in one.items()):
            gaps[key] = max(gaps[key], float(gap))
    return dict(gaps), count


def _fitted(plane, shape):
    """A network works the image's size out from rounded sides, and so may be a pixel off."""
    return np.pad(plane, [(0, 4), (0, 4)])[: shape[0], : shape[1]]


def _object_gaps(result, own, is_cut):
    """Near-equal scores may swap places, so each object is looked for among all."""
    rows, masks = own["rows"], own.get("masks")
    result, found = result[result.scores > LEAST_SCORE], []
    ours = list(result.masks) if masks is not None else []
    for place, (label, score, *box) in enumerate(rows):
        has_area = box[2] > box[0] and box[3] > box[1] if box else masks[place].any()
        if label < 0 or score <= LEAST_SCORE or not has_area:  # a filler
            continue
        shifts = np.abs(result.boxes - box).max(axis=1) if box else np.zeros(len(result))
        apart = np.abs(result.scores - score)
        twin = (shifts / 500 + apart + 10 * (result.class_ids != label)).argmin()
        found.append(
            {"score": apart[twin] + (result.class_ids[twin] != label), "box": shifts[twin]}
        )
        if masks is not None:
            mask = np.asarray(ours[twin]) > 0
            left, top, right, bottom = (round(s) for s in box or (0, 0, 0, 0))
            window = np.s_[top:bottom, left:right] if is_cut and box else np.s_[:]
            found[-1]["pixels"] = (mask != _fitted(masks[place], mask.shape))[
                window
            ].sum() / mask.size
    if found:
        found[0]["rows"] = abs(len(result) - len(found))
    return found
