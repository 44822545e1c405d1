"""A recognizer as users call it: folders, verdicts, changing classes, and exports."""

import errno
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from backbone_support import REPLACED, replace_backbone
from support import drop_checksums, run_script, snapshot

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.data.splits.memory import digests_of
from paddlekit.errors import DataError, ModelError, UsageError
from paddlekit.io import pickles
from paddlekit.io.imaging.images import read_image, write_image
from paddlekit.stored import folder as files
from paddlekit.tasks.recognition.data import draw_pack
from paddlekit.tasks.recognition.families.describing import Describing
from paddlekit.tasks.recognition.gallery import Gallery

OPTIONS = {"task": "recognition", "backbone": REPLACED, "pretrain_weights": None, "image_size": 64}
DESIGNS = {"beans": 0, "milk": 3, "tea": 5}


@pytest.fixture(scope="module", autouse=True)
def _shallow():
    with pytest.MonkeyPatch.context() as patch:
        replace_backbone(patch)
        yield


def pack(design, number=0):
    return draw_pack(design, np.random.default_rng([design, number]))


def fill(folder, designs=DESIGNS, numbers=range(3)):
    for name, design in designs.items():
        for number in numbers:
            write_image(Path(folder, name, f"{design}_{number}.png"), pack(design, number))
    return Path(folder)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A gallery, its checkpoint, and an export of each kind. Tests must not change them."""
    top = tmp_path_factory.mktemp("secret_place")
    model = pdx.train(fill(top / "shop"), save_dir=top, **OPTIONS)
    model.export_inference_model(top / "paddle")
    pdx.load_model(top / "paddle").export_onnx_model(top / "onnx")
    pdx.load_model(top / "onnx").export_onnx_model(top / "one_file", end_to_end=True)
    return top


@pytest.fixture
def computed(monkeypatch):
    """Gets an item for each image that passes a live network."""
    images, forward = [], Describing.forward

    def counting(network, image):
        images.extend([None] * image.shape[0])
        return forward(network, image)

    monkeypatch.setattr(Describing, "forward", counting)
    return images


def test_every_photo_is_stored_and_is_its_own_nearest_example(shop):
    model = pdx.load_model(shop / "best_model")
    assert model.labels == ["beans", "milk", "tea", "unknown"]
    for result in pdx.predict(model, shop / "shop"):
        name, file, similarity = result.nearest[0]
        assert result.verdict == name == result.path.parent.name == result.class_names[0]
        assert file == f"{name}/{result.path.name}" and similarity > 0.99
        assert result.to_json()[0]["nearest"][0]["file"] == result.to_rows()[0]["nearest"] == file


def test_a_threshold_changes_the_verdict_and_never_leaves_no_row(shop):
    model, photo = pdx.load_model(shop / "best_model"), pack(3, 9)
    named, strict = model(photo, topk=9), model(photo, score_threshold=1, topk=2)
    assert named.verdict == "milk" and sorted(named.class_names) == list(DESIGNS)
    assert strict.verdict == "unknown" and strict.class_names.tolist() == ["unknown", "milk"]
    assert strict.scores.tolist() == pytest.approx([1 - named.score, named.score])
    assert model.predict(photo)[0]["category"] == "milk"


@pytest.mark.parametrize("designs", [{"milk": 3}, {"milk": 3, "tea": 5}])
def test_one_photo_of_one_or_two_classes_is_enough(designs):
    model = pdx.train(fill("shop", designs, [0]), **OPTIONS)
    assert [model(pack(design)).verdict for design in designs.values()] == list(designs)
    assert not pdx.check("shop", task="recognition").errors


def test_a_folder_named_unknown_is_no_class_however_it_is_spelt():
    model = pdx.train(fill("shop", {**DESIGNS, "Unknown": 7}), **OPTIONS)
    result = model(pack(7, 1))
    assert model.labels == [*DESIGNS, "unknown"] and result.verdict == "unknown"
    assert result.nearest[0][:2] == ("unknown", "Unknown/7_1.png")
    model.remove_class("unknown")
    assert {example.class_name for example in model(pack(7, 1)).nearest} <= set(DESIGNS)
    with pytest.raises(DataError, match="no photos of a class"):
        pdx.train(fill("strangers", {"unknown": 7}), **OPTIONS)


def test_classes_that_the_model_lacks_should_be_unknown(shop):
    fill("new", {"Beans": 0, "milk": 3, "rice": 4, "unknown": 8}, [5, 6])
    shutil.copy(shop / "shop/milk/3_0.png", "new/milk")
    scores = pdx.evaluate(shop / "onnx", "new", report="report.html")
    results = list(pdx.predict(shop / "onnx", [Path("new", f) for f in scores.details["files"]]))
    known, others = [own.score for own in results[:4]], [own.score for own in results[4:]]
    assert scores.details["support"] == [2, 2, 0, 4] and scores.details["left_out"]["trained"] == 1
    assert scores["acc1"] == 1
    assert scores["unknown_auroc"] == np.mean([a > b for a in known for b in others])
    assert scores["unknown_rejected"] == np.mean([r.verdict == "unknown" for r in results[4:]])
    strict = pdx.evaluate(shop / "onnx", "new", score_threshold=1)
    assert (strict["acc1"], strict["known_rejected"], strict["verdict_accuracy"]) == (1, 1, 0.5)
    strangers = pdx.evaluate(shop / "onnx", fill("others", {"a": 8, "b": 9}), report="r.html")
    assert set(strangers) == {"verdict_accuracy", "unknown_rejected"}


def test_training_again_computes_only_the_new_photos(computed, monkeypatch):
    monkeypatch.setattr("paddlekit.workflows.training.say_cost", lambda *_: None)
    fill("shop/train"), fill("shop/val", {"milk": 3, "rice": 4}, [5])
    assert pdx.train("shop", **OPTIONS).labels == [*DESIGNS, "unknown"] and len(computed) == 11
    shutil.rmtree("shop/train/beans")
    fill("shop/train", {"rice": 4}, [0, 1])
    Path("shop/train/tea").rename("shop/train/chai")
    again = pdx.train("shop", **OPTIONS)
    assert again.labels == ["chai", "milk", "rice", "unknown"] and len(computed) == 13
    anew = pdx.train("shop", save_dir="anew", **OPTIONS)
    np.testing.assert_array_equal(again(pack(4, 7)).all_scores, anew(pack(4, 7)).all_scores)
    for change in ({"seed": 1}, {"seed": 1, "image_size": 48}):  # other weights, other transforms
        computed.clear()
        pdx.train("shop", **{**OPTIONS, **change})
        assert len(computed) == 10


def test_training_again_needs_no_task_unless_the_classes_are_others(shop, capsys):
    shutil.copytree(shop / "best_model", "output/best_model")
    unsaid = {name: value for name, value in OPTIONS.items() if name != "task"}
    again = pdx.train(fill("shop", {"milk": 3, "tea": 2, "rice": 4}), **unsaid)
    assert again.labels == ["milk", "rice", "tea", "unknown"]
    assert "no photos of beans" in capsys.readouterr().err
    data = tasks.named("recognition").data
    assert not data.updates(again.card, lambda: data.read(fill("pets", {"cat": 1}), None))


def test_a_class_in_another_letter_case_is_the_known_one(shop):
    model = pdx.load_model(shop / "best_model")
    model.add_class("Milk", pack(3, 9))
    assert model.labels == [*DESIGNS, "unknown"]


def test_adding_a_class_gives_what_training_with_it_gives(shop, computed):
    model, photo = pdx.load_model(shop / "best_model"), pack(4, 7)
    shutil.copytree(shop / "shop", "shop")
    model.add_class("water", fill("shop", {"water": 4}, [0, 1]) / "water")
    assert len(computed) == 2
    model.add_class("water", "shop/water/4_0.png")  # which it has already
    trained = pdx.train("shop", **OPTIONS)
    assert model(photo).nearest == trained(photo).nearest and model(photo).verdict == "water"
    np.testing.assert_allclose(model(photo).all_scores, trained(photo).all_scores, atol=1e-6)


@pytest.mark.parametrize("kind", ["best_model", "paddle", "onnx", "one_file"])
def test_classes_change_in_every_kind_of_folder_and_are_saved_in_place(shop, kind):
    model, photo = pdx.load_model(shutil.copytree(shop / kind, "model")), pack(4, 7)
    for name, design in (("rice", 4), ("salt", 9)):
        model.add_class(name, [pack(design, 0), pack(design, 1)])
        model.save_model("model")
    model.remove_class("beans")
    model.save_model("copy")
    assert pdx.load_model("model").labels == [*DESIGNS, "rice", "salt", "unknown"]
    for own in (pdx.load_model("copy"), pickle.loads(pickle.dumps(model)), model):
        result = own(photo)
        assert own.labels == ["milk", "tea", "rice", "salt", "unknown"]
        assert result.verdict == "rice" and result.nearest[0].file.startswith("rice/#")
        np.testing.assert_allclose(result.all_scores, model(photo).all_scores, atol=1e-3)
    assert not list(Path("model").glob("edited*"))


def test_a_lone_file_has_its_new_classes_for_other_programs_too(shop):
    model = pdx.load_model(shutil.copy(shop / "one_file/model.onnx", "alone.onnx"))
    model.add_class("rice", pack(4))
    model.remove_class("beans")
    model.save_model("alone.onnx")
    session, photo = onnxruntime.InferenceSession("alone.onnx"), pack(4)
    ids = session.run(["class_ids"], {"image": photo[..., ::-1].copy()})[0]
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"])[ids[0]] == "rice"
    assert pdx.load_model("alone.onnx")(photo).nearest[0].file == "rice/#1"
    assert b"beans" not in Path("alone.onnx").read_bytes()


def test_saving_over_a_folders_file_saves_the_folder(shop):
    file = shutil.copytree(shop / "one_file", Path("model")) / "model.onnx"
    (model := pdx.load_model(file)).add_class("rice", pack(4))
    model.save_model(file)
    assert (
        pdx.load_model("model")(pack(4)).verdict == pdx.load_model(file)(pack(4)).verdict == "rice"
    )


def test_a_one_file_export_rejects_by_its_own_threshold(shop):
    pdx.load_model(shop / "onnx").export_onnx_model("strict", end_to_end=True, score_threshold=1)
    session = onnxruntime.InferenceSession("strict/model.onnx")
    assert session.run(["class_ids"], {"image": pack(3, 9)[..., ::-1].copy()})[0][:2].tolist() == [
        3,
        1,
    ]
    assert pdx.load_model("strict")(pack(3, 9), score_threshold=0.5).verdict == "milk"


def test_an_onnx_export_takes_a_class_without_paddle(shop):
    write_image(Path("rice.png"), pack(4))
    code = """
