"""Anomaly detection: its folders, memory bank, threshold, metrics and results."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import weights

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.errors import DataError, RequirementError, UsageError
from paddlekit.inference.evaluator import evaluator_for
from paddlekit.io.imaging.images import write_image
from paddlekit.tasks.anomaly import memory_bank, metrics, thresholds
from paddlekit.tasks.anomaly.result import AnomalyResult
from paddlekit.tasks.anomaly.screening import screened_bank

DATA = tasks.named("anomaly").data


def train(folder, **options):
    model = pdx.anomaly.NearestPatch(backbone="ResNet18", store_size=512)
    return pdx.train(folder, model, image_size=96, pretrain_weights=None, **options)


@pytest.fixture(scope="module")
def cloth(tmp_path_factory):
    return DATA.generate(tmp_path_factory.mktemp("cloth"))


@pytest.fixture(scope="module")
def model(cloth, tmp_path_factory):
    return train(cloth, save_dir=tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("seed", range(5))
def test_auroc_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, times = rng.random(60) < 0.3, rng.integers(0, 3, 60)
    scores = (rng.random(60) + truth * 0.4).round(1)  # with many ties
    assert metrics.auroc(truth, scores) == pytest.approx(roc_auc_score(truth, scores))
    weighted = roc_auc_score(truth, scores, sample_weight=times)
    assert metrics.auroc(truth, scores, times) == pytest.approx(weighted)
    masks = rng.random((3, 20, 30)) < 0.1
    heat = np.float32(rng.random(masks.shape) * 0.7 + masks * 0.3)
    expected = roc_auc_score(masks.ravel(), heat.ravel())
    assert metrics.pixel_auroc(zip(heat, masks, strict=True)) == pytest.approx(expected, abs=1e-4)


def test_the_limit_gives_the_rate_that_was_asked():
    rng = np.random.default_rng(0)
    for count, rate, expected in (
        (19, 0.05, 0.05),
        (99, 0.1, 0.1),
        (30, 0.05, 1 / 31),
        (4, 0.05, 0.2),
    ):
        exceeded = [1 - memory_bank.limit_for(rng.random(count), rate) for _ in range(2000)]
        assert np.mean(exceeded) == pytest.approx(expected, rel=0.08)


def photos_of_parts(rng, parts, each):
    """Patches that vary much between parts, and little between photos of one."""
    own = rng.normal(size=(parts, 1, 1, 32)) + rng.normal(size=(parts, 1, 20, 32)) * 0.5 + 1
    found = (own + rng.normal(size=(parts, each, 20, 32)) * 0.1).reshape(-1, 20, 32)
    return list(np.float32(found / np.linalg.norm(found, axis=2, keepdims=True)))


def test_several_photos_of_one_part_do_not_lower_the_threshold():
    rng = np.random.default_rng(0)
    images = photos_of_parts(rng, 20, 4)
    kept, _, distances = screened_bank(images, 800, rng)
    limit = memory_bank.limit_for(distances, 0.05)
    new = [
        memory_bank.image_distance(1 - (p @ kept.patches.T).max(1))
        for p in photos_of_parts(rng, 200, 1)
    ]
    assert np.mean(np.array(new) > limit) < 0.12 and limit < 1.5 * max(new)


def test_the_memory_bank_is_bounded_and_keeps_a_rare_look():
    rng = np.random.default_rng(0)
    images = [np.float32(rng.normal(size=(50, 16)) * 0.05 + np.eye(16)[0]) for _ in range(60)]
    images[7][3] = np.eye(16)[5]
    kept = memory_bank.build_bank(images, 32, rng)
    assert len(kept.patches) == 32 and kept.owners[kept.patches[:, 5] > 0.99].tolist() == [7]


def folder_of(*places):
    for number, place in enumerate(places):
        pixels = np.random.default_rng(number).integers(0, 255, (32, 32, 3), np.uint8)
        write_image(
            Path("data", place), np.eye(32, dtype=np.uint8) * 255 if "mask" in place else pixels
        )
    return "data"


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (["a.png", "b.png"], {"train": [None, None]}),
        (["monday/a.png", "tuesday/b.png"], {"train": [None, None]}),
        (["OK/a.png", "NG/b.png", "dent/c.png"], {"train": [None], "test": ["ng", "dent"]}),
        (["良品/a.png", "划痕/b.png"], {"train": [None], "test": ["划痕"]}),
        (["OK品/a.png", "NG品/b.png"], {"train": [None], "test": ["ng品"]}),
        (["parts/a.png", "defective/b.png"], {"train": [None], "test": ["defective"]}),
        (["Train/a.png", "Test/Good/b.png", "Test/c.png"], {"train": [None], "test": [None]}),
        (["train/good/a.png", "train/bad/b.png"], {"train": [None], "test": ["bad"]}),
        (
            ["train/good/a.png", "test/missing_label/b.png"],
            {"train": [None], "test": ["missing_label"]},
        ),
        (
            ["Normal/a.png", "Anomaly/b.png", "masks/Anomaly/b.png"],
            {"train": [None], "test": ["anomaly"]},
        ),
    ],
)
def test_folders(places, expected):
    found = DATA.read(folder_of(*places), None)
    assert {s: [own.defect for _, own in part] for s, part in found.splits.items()} == expected


def test_each_defect_gets_its_own_mask(cloth):
    masked = [(image, own.path) for image, own in DATA.read(cloth, None).entries if own.defect]
    assert len(masked) == 6
    assert all(m.match(f"{image.parent.name}/{image.stem}_mask.png") for image, m in masked)


def test_class_folders_stay_classes_and_products_are_not_mixed():
    assert pdx.check(folder_of("good/a.png", "bad/b.png")).facts["task"] == "cls"
    with pytest.raises(DataError, match="several datasets"):
        DATA.read(folder_of("nut/train/good/a.png", "bolt/train/good/a.png"), None)


def test_a_result_has_a_verdict_and_the_place(model, cloth):
    result = model(cloth / "test/stain/000.png")
    stain = cv2.imread(str(cloth / "ground_truth/stain/000_mask.png"), 0) > 0
    assert (
        result.verdict == "anomaly" and result.score > 0.5 and result.heat_map.shape == (128, 128)
    )
    assert result.regions.masks[0][stain].mean() > 0.6 and result.regions.masks[0].mean() < 0.5
    assert result.to_json()[0]["regions"][0]["score"] == result.heat_map.max()
    calm = model(cloth / "test/stain/000.png", score_threshold=1)
    assert calm.verdict == "good" and calm.score == result.score and not len(calm.regions)
    assert not calm.to_geojson()["features"] and calm.to_rows()[0]["regions"] == 0
    scores = pdx.evaluate(model, cloth)
    assert scores["image_auroc"] == scores["recall"] == 1 and scores["pixel_auroc"] > 0.9
    assert scores["false_alarms"] < 0.4
    noisy = {"scores": np.maximum(scores.details["scores"], 0.499)}  # with the same verdicts
    assert evaluator_for(model.pipeline().decoder).drift(scores.details, noisy) > 0.5
    T = pdx.cls.transforms
    with pytest.raises(UsageError, match="whole image"):
        model(cloth / "test/stain/000.png", transforms=T.Compose([T.CenterCrop(96), T.Normalize()]))


def test_defective_images_set_the_threshold_unless_a_rate_is_asked(cloth, capsys, monkeypatch):
    limit = thresholds.good_limit
    monkeypatch.setattr(thresholds, "good_limit", lambda *given: 12 * limit(*given))  # far too high
    assert pdx.evaluate(train(cloth, false_alarms=0.05), cloth)["recall"] < 0.6
    assert "flatter" not in capsys.readouterr().err
    train(cloth, save_dir="balanced")
    said = capsys.readouterr().err
    assert "of 6 defective images would pass" in said and "was set without it" in said
    scores = pdx.evaluate("balanced/best_model", cloth)
    assert scores["recall"] == 1 and scores["false_alarms"] == 0 and "flatter" in scores.verdict


def test_a_gate_holds_for_each_kind_of_defect(model, cloth):
    details = pdx.evaluate(model, cloth).details
    score, kind = min(
        pair for pair in zip(details["scores"], details["defects"], strict=True) if pair[1]
    )
    with pytest.raises(RequirementError, match=f"{kind} has 0.6667"):
        pdx.evaluate(model, cloth, score_threshold=score + 1e-6, require="recall>=0.8")
    found = pdx.evaluate(model, cloth, score_threshold=score + 1e-6, report="page.html")
    assert found["recall"] == 5 / 6
    assert found.defects[kind] == {"recall": 2 / 3, "support": 3, "found": 2, "missed": 1}
    assert [own["rejected"] for own in found.images] == [own > score for own in details["scores"]]
    page = Path("page.html").read_text(encoding="utf-8")
    assert "1 MISSED" in page and f"missed {kind}: anomaly score" in page and "The defect" in page


def test_the_printed_table_names_the_score_and_gives_the_limit(model, cloth, capsys):
    photo = str(cloth / "test/good/000.png")
    assert not main(["predict", model.card.folder, photo, "--score-threshold", "0.75"])
    header, row = capsys.readouterr().out.splitlines()
    assert header.split()[1:] == ["class", "anomaly", "score", "limit"]
    assert row.split()[1::2] == ["good", "0.7500"] and row.index("0.7500") == header.index("limit")


def test_test_images_leave_the_weights_alone(model, cloth, capsys):
    alone = train(shutil.copytree(cloth / "train/good", "good_ones"))
    said = capsys.readouterr().err
    assert "nothing was scored" in said and "an estimate" not in said and "Left out" not in said
    assert not alone.card.eval_metrics
    ours, theirs = weights(alone), weights(model)
    assert all((ours[key] == theirs[key]).all() for key in theirs)


def test_a_defect_among_the_good_is_left_out_and_still_found(cloth, capsys):
    odd = Path(shutil.copytree(cloth / "train/good", "x"), "odd.png")
    shutil.copy(cloth / "test/stain/000.png", odd)
    model = train("x", false_alarms=0.01, learning_rate=0.1)
    assert all(result.is_anomalous for result in pdx.predict(model, cloth / "test/stain"))
    assert model.card.postprocess == {"false_alarms": 0.01}
    said = capsys.readouterr().err
    assert f"all of its kind: {odd}." in said and "takes 99 images" in said
    assert "learning_rate does nothing" in said


@pytest.mark.parametrize("seed", range(5))
def test_defects_and_strays_are_left_out_but_a_rare_variant_stays(seed):
    rng = np.random.default_rng(seed)
    usual, variant, stray, defect = rng.normal(size=(4, 32))
    looks = [usual] * 54 + [variant] * 5 + [stray]
    images = [look + rng.normal(size=(100, 32)) * 0.2 for look in looks]
    images[3][:4] = images[9][50:54] = defect
    images = [np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True)) for rows in images]
    screened = screened_bank(images, 1000, rng)
    assert set(range(60)) - set(screened.kept) == {3, 9, 59}
    limit = memory_bank.limit_for(screened.distances, 0.05)
    assert memory_bank.image_distance(1 - (images[3] @ screened.bank.patches.T).max(1)) > 3 * limit


def test_every_region_is_given():
    heat = np.zeros((60, 60), np.float32)
    heat[2::5, 2::5] = 0.9
    names = np.array(["good", "anomaly"])
    result = AnomalyResult(names=names, size=(60, 60), threshold=0.5, _score=0.9, _heat=heat)
    assert len(result.regions) == 144


@pytest.mark.parametrize("to", ["labelme", "folders", "cvat"])
def test_drafts_have_the_verdicts_and_read_back(model, cloth, to):
    verdicts = [result.is_anomalous for result in pdx.predict(model, cloth / "test")]
    pdx.label(model, cloth / "test", "drafts", to)
    found = DATA.read("drafts", None)
    assert not any(own.defect for _, own in found.splits["train"])
    assert sum(bool(own.defect) for _, own in found.entries) == sum(verdicts) < len(verdicts)


def test_an_audit_finds_swapped_images_and_a_test_folder_is_scored_whole(model, cloth):
    shutil.copytree(cloth / "test", "new")
    assert pdx.evaluate(model, "new").details["support"] == [6, 6]
    Path("new/stain/000.png").rename("new/good/stained.png")
    shutil.copy(cloth / "train/good/000.png", "new/stain/clean.png")
    suspects = {Path(row["file"]).name for row in pdx.audit("new", model)["suspects"]}
    assert {"stained.png", "clean.png"} <= suspects and len(suspects) < 5
