"""The folders that each release wrote open whole, and predict what they did."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from released import folders, history, results

import paddlekit as pdx
from paddlekit.tasks import NAMES
from paddlekit.weights.state import read_state

MODELS = [history.stored(commit) / folders.SMALL for commit in history.RELEASES]
STORED = sorted(path.with_suffix("") for models in MODELS for path in models.glob("*/*.json"))
FIRST, SECOND = (history.stored(commit) / folders.SMALL for commit in ("3d08261", "6d41a4e"))

# Float kernels differ by about 1e-6 between CPUs. Those for int8 also round and saturate otherwise.
TOLERANCE, INT8_TOLERANCE = 1e-3, 0.1
_OF_THE_WRITER = "version", "format_version", "checksums"


def named(path):
    return path.relative_to(history.STORED).as_posix()


def assert_meaningful(expected):
    if isinstance(expected, dict):
        assert (np.bincount(results.unpacked(expected["label_map"])) > 40).sum() >= 2
    else:
        assert expected and expected[0]["score"] > 0.25
        assert all(results.unpacked(e["mask"]).sum() > 20 for e in expected[:1] if "mask" in e)


def assert_holds(now, stored, path="model.yml"):
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in now, f"{path} has lost {key}"
            assert_holds(now[key], value, f"{path}: {key}")
    else:
        assert now == stored, path


def card_in(folder):
    """Without what says who wrote it."""
    card = yaml.safe_load((folder / "model.yml").read_text(encoding="utf-8"))
    return {key: value for key, value in card.items() if key not in _OF_THE_WRITER}


def thresholds_in(card):
    """Each class's, by name. Empty for a model that does not choose its rows by thresholds."""
    attributes = card["_Attributes"]
    if attributes["model_type"] in ("classifier", "segmenter", "anomaly_detector"):
        return {}
    own = card.get("class_thresholds") or []
    thresholds = dict.fromkeys(attributes["labels"], card.get("score_threshold"))
    # From the end, as an R-CNN's first label is the background, which has no threshold.
    return {**thresholds, **dict(zip(attributes["labels"][::-1], own[::-1], strict=False))}


def assert_opens_whole(folder):
    expected, image = results.read(folder), folder.with_name(folders.IMAGE)
    assert_meaningful(expected)
    tolerance = INT8_TOLERANCE if folder.name == "int8" else TOLERANCE
    model, card = pdx.load_model(folder), card_in(folder)
    for opened in (model, pdx.deploy.Predictor(folder, use_gpu=False, mkl_thread_num=1)):
        assert opened.labels == card["_Attributes"]["labels"]
        results.assert_same(folders.predict(opened, image), expected, tolerance)
        if thresholds := thresholds_in(card):
            results.assert_above_thresholds(opened(image), expected, thresholds, tolerance)
    if folder.name in ("checkpoint", "pruned"):
        model.save_model("again")
        assert_holds(card_in(Path("again")), card)
        assert_holds(model.get_model_info(), card)
        stored, again = (read_state(f / "model.pdparams") for f in (folder, Path("again")))
        np.testing.assert_equal(dict(again), dict(stored))


@pytest.mark.parametrize("folder", STORED, ids=named)
def test_a_stored_folder_opens_whole(folder):
    with folders.backbone_for(folder.parent.name):
        assert_opens_whole(folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", folders.LARGE_PLANS)
@pytest.mark.parametrize("commit", history.RELEASES)
def test_folders_written_from_history_open_whole(commit, name, tmp_path):
    history.run_in_release(commit, tmp_path, folders.write_large, tmp_path / name)
    for kind in folders.LARGE_PLANS[name].kinds.split():
        assert_opens_whole(tmp_path / name / kind)
    pdx.load_model(tmp_path / name / "checkpoint").export_onnx_model("exported")
    found = folders.predict(pdx.load_model("exported"), tmp_path / name / folders.IMAGE)
    results.assert_same(found, results.read(tmp_path / name / "checkpoint"), TOLERANCE)


def weights_in(folder):
    state = pdx.load_model(folder).net.state_dict()
    return np.concatenate([state[name].numpy().ravel() for name in sorted(state)])


@pytest.mark.parametrize("run", [models / "run" for models in MODELS], ids=named)
def test_a_run_resumes_to_where_it_would_have_gone(run):
    shutil.copytree(run / "unfinished", "output")
    pdx.train(run / "data", resume=True, devices=1)
    start, goal = weights_in(run / "unfinished/epoch_2"), weights_in(run / "finished")
    # Against the epoch's own length, since Adam turns rounding into whole steps for a few weights.
    assert np.abs(weights_in("output/epoch_3") - goal).sum() < 0.01 * np.abs(goal - start).sum()
    assert card_in(Path("output/epoch_3"))["completed_epochs"] == 3


@pytest.mark.parametrize(("models", "count"), [(FIRST, 11), (SECOND, 22)], ids=["first", "second"])
def test_each_release_keeps_its_folders(models, count):
    assert len([folder for folder in STORED if folder.is_relative_to(models)]) == count


def test_every_task_can_be_pinned():
    assert set(folders.TASKS) == set(NAMES)


def test_no_stored_file_names_a_machines_folder():
    absolute = re.compile(rb"/(tmp|home|root|work|Users|var)/|[A-Z]:\\+Users|site-packages")
    files = [path for path in history.STORED.rglob("*") if path.is_file()]
    assert files and [path for path in files if absolute.search(path.read_bytes())] == []


@pytest.mark.parametrize("fault", ["lost", "added", "category", "score", "bbox", "mask"])
def test_a_changed_object_is_noticed(fault):
    mask = np.tri(8, dtype=np.uint8)
    entry = {"category_id": 1, "category": "a", "score": 0.9, "bbox": [0, 0, 8, 8], "mask": mask}
    results.write(Path("folder"), [entry])
    expected = results.read(Path("folder"))
    results.assert_same([entry], expected, TOLERANCE)
    others = {"category": "b", "score": 0.89, "bbox": [2, 0, 8, 8], "mask": mask.T}
    changed = {"lost": [], "added": [entry, entry]}.get(
        fault, [{**entry, fault: others.get(fault)}]
    )
    with pytest.raises(AssertionError):
        results.assert_same(changed, expected, TOLERANCE)


def test_only_an_objects_second_class_may_go():
    best = {"category_id": 1, "category": "a", "score": 0.9, "bbox": [0, 0, 8, 8]}
    second_class = {"category_id": 2, "category": "b", "score": 0.5, "bbox": [1, 0, 8, 8]}
    neighbour = {**second_class, "score": 0.4, "bbox": [20, 0, 8, 8]}
    expected = [best, second_class, neighbour]
    results.assert_same([best, neighbour], expected, TOLERANCE)
    for found in ([best], [second_class, neighbour], [best, neighbour, {**best, "score": 0.3}]):
        with pytest.raises(AssertionError):
            results.assert_same(found, expected, TOLERANCE)


@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_a_lost_threshold_is_noticed(threshold):
    folder = SECOND / "det/onnx"
    found = pdx.load_model(folder)(folder.with_name(folders.IMAGE), score_threshold=threshold)
    thresholds = thresholds_in(card_in(folder))
    with pytest.raises(AssertionError):
        results.assert_above_thresholds(found, results.read(folder), thresholds, TOLERANCE)
