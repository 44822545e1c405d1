"""Students of another architecture or size than their teachers, and images without labels."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from det_support import small
from seg_support import Local
from support import Recorder, Smooth, StopAt, Tiny, distance

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.cls import transforms as cls_steps
from paddlekit.data.generated import generate_shapes
from paddlekit.data.labels.rasterize import PaintedMask
from paddlekit.data.splits.memory import digests_of, unpacked
from paddlekit.engine.teaching.teacher import Conversion, Teacher
from paddlekit.errors import DataError, UsageError
from paddlekit.seg import transforms as seg_steps
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.decoder import Detection


def train(data, model, **options):
    usual = {"epochs": 1, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    return pdx.train(data, model, **{**usual, **options})


def photos_of(root, folder="more"):
    """Pictures like the dataset's. They are upside down, since copies of val are left out."""
    Path(folder).mkdir()
    for image in Path(root, "JPEGImages").iterdir():
        cv2.imwrite(f"{folder}/{image.name}", cv2.imread(str(image))[::-1])
    return sorted(Path(folder).iterdir())


@pytest.fixture(scope="module")
def wise(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wise")
    train(shapes, Tiny, image_size=64, epochs=3, save_dir=folder)
    return folder / "best_model"


@pytest.mark.parametrize("seed", range(4))
def test_a_teacher_sees_the_students_image_as_its_own_transforms_would_give_it(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(256, size=(32, 64, 3), dtype=np.uint8)

    def chain(*steps):
        made = seg_steps.Compose([*steps, seg_steps.Normalize(*rng.uniform(0.2, 0.6, (2, 3)))])
        made.to_rgb = bool(rng.integers(2))
        return made

    student, teacher = chain(), chain(seg_steps.ResizeByLong(128))
    seen = student.load(image, rng).image.transpose(2, 0, 1)
    converted = Conversion.between(student, teacher, image)(seen)
    np.testing.assert_allclose(converted.image, teacher.load(image, rng).image, atol=1e-4)


def test_alike_transforms_leave_the_image_as_it_is(shapes):
    chain, image = cls_steps.Compose([cls_steps.Normalize()]), np.full((9, 7, 3), 50, np.uint8)
    seen = chain.load(image, np.random.default_rng(0)).image
    converted = Conversion.between(chain, chain, image)(seen.transpose(2, 0, 1))
    np.testing.assert_array_equal(converted.image, seen)


def test_a_larger_classifier_looks_at_each_image_once(shapes, wise, monkeypatch):
    teacher, sizes = pdx.load_model(wise), []
    teacher.net[0].register_forward_pre_hook(lambda _, given: sizes.append(given[0].shape))
    train(shapes, Smooth, teacher=teacher, epochs=3, callbacks=[recorder := Recorder()])
    assert sizes == [[1, 3, 64, 64]] * 24
    assert min(recorder.column("loss_teacher")) > 0


def test_a_teachers_result_is_the_models_own(shapes, wise):
    model = pdx.load_model(wise)
    for image in (shapes / "circle/val_000.png", shapes / "cross/val_001.png"):
        own, taught = model(image), Teacher(model).result(str(image))
        assert taught.class_ids.tolist() == own.class_ids.tolist()
        np.testing.assert_allclose(taught.scores, own.scores, atol=1e-5)


def test_unlabelled_images_join_with_the_teachers_labels_and_resume(shapes, wise, caplog):
    more = generate_shapes(Path("more"), train=4, val=1, side=48)
    new = sorted(more.rglob("*.png"))
    held_out = Path(shapes, Path(shapes, "val_list.txt").read_text("utf-8").split()[0])
    shutil.copy(held_out, more / "copy.png")
    (more / "damaged.png").write_bytes(b"not a picture")
    options = {"teacher": wise, "unlabelled": more, "epochs": 2}
    model = train(shapes, Smooth, save_dir="whole", **options)
    remembered = unpacked(model.card.trained_on)
    assert len(remembered) == 24 + len(new) and digests_of([held_out])[0] not in remembered
    assert "1 images of more are left out" in caplog.text and "damaged.png" in caplog.text

    train(shapes, Smooth, callbacks=[StopAt(3)], **options)
    pdx.train(shapes, Smooth, resume=True)
    assert distance("whole/epoch_2", "output/epoch_2") == 0


def test_what_cannot_teach_is_refused(shapes, scenes, wise):
    with pytest.raises(UsageError, match="need a teacher"):
        train(shapes, Smooth, unlabelled=scenes)
    with pytest.raises(DataError, match="has no images besides those of"):
        train(shapes, Smooth, teacher=wise, unlabelled=shapes)
    with pytest.raises(DataError, match="absent is none"):
        train(shapes, Smooth, teacher=wise, unlabelled="absent")
    with pytest.raises(UsageError, match="it is a classifier, and the student a detector"):
        train(scenes, small("FCOS"), teacher=wise, unlabelled=shapes)


def test_a_teacher_that_has_seen_val_is_named(shapes, wise, caplog):
    swapped = Path(shutil.copytree(shapes, "swapped"))
    shutil.copy(swapped / "train_list.txt", swapped / "val_list.txt")
    train(swapped, Smooth, teacher=wise)
    assert "The teacher was trained on 24 of the 24 val images" in caplog.text


def test_a_student_takes_its_teachers_split(shapes, caplog):
    photos = shutil.copytree(shapes, "photos", ignore=shutil.ignore_patterns("*_list.txt"))
    train(photos, Smooth, seed=5, save_dir="teacher")
    student = train(photos, Smooth, teacher="teacher/best_model")
    assert student.card.recipe["split_seed"] == 5 and "teacher was trained on" not in caplog.text


def test_a_segmenter_learns_from_one_of_another_size(label_maps):
    train(label_maps, Local, save_dir="wise", image_size=64, epochs=10, learning_rate=0.03)
    teacher, images = pdx.load_model("wise/best_model"), photos_of(label_maps)
    teacher.card.transforms.insert(0, {"ResizeByLong": {"long_size": 128}})
    teacher.net[-1].bias.set_value(np.array([0, 0, 40, 0], np.float32))
    options = {"epochs": 6, "learning_rate": 0.03, "unlabelled": "more", "teacher": teacher}
    train(label_maps, Local, rebalance=False, **options)  # which would fight so odd a teacher
    student = pdx.load_model("output/epoch_6")
    assert (teacher(images[0]).label_map == 2).mean() > 0.7
    assert (student(images[0]).label_map == teacher(images[0]).label_map).mean() > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_a_predicted_mask_reads_back_whole(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 3, 200], size=rng.integers(1, 30, 2)).astype(np.uint8)
    mask = PaintedMask.of(labels, Path("a.jpg"))
    np.testing.assert_array_equal(mask.read(mask.ids + 1), labels + 1)
    assert mask.counts.tolist() == np.unique(labels, return_counts=True)[1].tolist()


@pytest.mark.usefixtures("shallow_backbone")
def test_a_detector_learns_the_boxes_that_another_family_finds(scenes, monkeypatch):
    """The teacher's box is the middle of its own view, which is twice as large."""
    teacher, taught = train(scenes, small("YOLOv3"), image_size=128, save_dir="wise"), []
    raw = Detection.detections

    def middle(self, outputs, sample):
        if self.card is not teacher.card:
            return raw(self, outputs, sample)
        box = np.multiply(sample.size * 2, [[0.25, 0.25, 0.75, 0.75]])
        return raw(self, [box, np.array([[0, 1.0, 0]])], sample)

    class Watching(pdx.det.FCOS):
        def loss(self, outputs, batch):
            taught.append(batch.samples[0])
            return super().loss(outputs, batch)

    monkeypatch.setattr(Detection, "detections", middle)
    student = Watching(3, "PPLCNet_x0.75", fpn_channels=32, head_convs=1)
    train(scenes, student, image_size=64, teacher=teacher, callbacks=[recorder := Recorder()])
    assert min(recorder.column("loss_teacher")) > 0
    own, theirs = taught[:2]
    assert theirs.image is own.image and theirs.objects.classes.tolist() == [1]
    wanted = np.multiply(own.size * 2, [0.25, 0.25, 0.75, 0.75])
    assert box_ops.iou(theirs.objects.boxes[0], wanted) > 0.99


@pytest.mark.usefixtures("shallow_backbone")
def test_masks_are_taught_only_by_a_model_that_gives_them(instances):
    images = photos_of(instances)
    teacher = train(instances, small("MaskRCNN"), image_size=64, save_dir="wise")
    teacher.card = replace(teacher.card, score_threshold=0.0, class_thresholds=None)
    result = teacher(images[0])[:4]
    labels = tasks.named("ins").data.labels_from(result, images[0])
    areas = [int(mask.sum()) for mask in result.masks if mask.any()]
    assert areas and [item.segmentation.area for item in labels.objects] == areas

    options = {"image_size": 64, "callbacks": [recorder := Recorder()], "unlabelled": "more"}
    train(instances, small("SOLOv2"), teacher=teacher, **options)
    assert len(recorder.steps) == 10 and min(recorder.column("loss_teacher")) > 0
    with pytest.raises(UsageError, match="learns masks, which the teacher does not give"):
        train(instances, small("SOLOv2"), teacher=small("FCOS"), save_dir="other")


def test_the_advice_after_a_run_gives_a_small_student(shapes, narrow_dinov2, caplog, monkeypatch):
    pdx.train(shapes, epochs=1, image_size=56, save_dir="my run", use_vdl=False)
    (line,) = [text for text in caplog.messages if "For a faster one" in text]
    assert " MB, and takes " in line
    words = shlex.split(line.partition("For a faster one: ")[2])
    quick = ["--epochs", "1", "--image-size", "32", "--pretrain-weights", "none"]
    assert main([*words[1:], *quick]) == 0
    assert pdx.load_model("my run_small/best_model").card.model == "ResNet18"
    assert "loss_teacher" in Path("my run_small/metrics.csv").read_text("utf-8")