import sys
sys.modules["paddle"] = sys.modules["onnx"] = None
import paddlekit as pdx
model = pdx.load_model(sys.argv[1])
model.add_class("rice", "rice.png")
model.save_model("changed")
print(pdx.load_model("changed")("rice.png").nearest[0].file, pdx.embed("rice.png", model).shape)
"""
    assert "rice/rice.png (1, 240)" in run_script(code, str(shop / "onnx"))


def test_a_failed_change_or_save_leaves_the_model_whole(shop, monkeypatch):
    model = pdx.load_model(shutil.copytree(shop / "onnx", "model"))
    before = snapshot(Path("model"))
    Path("broken.jpg").write_text("no photo")
    Path("empty").mkdir()
    for photos, words in (([pack(4), "broken.jpg"], "broken"), ("empty", "no photos"), ("x", "x ")):
        with pytest.raises(DataError, match=words):
            model.add_class("rice", photos)
    with pytest.raises(UsageError, match="Did you mean"):
        model.remove_class("bean")
    assert model.labels == [*DESIGNS, "unknown"]
    model.remove_class("beans")
    model.remove_class("milk")
    with pytest.raises(UsageError, match="last class"):
        model.remove_class("tea")

    def fill_the_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(ModelError, match="are whole"):
        model.save_model("model")
    assert snapshot(Path("model")) == before


def test_an_export_names_photos_within_the_folder_and_holds_no_hashes(shop):
    digests = digests_of(sorted((shop / "shop").rglob("*.png")))
    assert all(own in (shop / "best_model" / files.GALLERY).read_bytes() for own in digests)
    for kind in ("paddle", "onnx", "one_file", "one_file/model.onnx"):
        arrays = (card := files.open_model_folder(shop / kind)[1]).gallery
        assert Gallery.of(card).photos.files[0] == "beans/0_0.png"
        assert not any(own in a.tobytes() for a in arrays.values() for own in digests)


def test_ranks_can_send_each_other_a_gallery(shop):
    arrays = pdx.load_model(shop / "best_model").card.gallery
    np.testing.assert_equal(pickles.loads(pickle.dumps(arrays, protocol=4)), arrays)


def test_a_missing_or_foreign_gallery_is_named(shop):
    with pytest.raises(ModelError, match="whole folder"):
        pdx.load_model(shutil.copy(shop / "onnx/model.onnx", "alone.onnx"))
    gallery = shutil.copytree(shop / "onnx", Path("model")) / files.GALLERY
    gallery.write_bytes(gallery.read_bytes()[:-99])
    with pytest.raises(ModelError, match="checksum"):
        pdx.load_model("model")
    drop_checksums(Path("model"))
    with pytest.raises(ModelError, match=r"gallery\.npz is damaged"):
        pdx.load_model("model")
    np.savez(gallery, keys=np.zeros(3))
    with pytest.raises(ModelError, match="belongs to another"):
        pdx.load_model("model")


def test_a_recall_for_each_class_is_refused(shop):
    data = pdx.datasets.load(fill("new", numbers=[5]), task="recognition")
    with pytest.raises(UsageError, match="--false-alarms"):
        pdx.load_model(shop / "onnx").export_onnx_model("new_one", min_recall=0.9, data=data)


def test_dinov2_base_is_the_default_and_takes_grey_photos(narrow_dinov2):
    for file in fill("shop", numbers=[0]).rglob("*.png"):
        write_image(file, read_image(file)[..., 1])
    model = pdx.train("shop", task="recognition", image_size=56)
    assert model.backbone == "DINOv2_base" and model("shop/tea/5_0.png").verdict == "tea"
