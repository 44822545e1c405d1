"""What every registered task can do, from `check` to a served export."""

import base64
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support import StopAt, distance

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.errors import ModelError, UsageError
from paddlekit.io.imaging.images import read_image
from paddlekit.serving.server import create_app
from paddlekit.stored.card import ModelCard
from paddlekit.workflows.scored_images import scored_images


@pytest.fixture
def few_images(monkeypatch):
    """Training and evaluation get the first 8 images of each split."""
    draw = FolderData.with_val_split

    def cut(found, seed):
        splits = {name: part[:8] for name, part in draw(found, seed).splits.items()}
        return dataclasses.replace(found, splits=splits)

    monkeypatch.setattr(FolderData, "with_val_split", cut)

    def first_scored(*arguments, **options):
        part, entries, left_out = scored_images(*arguments, **options)
        return part, entries[:8], left_out

    monkeypatch.setattr("paddlekit.workflows.evaluation.scored_images", first_scored)


def train(task, **changes):
    quick = {"epochs": 1, "batch_size": 4, "image_size": 64, "use_vdl": False, "devices": "cpu"}
    arguments = {**task.recipe.demo_arguments(), **quick, **changes}
    return pdx.train("data", pretrain_weights=None, **arguments)


def scores(result):
    return result.label_map if result.scores is None else np.sort(result.scores)[-3:]


@pytest.mark.parametrize("name", tasks.NAMES)
def test_from_check_to_a_served_export(name, few_images):
    task = tasks.named(name)
    task.data.generate(Path("data"))
    checked = pdx.check("data", report="check.html")
    assert task.name == checked.facts["task"] == name and not checked.errors
    assert "<img" in Path("check.html").read_text("utf-8") and f"task {name}" in str(checked)

    model = train(task)
    assert tasks.of_card(model.card) is task and model.labels == checked.facts["labels"]
    assert "Worst mistakes" in Path("output/report.html").read_text("utf-8")
    ((metric, score),) = model.card.eval_metrics.items()
    evaluation = pdx.evaluate("output/best_model", "data")
    assert evaluation[metric] == pytest.approx(score, abs=1e-3) and metric in str(evaluation)

    dataset = pdx.datasets.load("data", "val")
    image, sample = dataset.image(0), dataset[0]
    assert sample.name == image and f"{len(dataset)} images" in repr(dataset)
    for parameter, values in model.net.named_parameters():
        # After two steps, a detector would find no object, and its masks would be empty.
        if parameter.endswith(("classes.bias", "kernels.bias")):
            values.set_value(values + 4)
    expected = model(image, score_threshold=0)
    assert expected.plot().ndim == 3 and len(expected.to_rows()) == len(expected)
    assert expected._repr_png_().startswith(b"\x89PNG") and Path(image).name in repr(expected)

    model.export_onnx_model("onnx")
    found = pdx.deploy.Predictor("onnx", use_gpu=False)(image, score_threshold=0)
    assert len(found) and np.isclose(scores(found), scores(expected), atol=1e-3).mean() > 0.99
    drafts = pdx.label("onnx", image, "drafts", "cvat")["drafts"]
    assert [draft["file"] for draft in drafts] == [Path(image).name]
    assert pdx.compare(["onnx", model], "data")["differences"][0]["difference"] == pytest.approx(
        0, abs=0.01
    )
    client = TestClient(create_app("onnx"))
    answer = client.post("/predict?score_threshold=0&draw=true", content=Path(image).read_bytes())
    assert answer.json()["predictions"] == found.to_json()
    assert read_image(base64.b64decode(answer.json()["picture"])).ndim == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", tasks.NAMES)
def test_resumes_prunes_and_quantizes(name, few_images, capsys):
    task = tasks.named(name)
    task.data.generate(Path("data"))
    pruned = train(task, epochs=2, save_dir="whole")
    if task.learns_by_steps:
        train(task, epochs=2, callbacks=[StopAt(3)], use_vdl=False)
        pdx.train("data", resume=True)
        assert distance("whole/epoch_2", "output/epoch_2") == 0
        pruned = pdx.prune("output/best_model", "data", 0.8, epochs=1)
        before, after = pruned.card.pruning["flops"]
        assert after <= 0.8 * before
    else:
        with pytest.raises(UsageError, match="can't be pruned"):
            pdx.prune("whole/best_model", "data", 0.8)
    pruned.export_inference_model("paddle")
    int8 = ["--format", "int8", "--data", "data", "--max-drop", "100", "--calibration-images", "4"]
    int8.append("--end-to-end")
    assert main(["export", "paddle", "--save-dir", "int8", *int8]) == 0
    capsys.readouterr()
    assert main(["evaluate", "int8", "data", "--json"]) == 0
    assert pruned.card.eval_metrics.keys() <= json.loads(capsys.readouterr().out).keys()


@pytest.mark.parametrize("key", ["model_type", "decoding"])
def test_an_unknown_task_is_an_error(key):
    card = ModelCard("Future", "detector", 2)
    with pytest.raises(ModelError, match=r"'depth'\. Upgrade"):
        tasks.of_card(dataclasses.replace(card, **{key: "depth"}))
    with pytest.raises(UsageError, match="task can't be 'depth'"):
        pdx.check(".", task="depth")
