"""A score is true for every task: its transforms, its images and its classes."""

import json
import shutil
from pathlib import Path

import det_support
import numpy as np
import pytest
from seg_support import Local
from support import Smooth, fit, shape_set

import paddlekit as pdx
from paddlekit.datasets.generated import generate_instances, generate_shapes

SLOW = pytest.mark.slow
TASKS = ["cls", *(pytest.param(name, marks=SLOW) for name in ("seg", "det", "ins", "multilabel"))]
QUICK = {"epochs": 1, "image_size": 32, "batch_size": 8, "use_vdl": False, "save_optimizer": False}


def network(task, classes=3):
    small = det_support.SMALL
    return {
        "cls": lambda: Smooth(classes),
        "seg": lambda: Local(classes + 1),
        "det": lambda: pdx.det.FCOS(classes, **{**small["FCOS"], "nms_score_threshold": 0.001}),
        "ins": lambda: pdx.det.MaskRCNN(classes + 1, **small["MaskRCNN"]),
        "multilabel": lambda: "ResNet18",
    }[task]()


def make_data(task, root, count=15, names=("circle", "cross", "triangle")):
    """`count` generated images without a split. A class that `names` has as None is unlabelled."""
    if task == "cls":
        source = generate_shapes(f"{root}_source", train=count // 3, val=0, side=48)
        for shape, name in zip(("circle", "cross", "triangle"), names, strict=True):
            if name:
                shutil.copytree(source / shape, Path(root, name))
        return Path(root)
    path = generate_instances(root, train=count, val=1, side=64) / "train.json"
    content = json.loads(path.read_bytes())
    for stale in (path, path.with_name("val.json"), *Path(root).glob("*/val_*")):
        stale.unlink()
    named = {c["id"]: name for c, name in zip(content["categories"], names, strict=True) if name}
    by_name = sorted(named, key=named.get)
    content["categories"] = [{"id": n, "name": named[old]} for n, old in enumerate(by_name, 1)]
    content["annotations"] = [
        {**record, "category_id": by_name.index(record["category_id"]) + 1}
        for record in content["annotations"]
        if record["category_id"] in named
    ]
    path.with_name("annotations.json").write_text(json.dumps(content))
    path.with_name("labels.txt").unlink(missing_ok=True)
    return Path(root)


def train(task, data, classes=3, **options):
    usual = {**QUICK, "pretrain_weights": None, "image_size": 32 if task == "cls" else 64}
    return pdx.train(data, network(task, classes), task=task, **{**usual, **options})


@pytest.fixture(scope="module", params=TASKS)
def run(request, tmp_path_factory):
    """A task, its data, and a model that drew its own split and shrinks the images."""
    task, folder = request.param, tmp_path_factory.mktemp("run")
    data, options = make_data(task, folder / "data"), {"tile": 32} if task == "seg" else {}
    train(task, data, save_dir=folder / "output", image_size=32, **options)
    return task, data, folder / "output/best_model"


def predictions(details):
    return next(details[k] for k in ("bbox", "pred_scores", "image_accuracy") if k in details)


def scored(model, task, data, split="all"):
    dataset = pdx.datasets.load(data, split, task=task)
    return pdx.load_model(model).evaluate(dataset, 16, return_details=True)


def test_a_dataset_without_transforms_takes_the_models(run):
    task, data, model = run
    expected = predictions(pdx.evaluate(model, data).details)
    assert expected and predictions(scored(model, task, data, "val")[1]) == expected
    bare = pdx.datasets.load(data, "val", task=task)
    assert predictions(pdx.evaluate(model, bare).details) == expected


def test_a_script_gets_the_scores_of_the_models_transforms(shapes):
    model = fit(Smooth, shapes, 1)
    bare, given = (
        model.evaluate(dataset, return_details=True)[1]["pred_scores"]
        for dataset in (pdx.datasets.load(shapes, "val"), shape_set(shapes, "val"))
    )
    assert bare == given


def test_transforms_that_were_given_stand(shapes):
    model, T = fit(Smooth, shapes, 1), pdx.cls.transforms

    def scores(dataset):
        return model.evaluate(dataset, return_details=True)[1]["pred_scores"]

    assigned, extended = (pdx.datasets.load(shapes, "val") for _ in range(2))
    assigned.transforms = T.Compose([T.Normalize()])
    extended.transforms.add_augmenters([lambda image: image])
    given = scores(pdx.datasets.load(shapes, "val", T.Compose([T.Normalize()])))
    assert scores(assigned) == scores(extended) == given != scores(shape_set(shapes, "val"))


@SLOW
def test_training_on_does_not_lose_the_models_transforms(shapes):
    model = fit(Smooth, shapes, 1)
    before = model.get_model_info()["Transforms"]
    fit(model, shapes, 1, eval_dataset=pdx.datasets.load(shapes, "val"))
    assert model.get_model_info()["Transforms"] == before


def test_evaluate_leaves_out_the_images_that_trained_the_model(run, capsys):
    task, data, model = run
    count = len(pdx.datasets.load(data, "train", task=task))
    shutil.copytree(data, "moved")
    found = pdx.evaluate(model, "moved", split="all", report="report.html")
    assert found.details["left_out"]["trained"] == count == 15 - len(set(found.details["files"]))
    for text in (capsys.readouterr().err, str(found), Path("report.html").read_text("utf-8")):
        assert f"Left out of the score: {count} images that trained" in text
    assert pdx.evaluate(model, "moved").details["left_out"]["trained"] == 0
    assert f"trained on {count} " in str(pdx.evaluate(model, "moved", split="train"))


def test_fine_tuning_and_resuming_say_it_too(shapes, capsys):
    def part(start, stop):
        dataset = shape_set(shapes, "val")
        dataset.file_list = shape_set(shapes, "train").file_list[start:stop]
        return dataset

    fit(Smooth, shapes, 1, part(0, 9), save_dir="first")
    tuning = {"pretrain_weights": "first/best_model/model.pdparams", "eval_dataset": part(6, 12)}
    fit(Smooth, shapes, 1, part(12, 21), **tuning)
    assert "trained on 3 of the 6 scored images" in capsys.readouterr().err
    fit(Smooth, shapes, 2, part(12, 21), eval_dataset=part(6, 14), resume_checkpoint="latest")
    assert "trained on 5 of the 8 scored images" in capsys.readouterr().err
    pdx.load_model("output/best_model").evaluate(part(0, 24))
    assert "trained on 18 of the 24 scored images" in capsys.readouterr().err


@SLOW
def test_pruning_and_exporting_keep_the_memory():
    from paddlekit.cls import MobileNetV1

    data = make_data("cls", "data", 30)
    pdx.train(data, MobileNetV1(3), pretrain_weights=None, **QUICK)
    trained = [Path(image) for image, _ in pdx.datasets.load(data, "train").file_list]
    shutil.copytree(data, "fewer")
    for image in trained[::2]:
        Path("fewer", image.relative_to(data)).unlink()
    pdx.prune("output/best_model", "fewer", 0.8, use_vdl=False).export_onnx_model("onnx")
    assert pdx.evaluate("onnx", data, split="all").details["left_out"]["trained"] == len(trained)
    assert pdx.evaluate("onnx", data).details["trained_on"] == 0


def test_a_grown_folder_gives_no_trained_image_to_val(capsys):
    data = make_data("cls", "data")
    train("cls", data, seed=2)
    for number, path in enumerate(sorted(data.glob("*/*"))):
        path.rename(path.with_name(f"renamed_{7 * number}.png"))
    for path in generate_shapes("more", train=0, val=10, side=40).glob("*/*.png"):
        shutil.copyfile(path, data / path.relative_to("more"))
    train("cls", data, resume=True, epochs=2)
    train("cls", data, pretrain_weights="output/best_model", save_dir="tuned")
    for model in ("output/best_model", "tuned/best_model"):
        details = pdx.evaluate(model, data).details
        assert details["trained_on"] == 0 and sum(details["support"]) == 3 + 6
    assert "scored images" not in capsys.readouterr().err


def test_fine_tuning_with_a_new_class_keeps_the_ids(run):
    task = run[0]
    old = train(task, make_data(task, "two", names=("circle", "cross", None)), 2, save_dir="old")
    three = make_data(task, "three", names=("circle", "cross", "arrow"))
    model = train(task, three, pretrain_weights="old/best_model")
    assert model.labels == [*old.labels, "arrow"]
    # What training counted under each id is what the folder has under that name.
    stored = json.loads(Path("output/best_model/eval_details.json").read_bytes())
    assert stored["support"] == pdx.evaluate(model, three).details["support"]
    assert train(task, three, resume=True, epochs=2).labels == model.labels


@SLOW
def test_a_script_keeps_the_ids_or_is_told(capsys):
    old = train("cls", make_data("cls", "two", names=("circle", "cross", None)), 2, save_dir="old")
    three = make_data("cls", "three", names=("circle", "cross", "arrow"))
    sets = [pdx.datasets.load(three, split, shuffle=True) for split in ("train", "val")]
    tuning = {"eval_dataset": sets[1], "pretrain_weights": "old/best_model"}
    assert fit(Smooth, three, 1, sets[0], **tuning).labels == [*old.labels, "arrow"]
    Path("three_source/labels.txt").write_text("cross\ncircle\narrow\n")
    listed = shape_set("three_source", "train")
    model = fit(Smooth, three, 1, listed, eval_dataset=None, pretrain_weights="old/best_model")
    assert model.labels == listed.labels and "'circle' from 0 to 1" in capsys.readouterr().err


def test_evaluate_scores_the_shared_classes_and_names_the_rest(run, capsys):
    task, data, model = run
    other = make_data(task, "other", names=("circle", "arrow", "triangle"))
    forgetful = pdx.load_model(model)
    forgetful.card.trained_on = None  # so that the images which both folders share are scored
    whole, found = (pdx.evaluate(forgetful, d, split="all", report="r.html") for d in (data, other))
    said, labels = capsys.readouterr().err, whole.details["labels"]
    assert "The model has no class 'arrow'" in said and "The data has no class 'cross'" in said
    assert (found.details["only_in_data"], found.details["only_in_model"]) == (["arrow"], ["cross"])
    shared = [number for number, name in enumerate(labels) if name != "cross"]
    for key in ("support", "recall") if task in ("cls", "seg") else ("support", "ap"):
        assert [found.details[key][n] for n in shared] == [whole.details[key][n] for n in shared]
    assert found.details["support"][labels.index("cross")] == 0
    assert found.classes["arrow"]["missed"] == whole.classes["cross"]["support"] > 0
    if task == "seg":
        overlaps = [found.details["iou"][n] for n in shared]
        assert found["miou"] == pytest.approx(np.mean([*overlaps, 0]))
    assert scored(model, task, other)[1]["support"] == found.details["support"]


def test_a_script_counts_a_lacking_class_as_missed(shapes, capsys):
    other = pdx.datasets.load(make_data("cls", "other", names=("circle", "arrow", "triangle")))
    details = fit(Smooth, shapes, 1).evaluate(other, return_details=True)[1]
    assert details["support"] == [5, 0, 5, 5] and "no class 'arrow'" in capsys.readouterr().err


@SLOW
def test_a_fine_tuned_model_can_teach_on_its_own_folder():
    train("cls", make_data("cls", "two", names=("circle", "cross", None)), 2, save_dir="old")
    three = make_data("cls", "three", names=("circle", "cross", "arrow"))
    teacher = train("cls", three, pretrain_weights="old/best_model", save_dir="teacher")
    assert train("cls", three, teacher=teacher).labels == ["circle", "cross", "arrow"]
    dataset = pdx.datasets.load(three, "train")
    assert fit(Smooth, three, 1, dataset, eval_dataset=None, teacher=teacher).labels[2] == "arrow"


@SLOW
def test_a_weights_file_needs_no_readable_card(shapes):
    fit(Smooth, shapes, 1, save_dir="first")
    Path("alone").mkdir()
    shutil.copyfile("first/best_model/model.pdparams", "alone/model.pdparams")
    Path("alone/model.yml").write_text("architecture: another library's")
    assert fit(Smooth, shapes, 1, pretrain_weights="alone/model.pdparams").completed_epochs == 1
