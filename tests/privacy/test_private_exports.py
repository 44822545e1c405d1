"""An export identifies no image and no folder, and still never gets a score that flatters it."""

import os
import shutil
from pathlib import Path

import pytest
import yaml
from damage_support import STORED
from data_support import photo
from support import TESTS, Smooth

import paddlekit as pdx
from paddlekit.errors import DataError
from paddlekit.stored import image_records
from paddlekit.stored.card import ModelCard

QUICK = {"epochs": 1, "image_size": 32, "batch_size": 8, "use_vdl": False, "pretrain_weights": None}
RELEASED = TESTS / "stored/release-6d41a4e/models"
KEYS = ("trained_on", "trained_fingerprints", "held_out", "split_digest", "unlabelled")
LOST = "machine that made it.*--split all"


def fill(folder, count=10):
    for name in "ab":
        for number in range(count):
            photo(f"{folder}/{name}/{number}.png")
    return Path(folder)


def secrets_of(model):
    card = yaml.safe_load(Path(model, "model.yml").read_bytes())
    values = {**card, **card.get("recipe", {})}
    return [values[key][:16] for key in KEYS if values.get(key)]


def found_in(export, words):
    content = b"".join(file.read_bytes() for file in Path(export).iterdir())
    return [word for word in words if word.encode() in content]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Under `drawn` and `given`: a dataset without and with a val split, its run, and an export."""
    folder = tmp_path_factory.mktemp("runs")
    (
        fill(folder / "drawn/data"),
        fill(folder / "given/data/train"),
        fill(folder / "given/data/val", 3),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PADDLEKIT_HOME", str(folder / "home"))
        for run in (folder / "drawn", folder / "given"):
            model = pdx.train(run / "data", Smooth(2), save_dir=run / "output", **QUICK)
            model.export_inference_model(run / "export")
    return folder


@pytest.fixture
def at_home(runs, monkeypatch):
    monkeypatch.setenv("PADDLEKIT_HOME", str(runs / "home"))


@pytest.fixture(autouse=True)
def _on_another_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))


def scored(model, data, **options):
    return sorted(pdx.evaluate(model, data, **options).details["files"])


def test_an_export_has_none_of_its_checkpoints_hashes(runs):
    secrets = secrets_of(runs / "drawn/output/best_model")
    assert len(secrets) == 4
    assert not found_in(runs / "drawn/export", [*secrets, *KEYS, runs.name, "site-packages", ".py"])


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("cls/paddle", None),
        ("cls/onnx", {"end_to_end": True}),
        pytest.param("seg/checkpoint", None, marks=pytest.mark.slow),
        pytest.param("seg/checkpoint", {}, marks=pytest.mark.slow),
        pytest.param("seg/onnx", {"half": True}, marks=pytest.mark.slow),
    ],
)
def test_nor_has_one_that_is_made_from_a_releases_model(source, options):
    secrets, model = secrets_of(RELEASED / source), pdx.load_model(RELEASED / source)
    assert secrets and model.card.trained_on
    if options is None:
        model.export_inference_model("new")
    else:
        model.export_onnx_model("new", **options)
    assert not found_in("new", [*secrets, *KEYS, "site-packages", str(TESTS)])
    assert ModelCard.read(Path("new")).image_record == model.card.image_record
    if options is not None:
        shutil.copyfile("new/model.onnx", "alone.onnx")
        assert pdx.load_model("alone.onnx").card.image_record == model.card.image_record


def test_no_path_among_a_users_arguments_or_in_the_recipe_is_exported():
    card = ModelCard.read(STORED / "cls/onnx")
    card.init_params.update(table=Path("/home/ann/t.npy"), parts={"a": ["C:\\ann\\a"]}, width=3)
    card.recipe.update(unlabelled="/home/ann/photos", tile=64)
    text = card.to_text()
    assert "ann/" not in text and "ann\\" not in text and "width: 3" in text and "tile: 64" in text
    card.export = {}
    assert "/home/ann/photos" in card.to_text()


def test_on_its_own_machine_an_export_is_scored_as_its_checkpoint_is(runs, at_home):
    run = runs / "drawn"
    data, export = shutil.copytree(run / "data", "data"), shutil.copytree(run / "export", "moved")
    for image in list(Path(data).rglob("*.png")):  # new names would draw another split
        image.rename(image.with_stem(f"photo_{9 - int(image.stem)}1"))
    for split in ("val", "all"):
        wanted = scored(run / "output/best_model", data, split=split)
        assert scored(export, data, split=split) == wanted and len(wanted) == 4
    assert pdx.compare([export, run / "output/best_model"], data)["images"] == 4
    assert len(scored(export, fill("new"))) == 20


def test_elsewhere_a_drawn_split_is_never_guessed(runs):
    export, data = runs / "drawn/export", Path(shutil.copytree(runs / "drawn/data", "data"))
    for given in (data, pdx.datasets.load(data), pdx.datasets.load(data, "val")):
        with pytest.raises(DataError, match=LOST):
            pdx.evaluate(export, given)
    with pytest.raises(DataError, match=LOST):
        pdx.compare([runs / "given/output/best_model", export], data)
    pdx.tools.split_folder(data, val=0.5, seed=3)  # its val now holds trained images
    with pytest.raises(DataError, match=LOST):
        pdx.evaluate(export, data)
    assert len(scored(export, fill("new"), split="all")) == 20


def test_elsewhere_a_given_split_is_scored_without_its_train_images(runs):
    export, data = runs / "given/export", Path(shutil.copytree(runs / "given/data", "data"))
    val = scored(runs / "given/output/best_model", data)
    shutil.copyfile(data / "train/a/0.png", data / "val/a/slipped_in.png")
    assert scored(export, data) == scored(export, data, split="all") == val and len(val) == 6
    assert len(pdx.evaluate(export, pdx.datasets.load(data, "all")).details["files"]) == 6
    with pytest.raises(DataError, match=LOST):
        pdx.evaluate(export, shutil.copytree(data / "train", "unsplit"))


def test_an_export_of_an_export_is_still_guarded(runs):
    pdx.load_model(runs / "drawn/export").export_inference_model("again")
    with pytest.raises(DataError, match=LOST):
        pdx.evaluate("again", runs / "drawn/data")


def test_elsewhere_an_anomaly_detectors_good_images_are_not_scored():
    pdx.load_model(RELEASED / "anomaly/onnx").export_onnx_model("export", end_to_end=True)
    shutil.rmtree("home")
    for place in ("loose/good", "loose/defective", "said/train/good", "said/test/good"):
        photo(f"{place}/0.png"), photo(f"{place}/1.png")
    photo("said/test/scratch/0.png")
    with pytest.raises(DataError, match=LOST):
        pdx.evaluate("export", "loose")
    assert len(scored("export", "loose", split="all")) == 4
    assert scored("export", "said") == ["test/good/0.png", "test/good/1.png", "test/scratch/0.png"]


def test_a_cache_that_cannot_be_written_does_not_fail_an_export(capsys):
    Path("home").write_text("a file")
    pdx.load_model(RELEASED / "cls/paddle").export_inference_model("new")
    assert "was not kept" in capsys.readouterr().err
    assert ModelCard.read(Path("new")).has_lost_image_record


def test_the_records_are_private_and_bounded(monkeypatch):
    monkeypatch.setattr(image_records, "_MOST_RECORDS", 2)
    record, exports = image_records.ImageRecord("AAAAAAAA"), [{"f": str(n)} for n in range(3)]
    for export in exports[:2]:
        image_records.keep(record, export)
    for file in Path("home/exports").iterdir():
        os.utime(file, (0, 0))
    assert image_records.find(exports[0]) == record
    image_records.keep(record, exports[2])
    assert [image_records.find(export) for export in exports] == [record, None, record]
    assert Path("home/exports").stat().st_mode & 0o077 == 0
