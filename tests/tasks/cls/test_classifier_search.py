"""The search for a classifier: its ridge heads, its budget, and the models that it leaves."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge as Reference
from support import StopAt, distance

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes
from paddlekit.errors import DataError, DownloadError
from paddlekit.models.backbones import dinov2
from paddlekit.tasks.cls import probe
from paddlekit.tasks.cls.embedding import Embedder
from paddlekit.tasks.cls.search import probes, race, tuning
from paddlekit.tasks.cls.search.judging import FOLDS, Verdict, deal_folds, softmax
from paddlekit.tasks.cls.search.ridge import Ridge, can_be_judged
from paddlekit.tasks.cls.search.tuning import Counts
from paddlekit.tasks.search import Budget
from paddlekit.weights.pretrained import Weights
from paddlekit.workflows import training
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan

SMALL, BASE = probes.SMALL, probes.BASE


def test_left_out_scores_are_those_of_a_fit_without_the_image(monkeypatch):
    monkeypatch.setattr(probe, "_PENALTIES", [0.5])
    rng = np.random.default_rng(0)
    features, marks = rng.normal(size=(20, 6)), np.eye(3)[rng.integers(3, size=20)]
    rows, scores = probe.standardised(features), probe.left_out_scores(features, marks)
    for index in (0, 7):
        fit = Reference(0.5 * 6).fit(np.delete(rows, index, 0), np.delete(marks, index, 0))
        assert scores[index] == pytest.approx(fit.predict(rows[[index]])[0])


def logits_of(head, features):
    return (features - head.centre) * head.scale @ head.weight + head.bias


def clusters(classes, gap, seed=0, width=200):
    centres = np.random.default_rng(99).normal(size=(classes.max() + 1, width))
    noise = np.random.default_rng(seed).normal(size=(len(classes), width))
    return (gap * centres[classes] + noise).astype(np.float32)


@pytest.mark.parametrize("seed", range(4))
def test_folds_keep_look_alikes_together_and_spread_each_class(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(60, size=150)
    classes, folds = groups % 5, deal_folds(groups % 5, list(map(str, groups)))
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    assert all(len(set(folds[classes == number])) == FOLDS for number in range(5))


def test_a_class_in_one_fold_is_not_judged():
    judged = can_be_judged(np.array([0, 0, 1, 1, 2]), np.array([0, 1, 2, 2, 3]))
    assert judged.tolist() == [True, True, False, False, False]


def test_folds_show_that_random_labels_cannot_be_learned():
    classes = np.arange(120) % 3
    ridge = Ridge.of(features := clusters(classes, 0), classes, np.arange(120) % FOLDS, 3)
    assert (logits_of(ridge.head, features).argmax(axis=1) == classes).mean() > 0.9
    assert Verdict.of(ridge.logits, classes).accuracy < 0.45


@pytest.mark.parametrize("gap", [0.1, 0.15, 0.2])
def test_a_heads_scores_are_about_how_often_it_is_right(gap):
    classes, new = np.arange(400) % 4, np.arange(2000) % 4
    head = Ridge.of(clusters(classes, gap), classes, np.arange(400) // 4 % FOLDS, 4).head
    scores = softmax(logits_of(head, clusters(new, gap, seed=1)))
    assert scores.max(axis=1).mean() == pytest.approx((scores.argmax(1) == new).mean(), abs=0.1)


def test_folds_of_a_few_images_score_about_chance_where_there_is_nothing_to_learn():
    classes, folds = np.arange(30) // 3, np.arange(30) % FOLDS
    ridges = [Ridge.of(clusters(classes, 0, seed), classes, folds, 10) for seed in range(40)]
    assert np.mean([Verdict.of(ridge.logits, classes).accuracy for ridge in ridges]) > 0.09


def test_a_rare_class_is_still_named():
    classes, new = np.r_[np.zeros(300, int), np.ones(8, int)], np.arange(400) % 2
    head = Ridge.of(clusters(classes, 0.35), classes, np.arange(308) % FOLDS, 2).head
    found = logits_of(head, clusters(new, 0.35, seed=1)).argmax(axis=1)
    assert found[new == 1].mean() > 0.5 and found[new == 0].mean() < 0.02


@pytest.mark.parametrize("seed", range(20))
def test_tuning_keeps_to_its_budget_and_more_never_buys_less(seed):
    rng = np.random.default_rng(seed)
    images, work, size = int(10 ** rng.uniform(1, 5)), 10 ** rng.uniform(3, 6), 14 * (6 + seed)
    plans = [
        tuning.affordable_tuning(SMALL, size, Counts(images, 0, 3), w, None)
        for w in (work, 4 * work)
    ]
    if plans[0]:
        assert images <= plans[0].samples and plans[0].gflop(plans[0].samples, images) <= work
        assert (plans[1].stages, plans[1].samples) >= (plans[0].stages, plans[0].samples)
    else:
        assert tuning.Tuning(SMALL, size, 1, 0).gflop(max(images + 1120, 1920), 2 * images) > work


def test_a_step_that_would_take_much_memory_has_fewer_images():
    sizes = (SMALL, 126, 4), (SMALL, 224, 1), (SMALL, 224, 4), (SMALL, 392, 4), (BASE, 196, 4)
    assert [tuning.batch_for(*size) for size in sizes] == [16, 16, 8, 4, 4]


def test_a_large_val_set_leaves_a_slow_cpu_the_last_blocks_to_tune():
    left = Budget().after(1500 * dinov2.gflop(SMALL, 224)).gflop
    assert tuning.affordable_tuning(SMALL, 224, Counts(650, 400, 80), left, None).stages == 1


def test_few_epochs_of_the_users_rule_tuning_out():
    assert tuning.affordable_tuning(SMALL, 224, Counts(100, 20, 3), 1e9, 2) is None
    assert tuning.affordable_tuning(SMALL, 224, Counts(100, 20, 3), 1e9, 30).samples == 3000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return generate_shapes(tmp_path_factory.mktemp("search") / "data", train=40, val=1, side=24)


@pytest.fixture
def searching(narrow_dinov2, monkeypatch):
    monkeypatch.setattr(probes, "_NOTHING_TO_GAIN", 0.02)


@pytest.fixture
def contest(folder, searching, monkeypatch):
    """Plans a run in which the features, and the tuned model's logits, are as good as asked."""
    val, rng = (folder / "val_list.txt").read_text().split(), np.random.default_rng(0)

    def plan(small, base, tuned, settings=None):
        def features(self, images, transforms):
            images = list(map(Path, images))
            assert not {f"{p.parent.name}/{p.name}" for p in images} & set(val)
            classes = np.unique([image.parent.name for image in images], return_inverse=True)[1]
            gap = base if self.model.backbone == BASE else small
            return clusters(classes, gap, width=self._width)

        def logits(self, model, plan):
            truth = np.eye(3)[self._search.classes[self._judged]]
            return tuned * truth + 2 * rng.normal(size=truth.shape)

        monkeypatch.setattr(Embedder, "__call__", features)
        monkeypatch.setattr(race._Race, "_tuned_logits", logits)
        request = FolderRequest(data=folder, settings=settings or {}, devices="cpu")
        return make_plan(request)

    return plan


