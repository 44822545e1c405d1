"""The tracker on generated boxes: it counts them rightly, or says that it can't."""

import importlib.util
import time

import numpy as np
import pytest
from support import TESTS

from paddlekit.errors import DataError

_spec = importlib.util.spec_from_file_location("scenes", TESTS.parent / "benchmarks/tracking.py")
scenes = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(scenes)
random = np.random.default_rng


def measured(paths, *faults, seed=0):
    """The count, the true count and the share of boxes with the right id."""
    frames = list(scenes.detections(random(seed), paths, *(faults or (0, 0))))
    count, right, _ = scenes.measure(scenes.ours(), frames)
    seen = np.bincount(np.concatenate([objects[objects >= 0] for _, objects in frames]).astype(int))
    return count, (seen >= 3).sum(), right


@pytest.mark.parametrize("name", scenes.SCENES)
def test_the_benchmarks_scenes_are_counted(name):
    paths_of, missed, false_alarms = scenes.SCENES[name]
    count, truth, right = measured(paths_of(random(7)), missed, false_alarms)
    assert count == pytest.approx(truth, rel=0.15 if false_alarms else 0.05) and right > 0.9


@pytest.mark.parametrize("seed", range(12))
def test_an_even_row_that_drives_in_is_counted_at_any_speed(seed):
    pitch, share = random(seed).uniform((1.2, 0.2), (4, 1.4))
    assert measured(scenes.belt(None, share * pitch, pitch), seed=seed)[0] == 10


@pytest.mark.parametrize(
    ("share", "evidence"), [(0.5, "half their spacing"), (0.8, "end of a row")]
)
def test_an_even_row_that_fills_the_picture_is_too_fast_to_tell(share, evidence):
    with pytest.raises(DataError, match=f"too few to tell the motion.*{evidence}"):
        measured(scenes.belt(None, 3 * share, 3, count=24, start=45))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("step", "pitch"), [(0.1, 1.3), (0.4, 1.5), (0.9, 3)])
def test_a_slow_row_that_fills_the_picture_is_counted_despite_missed_parts(step, pitch, seed):
    paths = scenes.belt(None, step, pitch, count=round(60 / pitch), start=45)[:40]
    count, truth, right = measured(paths, 0.1, 0, seed=seed)
    assert count == pytest.approx(truth, abs=1) and right > 0.95


@pytest.mark.parametrize("count", [1, 10])
def test_unrelated_photos_are_no_film(count):
    with pytest.raises(DataError, match="fewer than three frames"):
        measured(random(0).uniform(0, 540, (30, count, 2)))


def test_false_alarms_in_an_empty_picture_stop_nothing():
    track = scenes.ours()
    frames = scenes.detections(random(0), np.full((400, 1, 2), np.nan), 0, 0.3)
    ids = np.concatenate([track(boxes) for boxes, _ in frames])
    assert len(ids) > 100 and (np.bincount(ids) >= 3).sum() <= 3


@pytest.mark.parametrize("seed", range(8))
def test_no_frame_gives_one_id_to_two_boxes(seed):
    rng, track = random(seed), scenes.ours()
    paths = np.hstack([scenes.flights(rng, rng.uniform(0.5, 4), 40, 40), scenes.jolted(rng)[20:60]])
    for boxes, _ in scenes.detections(rng, paths, 0.2, 1):
        ids = track(boxes)
        assert len(set(ids.tolist())) == len(boxes) and (ids > 0).all()


def test_time_grows_with_the_number_of_objects_and_not_with_its_square():
    def seconds(side):
        track, places = scenes.ours(), np.mgrid[:side, :side].reshape(2, -1).T * 9.0
        start = time.process_time()
        for number in range(6):
            track(np.hstack([places, places + 5]) + 0.3 * number)
        return time.process_time() - start

    assert seconds(60) < 27 * seconds(20)  # 9 times the objects
