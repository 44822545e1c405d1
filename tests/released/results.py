"""Stores a folder's prediction beside it, and compares a later one with that."""

import base64
import json
import zlib

import numpy as np

_LEAST_SCORE = 0.2  # well above the models' own thresholds, where objects come and go
_STRIDE = 8
_RIVALS_IOU = 0.3  # two classes' boxes that overlap this much may be one object


def _packed(array):
    return base64.b64encode(zlib.compress(np.asarray(array, np.uint8).tobytes())).decode()


def unpacked(text):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)


def _plain(prediction):
    if isinstance(prediction, dict):
        score_map = prediction.get("score_map", np.zeros((0, 0)))  # a one-file export has none
        scores = score_map[::_STRIDE, ::_STRIDE].astype(float).round(5)
        return {"label_map": _packed(prediction["label_map"]), "scores": scores.ravel().tolist()}
    return [
        {key: _packed(v) if key == "mask" else np.asarray(v).tolist() for key, v in entry.items()}
        for entry in sorted(prediction, key=lambda entry: -entry["score"])
    ]


def write(folder, prediction):
    kept = _plain(prediction)
    if isinstance(kept, list):
        kept = [entry for entry in kept if "bbox" not in entry or entry["score"] >= _LEAST_SCORE]
    folder.with_suffix(".json").write_bytes(f"{json.dumps(kept)}\n".encode())


def read(folder):
    return json.loads(folder.with_suffix(".json").read_text(encoding="utf-8"))


def _is_same(found, expected, tolerance):
    if any(found[key] != expected[key] for key in ("category_id", "category")):
        return False
    if "bbox" in expected:
        # A box that is drawn around a mask moves by a whole pixel with it.
        pixels = 1.01 if "mask" in expected else 100 * tolerance
        if not np.allclose(found["bbox"], expected["bbox"], rtol=0, atol=pixels):
            return False
    if "corners" in expected and not np.allclose(
        found["corners"], expected["corners"], rtol=0, atol=100 * tolerance
    ):
        return False
    if "mask" in expected and (unpacked(found["mask"]) != unpacked(expected["mask"])).sum() > 3:
        return False
    return abs(found["score"] - expected["score"]) <= tolerance


def _iou(first, second):
    boxes = np.array([first, second])
    starts, sizes = boxes[:, :2], boxes[:, 2:]
    shared = ((starts + sizes).min(axis=0) - starts.max(axis=0)).clip(0).prod()
    return shared / (sizes.prod(axis=1).sum() - shared)


def undisputed(expected):
    """The entries without those that give a second class to an object that has a better one.

    The releases returned such entries. They say nothing more about the weights, and may go.
    """

    def outranks(better, entry):
        is_other_class = better["category_id"] != entry["category_id"]
        return is_other_class and _iou(better["bbox"], entry["bbox"]) > _RIVALS_IOU

    return [
        entry
        for rank, entry in enumerate(expected)
        if "bbox" not in entry or not any(outranks(better, entry) for better in expected[:rank])
    ]


def assert_above_thresholds(result, expected, thresholds, tolerance):
    """`result` has the stored entries that reach their class's threshold, and nothing lower."""
    rows = list(zip(result.class_names, result.scores, strict=True))
    assert all(score >= thresholds[name] - 1e-6 for name, score in rows), f"{rows} go too low."
    for entry in undisputed(expected):
        if entry["score"] > thresholds[entry["category"]] + tolerance:
            scores = [score for name, score in rows if name == entry["category"]]
            assert np.isclose(scores, entry["score"], 0, tolerance).any(), f"{entry} is missing."


def assert_same(prediction, expected, tolerance):
    """Scores may differ by `tolerance`, so objects may swap places and tied pixels may flip."""
    found = _plain(prediction)
    if isinstance(expected, dict):
        np.testing.assert_allclose(found["scores"], expected["scores"], rtol=0, atol=tolerance)
        agreement = (unpacked(found["label_map"]) == unpacked(expected["label_map"])).mean()
        assert agreement >= 0.998, f"Only {agreement:.2%} of the pixels keep their label."
        return
    for entry in undisputed(expected):
        assert any(_is_same(other, entry, tolerance) for other in found), f"{entry} is missing."
    sure = [entry for entry in found if entry["score"] > _LEAST_SCORE + tolerance]
    new = [e for e in sure if not any(_is_same(e, entry, tolerance) for entry in expected)]
    assert not new and len(sure) <= len(expected), f"{new or sure} are not all stored."
