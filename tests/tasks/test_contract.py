"""What every registered task can do, from `check` to a served export."""

import base64
import dataclasses
import json
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pytest
from backbone_support import REPLACED, ShallowClassifier, replace_backbone
from fastapi.testclient import TestClient
from support import StopAt, distance

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.errors import ModelError, UsageError
from paddlekit.export import int8
from paddlekit.io.imaging.images import read_image
from paddlekit.serving.server import create_app
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.spec import TaskSpec
from paddlekit.workflows import quant_aware

pytestmark = pytest.mark.usefixtures("shallow_backbone")

_BRIEF = {"epochs": 4, "image_size": 64, "batch_size": 8, "augment": "none"}
_SHALLOW = {**_BRIEF, "backbone": REPLACED, "learning_rate": 4e-3}
QUICKER = {
    "cls": {**_BRIEF, "model": ShallowClassifier, "image_size": 48, "learning_rate": 4e-3},
    "det": _SHALLOW,
    "ins": {**_SHALLOW, "epochs": 3},
    "seg": {**_BRIEF, "image_size": 48},
    "multilabel": _SHALLOW,
    "obb": {**_SHALLOW, "epochs": 3},
    "keypoints": {**_SHALLOW, "epochs": 2, "image_size": 96, "learning_rate": 1e-2},
    "recognition": {"backbone": REPLACED, "image_size": 64},
}
"""Changes to the demo's arguments that only save time. A task needs no entry here."""

KNOWN, NEVER_GUESSED = get_args(tasks.TaskName), {"recognition"}
LEAST_GAIN = 0.25  # over the untrained model. Scores run from 0 to 1.


class Trained(NamedTuple):
    """A task's run on the demo's data. Tests share it, and must not change its files."""

    task: TaskSpec
    data: Path
    checkpoint: Path
    metric: str
    score: float

    def model(self):
        return pdx.load_model(self.checkpoint)

    def score_of(self, model):
        return pdx.evaluate(model, self.data)[self.metric]


def train(task, data, **changes):
    plain = {"pretrain_weights": None, "use_vdl": False, "devices": "cpu"}
    chosen = {**task.recipe.demo_arguments(), **QUICKER.get(task.name, {}), **changes}
    return pdx.train(data, **{**plain, **chosen})


@pytest.fixture(scope="module", params=tasks.NAMES)
def trained(request, tmp_path_factory):
    task, folder = tasks.named(request.param), tmp_path_factory.mktemp(request.param)
    data, (metric, _) = task.data.generate(folder / "data"), task.recipe.selftest_floor
    with pytest.MonkeyPatch.context() as patch:
        replace_backbone(patch)
        model = train(task, data, save_dir=folder / "output", amp=False)
    score = pdx.evaluate(model, data)[metric]
    return Trained(task, data, folder / "output/best_model", metric, score)


@pytest.fixture(scope="module")
def exports(trained, tmp_path_factory):
    """A folder with the Paddle export, and the ONNX export that was converted from it."""
    folder = tmp_path_factory.mktemp("exports")
    with pytest.MonkeyPatch.context() as patch:
        replace_backbone(patch)
        trained.model().export_inference_model(folder / "paddle")
    pdx.load_model(folder / "paddle").export_onnx_model(folder / "onnx")
    return folder


@pytest.fixture
def few_images(monkeypatch):
    """Training gets the first 8 images of each split."""
    draw = FolderData.with_val_split

    def cut(found, *arguments, **options):
        splits = draw(found, *arguments, **options).splits
        return dataclasses.replace(found, splits={name: part[:8] for name, part in splits.items()})

    monkeypatch.setattr(FolderData, "with_val_split", cut)


def scores(result):
    return result.label_map if result.scores is None else np.sort(result.scores)[-3:]


def assert_agree(found, expected):
    assert len(found) and np.isclose(scores(found), scores(expected), atol=1e-3).mean() > 0.99


def test_its_data_is_checked(trained):
    name = trained.task.name
    # A task that reads the same labels as another one is chosen by its name.
    chosen = {"task": name} if name in NEVER_GUESSED or name not in KNOWN else {}
    checked = pdx.check(trained.data, report="check.html", **chosen)
    assert checked.facts["task"] == name and not checked.errors
    assert "<img" in Path("check.html").read_text("utf-8") and f"task {name}" in str(checked)
    assert checked.facts["labels"] == trained.model().labels
    dataset = pdx.datasets.load(trained.data, "val", **chosen)
    assert dataset[0].name == dataset.image(0) and f"{len(dataset)} images" in repr(dataset)


def test_it_learns(trained):
    assert trained.score >= trained.task.recipe.selftest_floor[1]
    if trained.task.learns_by_steps:  # Any other model can't predict until it is fitted.
        model = trained.model()
        untrained = type(model)(**model.card.init_params)
        untrained.net_initialize(seed=0)
        model.net.set_state_dict(untrained.net.state_dict())
        assert trained.score >= trained.score_of(model) + LEAST_GAIN


def test_its_checkpoint_scores_as_it_did_in_training_and_predicts(trained):
    model, evaluation = trained.model(), pdx.evaluate(trained.checkpoint, trained.data)
    assert tasks.of_card(model.card) is trained.task
    assert "Worst mistakes" in trained.checkpoint.with_name("report.html").read_text("utf-8")
    ((metric, score),) = model.card.eval_metrics.items()
    assert evaluation[metric] == pytest.approx(score, abs=1e-3) and metric in str(evaluation)

    image = pdx.datasets.load(trained.data, "val").image(0)
    result = model(image, score_threshold=0)
    assert result.plot().ndim == 3 and len(result.to_rows()) == len(result)
    assert result._repr_png_().startswith(b"\x89PNG") and Path(image).name in repr(result)