def chosen(plan):
    card = plan.model.card
    return card.model, card.recipe["searched"].get("tuned_stages"), card.init_params["probe"]


@pytest.mark.parametrize(
    ("small", "base", "tuned", "expected"),
    [
        (1, 1, 20, (SMALL, None, None)),  # It stops at once.
        (0, 1, 20, (BASE, None, None)),
        (0, 0, 20, (SMALL, 4, None)),
        (0.11, 0, -3, (SMALL, None, None)),
        (0.1, 0, 3, (SMALL, 4, SMALL)),
    ],
)
def test_what_does_best_on_the_training_images_wins(small, base, tuned, expected, contest, caplog):
    assert chosen(contest(small, base, tuned)) == expected
    assert "Tried, by accuracy over folds of 120 training images" in caplog.text


def test_a_slower_cpu_tunes_fewer_stages(contest, monkeypatch):
    def stages(gflop):
        monkeypatch.setattr(Budget, "for_run", lambda *_: Budget(gflop, 1))
        return chosen(contest(0, 0, 20))[1]

    one_pass = dinov2.gflop(SMALL, 140)
    assert [stages(passes * one_pass) for passes in (9000, 2000, 500)] == [4, 1, None]


def test_a_finished_model_does_not_fill_a_time_limit(contest):
    assert contest(1, 1, 20, {"time_limit": 3000}).start.choices.time_limit is None


def test_tuning_fills_a_limit_up_to_the_usual_budget_and_then_only_what_it_can_use(contest):
    limits = [contest(0, 0, 20, {"time_limit": s}).start.choices.time_limit for s in (500, 90_000)]
    assert limits[0] == 500 and 600 <= limits[1] < 9000


