"""What a newcomer meets in the first hour."""

import shutil
from pathlib import Path

import pytest
from support import Tiny, fit, run_script

import paddlekit as pdx
from paddlekit.errors import UsageError


@pytest.fixture
def model(shapes):
    return fit(Tiny, shapes, 1)


def test_drawings_saved_into_a_dataset_are_no_class_and_replace_nothing(model, shapes):
    shutil.copytree(shapes, "data", ignore=shutil.ignore_patterns("*.txt"))
    results = list(pdx.predict(model, "data/*/val_000.png"))
    saved = [result.save("data/drawn") for result in results]
    assert len(set(saved)) == 3 and results[1].save("data/drawn") == saved[1]
    assert pdx.check("data").facts["labels"] == model.labels
    Path("visualize_val_000.jpg").write_bytes(b"mine")
    assert results[0].save().name == "visualize_val_000_2.jpg"


def test_a_result_takes_a_list_of_names(model, shapes):
    result = model(shapes / "cross/val_000.png", topk=3)
    assert set(result[["circle", "cross"]].class_names) == {"circle", "cross"}
    assert len(result[[]]) == 0
    with pytest.raises(UsageError, match="crosss"):
        result[["circle", "crosss"]]


def test_a_column_is_valid_gives_the_split(shapes):
    shutil.copytree(shapes, "data", ignore=shutil.ignore_patterns("*.txt"))
    images = [path.relative_to("data") for path in Path("data").rglob("*.png")]
    rows = [f"{path.as_posix()},{path.parent},{'val' in path.name}" for path in images]
    Path("data/labels.csv").write_text("\n".join(["image,label,is_valid", *rows]))
    assert len(pdx.datasets.load("data", "val", format="table")) == 15


def test_a_rate_for_a_frozen_backbone_is_said_to_do_nothing(shapes, narrow_dinov2, caplog):
    quick = {"epochs": 1, "image_size": 42, "use_vdl": False}
    pdx.train(shapes, "DINOv2_small", backbone_lr_factor=2, **quick)
    assert "the whole backbone is frozen" in caplog.text


@pytest.mark.slow
def test_a_new_process_starts_from_another_tasks_model(shapes, label_maps):
    quick = {"epochs": 1, "image_size": 32, "use_vdl": False}
    pdx.train(shapes, "ResNet18", pretrain_weights=None, save_dir="first", **quick)
    start = f"pdx.train(sys.argv[1], pretrain_weights='first/best_model', **{quick})"
    assert (
        run_script(f"import sys, paddlekit as pdx\nprint({start}.backbone)", label_maps)
        == "ResNet18\n"
    )