def test_it_learns_in_mixed_precision(trained, bfloat16_cpu):
    if not trained.task.learns_by_steps:
        pytest.skip("A run without steps stays in float32.")
    model = train(trained.task, trained.data)
    assert distance(model, trained.checkpoint) > 0
    assert trained.score_of(model) >= trained.task.recipe.selftest_floor[1]


@pytest.mark.parametrize("amp", [False, True])
def test_a_resumed_run_ends_with_the_same_weights(trained, amp, few_images, bfloat16_cpu):
    if not trained.task.learns_by_steps:
        pytest.skip("A run without steps can't be interrupted.")
    # The run stops within its second epoch. The recipe's augmentation and an average are state too.
    options = {"epochs": 2, "batch_size": 4, "augment": None, "use_ema": True, "amp": amp}
    train(trained.task, trained.data, save_dir="whole", **options)
    train(trained.task, trained.data, callbacks=[StopAt(3)], **options)
    assert not Path("output/epoch_2").exists()
    pdx.train(trained.data, resume=True)
    assert distance("whole/epoch_2", "output/epoch_2") == 0


def test_its_exports_agree_with_it(trained, exports):
    model, image = trained.model(), pdx.datasets.load(trained.data, "val").image(0)
    pdx.load_model(exports / "onnx").export_onnx_model("file", end_to_end=True)
    for export in (exports / "paddle", exports / "onnx", "file/model.onnx"):
        predictor = pdx.deploy.Predictor(export, use_gpu=False)
        assert_agree(predictor(image, score_threshold=0), model(image, score_threshold=0))
    rows = pdx.compare([exports / "onnx", "file", model], trained.data)["differences"]
    assert [row["difference"] for row in rows] == pytest.approx([0, 0], abs=0.02)


def test_its_export_drafts_labels_and_is_served(trained, exports):
    image, onnx = Path(pdx.datasets.load(trained.data, "val").image(0)), exports / "onnx"
    drafts = pdx.label(onnx, image, "drafts", "cvat")["drafts"]
    assert [draft["file"] for draft in drafts] == [image.name]
    client = TestClient(create_app(onnx))
    answer = client.post("/predict?score_threshold=0&draw=true", content=image.read_bytes()).json()
    found = pdx.deploy.Predictor(onnx, use_gpu=False)(image, score_threshold=0)
    assert answer["predictions"] == found.to_json()
    assert read_image(base64.b64decode(answer["picture"])).ndim == 3


def test_int8_keeps_its_score(trained, exports, capsys):
    options = ["--format", "int8", "--data", str(trained.data), "--calibration-images", "16"]
    options += ["--max-drop", "100", "--end-to-end"]  # so that no layer returns to float
    assert main(["export", str(exports / "onnx"), "--save-dir", "int8", *options]) == 0
    capsys.readouterr()
    assert main(["evaluate", "int8", str(trained.data), "--json"]) == 0
    score = json.loads(capsys.readouterr().out)[trained.metric]
    assert score >= 0.8 * trained.score
    assert pdx.load_model("int8").status == "Quant"


@pytest.mark.slow
def test_quantization_aware_training_keeps_its_score(trained, monkeypatch, capsys):
    replace_backbone(monkeypatch)  # as for `trained`, though the test is slow
    monkeypatch.setattr(int8._Search, "calibrated", lambda *_: int8._Trial(None, 1, None, {}, 99))
    monkeypatch.setattr(quant_aware, "_STEPS", 4)
    options = ["--format", "int8", "--data", str(trained.data), "--max-drop", "50"]
    has_failed = main(["export", str(trained.checkpoint), "--save-dir", "int8", *options])
    if not trained.task.learns_by_steps:
        assert has_failed and "does not learn by steps" in capsys.readouterr().err
        return
    assert "quantization-aware" in pdx.load_model("int8").card.quantization["scheme"]
    assert trained.score_of("int8") >= 0.8 * trained.score


def test_pruning_keeps_its_score(trained):
    if not trained.task.learns_by_steps:
        with pytest.raises(UsageError, match="can't be pruned"):
            pdx.prune(trained.checkpoint, trained.data, 0.8)
        return
    options = {"epochs": 1, "batch_size": 8, "use_vdl": False}
    pruned = pdx.prune(trained.checkpoint, trained.data, 0.8, **options)
    before, after = pruned.card.pruning["flops"]
    assert after <= 0.8 * before and pruned.status == "Prune"
    assert pruned.card.transforms == trained.model().card.transforms
    assert trained.score_of("pruned/best_model") >= 0.6 * trained.score


@pytest.mark.parametrize("key", ["model_type", "decoding"])
def test_an_unknown_task_is_an_error(key):
    card = ModelCard("Future", "detector", 2)
    with pytest.raises(ModelError, match=r"'depth'\. Upgrade"):
        tasks.of_card(dataclasses.replace(card, **{key: "depth"}))
    with pytest.raises(UsageError, match="task can't be 'depth'"):
        pdx.check(".", task="depth")
