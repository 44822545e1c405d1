"""Stores a folder's prediction beside it, and compares a later one with that."""

import base64
import json
import zlib

import numpy as np

_LEAST_SCORE = 0.2  # well above the models' own thresholds, where objects come and go
_STRIDE = 8


def _packed(array):
    return base64.b64encode(zlib.compress(np.asarray(array, np.uint8).tobytes())).decode()


def unpacked(text):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)


def _plain(prediction):
    if isinstance(prediction, dict):
        scores = prediction["score_map"][::_STRIDE, ::_STRIDE].astype(float).round(5)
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
    if "mask" in expected and (unpacked(found["mask"]) != unpacked(expected["mask"])).sum() > 3:
        return False
    return abs(found["score"] - expected["score"]) <= tolerance


def assert_same(prediction, expected, tolerance):
    """Scores may differ by `tolerance`, so objects may swap places and tied pixels may flip."""
    found = _plain(prediction)
    if isinstance(expected, dict):
        np.testing.assert_allclose(found["scores"], expected["scores"], rtol=0, atol=tolerance)
        agreement = (unpacked(found["label_map"]) == unpacked(expected["label_map"])).mean()
        assert agreement >= 0.998, f"Only {agreement:.2%} of the pixels keep their label."
        return
    for entry in expected:
        assert any(_is_same(other, entry, tolerance) for other in found), f"{entry} is missing."
    extra = [e for e in found[len(expected) :] if e["score"] > _LEAST_SCORE + tolerance]
    assert not extra, f"{extra} are new."
