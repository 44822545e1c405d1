"""Kept features equal computed ones, wherever they are kept."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import paddle

from paddlekit.nn.feature_cache import FeatureCache

ENTRY = 3 * 80 * 80 * 2 + 3 * 4  # bytes: a map in float16, and a vector in float32


def compute(image):
    return [image * 3, image.mean(axis=[2, 3])]


def images(*numbers):
    drawn = [np.random.default_rng(number).normal(size=(3, 80, 80)) for number in numbers]
    return paddle.to_tensor(np.array(drawn, np.float32))


@pytest.fixture
def temporary(monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temporary").resolve()))
    return Path("temporary")


@pytest.mark.parametrize(("in_memory", "on_disk"), [(6, 0), (2, 4), (0, 6), (2, 1), (0, 0)])
def test_the_bounds_change_only_the_work(in_memory, on_disk, temporary):
    cache, rng = FeatureCache(in_memory * ENTRY, on_disk * ENTRY), np.random.default_rng(0)
    for _ in range(3):
        for batch in rng.permutation(6).reshape(2, 3).tolist():
            maps, means = cache.features(None, compute, images(*batch))
            exact_maps, exact_means = (tensor.numpy() for tensor in compute(images(*batch)))
            assert (maps.numpy() == exact_maps.astype(np.float16)).all()
            assert np.allclose(means.numpy(), exact_means, atol=1e-7)
    assert cache.reused == 2 * (in_memory + on_disk) and cache.computed == 18 - cache.reused
    assert len(list(temporary.rglob("*.npy"))) == 2 * on_disk
    cache.clear()
    assert not list(temporary.iterdir())


def test_other_pixels_layers_or_weights_are_computed_anew():
    cache, changed = FeatureCache(), images(0)
    changed[0, 2, 79, 79] += 1e-3
    cache.hold_for([1])
    for owner, batch in (("a", images(0)), ("a", changed), ("b", images(0))):
        cache.features(owner, compute, batch)
    cache.features("a", compute, images(0).reshape([1, 3, 40, 160]))
    cache.hold_for([2])
    cache.features("a", compute, images(0))
    assert (cache.computed, cache.reused) == (5, 0)


def test_values_beyond_float16_stay_finite():
    (found,) = FeatureCache().features(None, lambda image: [image * 1e6], images(0))
    assert (found == images(0) * 1e6).all()


def test_a_cleared_temporary_folder_costs_only_time(temporary, caplog):
    cache = FeatureCache(0, 10 * ENTRY)
    before = cache.features(None, compute, images(0))[0]
    shutil.rmtree(next(temporary.iterdir()), ignore_errors=True)
    assert (cache.features(None, compute, images(0))[0] == before).all()
    assert "gives the same model" in caplog.text
    cache.clear()