def test_a_damaged_val_image_stops_the_run_before_its_search(folder, searching, tmp_path, caplog):
    shutil.copytree(folder, copy := tmp_path / "damaged")
    name = (copy / "val_list.txt").read_text().split()[0]
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(DataError, match=Path(name).name):
        make_plan(FolderRequest(data=copy, settings={}, devices="cpu"))
    assert "A search" not in caplog.text


def test_the_search_goes_on_without_the_wider_network(contest, monkeypatch, narrow_dinov2, caplog):
    def fetch(record):
        if "base" in record.repository:
            raise DownloadError("Downloads are switched off.")
        return narrow_dinov2

    monkeypatch.setattr(Weights, "fetch", fetch)
    assert chosen(contest(0, 1, 20)) == (SMALL, 4, None)
    assert "The search leaves out DINOv2_base" in caplog.text


@pytest.fixture
def only_training(monkeypatch):
    for name in ("say_cost", "judge", "finish"):
        monkeypatch.setattr(training, name, lambda *_: None)


# Training shrinks the larger images as it reads them.
@pytest.mark.parametrize(("side", "amp"), [(24, True), (140, False)])
def test_the_run_takes_over_the_searchs_network_and_features(
    side, amp, tmp_path, monkeypatch, narrow_dinov2, bfloat16_cpu, only_training
):
    data = generate_shapes(tmp_path / "data", train=12, val=1, side=side)
    networks, forward = [], dinov2._Stem.forward
    monkeypatch.setattr(dinov2._Stem, "forward", lambda s, x: networks.append(s) or forward(s, x))
    options = {"epochs": 2, "image_size": 42, "devices": "cpu", "use_vdl": False, "amp": amp}
    pdx.train(data, save_dir="whole", **options)
    assert len(networks) == 36 + 3 and len(set(networks)) == 1
    pdx.train(data, callbacks=[StopAt(3)], **options)
    pdx.train(data, resume=True, devices="cpu")  # which has no search, and computes them itself
    assert distance("whole/epoch_2", "output/epoch_2") == 0


def test_a_blend_repeats_resumes_and_learns_on(folder, searching, monkeypatch, only_training):
    monkeypatch.setattr(race, "affordable_tuning", lambda name, *_: tuning.Tuning(name, 32, 4, 240))
    monkeypatch.setattr(tuning, "LEAST_SAMPLES", 16)
    monkeypatch.setattr(race, "LEAST_SAMPLES", 240)
    monkeypatch.setattr(race._Race, "_shares", lambda *_: (0.5,))
    for module in (race, probes):
        monkeypatch.setattr(module, "_CLEAR_LEAD", np.inf)
    options = {"image_size": 32, "devices": "cpu", "use_vdl": False}
    model = pdx.train(folder, save_dir="whole", **options)
    pdx.train(folder, callbacks=[StopAt(9)], **options)
    pdx.train(folder, resume=True, devices="cpu")
    assert distance("whole/epoch_2", "output/epoch_2") == 0

    published, tensors = dinov2.WEIGHTS[SMALL].load(), model.net.state_dict()
    name = "backbone.stages.0.0.query.weight"
    assert np.array_equal(tensors[f"probe.{name}"].numpy(), published[name])
    assert not np.array_equal(tensors[name].numpy(), published[name])

    later = pdx.train(
        folder, epochs=1, pretrain_weights="whole/best_model", save_dir="on", devices="cpu"
    )
    assert later.card.recipe["image_size"] == 32
    name = "probe.head.weight"
    assert not np.array_equal(later.net.state_dict()[name].numpy(), tensors[name].numpy())


@pytest.mark.slow
def test_a_blend_is_exported_and_explained(narrow_dinov2, folder):
    model = pdx.cls.DINOv2_small(3, probe=BASE, probe_stages=1)
    model = pdx.train(folder, model, epochs=1, image_size=42, devices="cpu", use_vdl=False)
    model.export_onnx_model("onnx")
    runners = [source.pipeline().runner for source in (model, pdx.load_model("onnx"))]
    images = np.random.default_rng(0).normal(size=(2, 3, 28, 42)).astype(np.float32)
    np.testing.assert_allclose(*(runner(images)[0] for runner in runners), atol=1e-4)
    assert np.isfinite(pdx.interpret.grad_cam(next(folder.rglob("*.png")), model).heat).all()
