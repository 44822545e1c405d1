import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics
from support import Smooth, Tiny, distance, fit, paddle, shape_set, weights

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.errors import ModelError, UsageError
from paddlekit.tasks.cls.metrics import score_classes
from paddlekit.weights.pretrained import Weights


@pytest.mark.parametrize(
    ("name", "twin"),
    [("ResNet50", "resnet50"), ("ResNet101", "resnet101")],
)
def test_parameter_counts_match_paddles_own_networks(name, twin):
    def count(network):
        return sum(int(np.prod(parameter.shape)) for parameter in network.parameters())

    with paddle.LazyGuard():
        assert count(getattr(pdx.cls, name)().net) == count(getattr(paddle.vision.models, twin)())


@pytest.mark.parametrize("name", ["ResNet18", "ResNet50"])
def test_imagenet_weights_know_shoes(name, reference):
    model = getattr(pdx.cls, name)()
    model.net_initialize("IMAGENET")
    photos = sorted((reference / "data/clothing_cls/shoes").iterdir())[:8]
    results = model.batch_predict(photos, T.ComposedClsTransforms("test"), topk=5)
    footwear = {502, 514, 630, 770, 774}
    assert sum(any(e["category_id"] in footwear for e in result) for result in results) >= 6
    model.save_model("saved")
    assert distance(pdx.load_model("saved"), model) == 0
    if name == "ResNet18":
        assert model.get_model_info()["variant"] == {"first_shortcut": "identity"}


def test_weights_on_disk_need_no_request(monkeypatch, tmp_path):
    def refuse(*arguments, **named):
        raise OSError("no network")

    cached = pdx.cls.ResNet18.weights["IMAGENET"]
    path = cached.fetch()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path))
    assert cached.fetch() == path
    absent = Weights("nobody/nothing", "none", dict)
    with pytest.raises(ModelError, match=re.escape(f"put it at {absent.manual_path}")):
        absent.fetch()
    absent.manual_path.parent.mkdir(parents=True)
    absent.manual_path.touch()
    assert absent.fetch() == absent.manual_path


def test_only_a_head_of_another_size_is_skipped(capsys):
    Tiny(5).save_model("five")
    model = Tiny(3)
    model.net_initialize("five")
    assert (weights(model)["0.weight"] == weights("five")["0.weight"]).all()
    assert "head starts fresh" in capsys.readouterr().err
    for other in (Smooth(5), pdx.cls.MobileNetV2(5)):
        with pytest.raises(ModelError, match="does not fit"):
            other.net_initialize("five")


@pytest.mark.parametrize(
    ("source", "words"), [("no/such.pdparams", "does not exist"), ("IMAGENET", "has no IMAGENET")]
)
def test_weights_that_are_not_there(source, words, shapes):
    with pytest.raises(ModelError, match=words):
        fit(Tiny, shapes, pretrain_weights=source)
    assert not Path("output/epoch_1").exists()


def test_metric_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    truths, scores = rng.integers(7, size=200), rng.dirichlet(np.ones(7), 200)
    found, details = score_classes(truths, scores, list("abcdefg"))
    guesses = scores.argmax(axis=1)
    assert found["acc1"] == sklearn_metrics.accuracy_score(truths, guesses)
    assert found["acc5"] == sklearn_metrics.top_k_accuracy_score(truths, scores, k=5)
    assert details["loss"] == pytest.approx(sklearn_metrics.log_loss(truths, scores))
    np.testing.assert_allclose(
        [details[key] for key in ("precision", "recall", "f1", "support")],
        sklearn_metrics.precision_recall_fscore_support(truths, guesses),
    )
    assert (details["confusion_matrix"] == sklearn_metrics.confusion_matrix(truths, guesses)).all()


def test_evaluation_ignores_batch_size_and_the_order_of_labels(shapes):
    model, val = fit(Tiny, shapes), shape_set(shapes, "val")
    expected, details = model.evaluate(val, return_details=True)
    reordered = val.with_labels(val.labels[::-1])
    found, other_details = model.evaluate(reordered, 4, return_details=True)
    assert found == expected and list(found) == ["acc1", "acc3"]
    np.testing.assert_allclose(other_details["pred_scores"], details["pred_scores"], atol=1e-6)
    assert other_details["true_labels"] == details["true_labels"]


def test_a_batch_of_mixed_sizes_gives_what_each_image_gives(shapes):
    model, rng = fit(Tiny, shapes, 1), np.random.default_rng(0)
    images = [rng.integers(0, 256, (30, width, 3), np.uint8) for width in (30, 90, 30)]
    for image, result in zip(images, model.batch_predict(images), strict=True):
        assert result[0] == pytest.approx(model.predict(image)[0], abs=1e-6)
    with pytest.raises(UsageError, match="list of images"):
        model.batch_predict("a.jpg")


def test_unequal_classes_get_a_balanced_accuracy():
    def details(truths):
        scores = np.tile([0.8, 0.1, 0.1], (len(truths), 1))
        return score_classes(np.array(truths), scores, ["good", "scratched", "absent"])[1]

    assert details([0] * 9 + [1])["summary"] == {"balanced_acc1": 0.5}
    assert "summary" not in details([0, 0, 0, 1, 1])
