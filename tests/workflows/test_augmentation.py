"""The `augment` option, and the samples that a detector's recipe draws."""

import collections
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from support import Smooth, StopAt, distance

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.files import roles
from paddlekit.data.generated import generate_scenes
from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.loading.bands import measure_bands
from paddlekit.errors import UsageError
from paddlekit.io.imaging import images
from paddlekit.preprocessing.base import Chain, Mixing
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.augmentation import chosen_kinds
from paddlekit.tasks.det.transforms.windows import RandomWindow
from paddlekit.tasks.seg.transforms.focus import FocusedCrop
from paddlekit.viz.predictions import thumbnail
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan

TASKS = [("shapes", "cls"), ("scenes", "det"), ("instances", "ins"), ("label_maps", "seg")]
TASKS += [("scenes", "multilabel")]


def plan(data, task, **choices):
    usual = {"save_dir": "output", "devices": "cpu"}
    request = FolderRequest(
        data=data, task=task, settings={"pretrain_weights": None}, **usual, **choices
    )
    return make_plan(request)


def drawn(dataset, count):
    return [dataset.load(0, dataset.transforms, np.random.default_rng(n), 1) for n in range(count)]


@pytest.mark.parametrize(
    ("given", "kinds"),
    [
        (None, "crop flip"),
        (True, "crop flip"),
        (False, ""),
        ("None", ""),
        ("no-flip", "crop"),
        ("No_Flips", "crop"),
        ("Turn, color", "colour turn"),
        (["turn", "flip", "no-flip"], "turn"),
    ],
)
def test_it_is_read_as_people_type_it(given, kinds):
    known = "crop", "flip", "turn", "colour"
    assert chosen_kinds(given, frozenset({"crop", "flip"}), known) == set(kinds.split())


@pytest.mark.parametrize("given", ["flp", "mosaic", "none,flip", 3, [1]])
def test_a_kind_that_the_recipe_lacks_is_refused(shapes, given):
    with pytest.raises(UsageError, match="augment"):
        plan(shapes, "cls", augment=given)


@pytest.mark.parametrize(("data", "task"), TASKS)
def test_no_flip_mirrors_nothing_and_none_changes_nothing(request, data, task):
    def samples(augment):
        return drawn(plan(request.getfixturevalue(data), task, augment=augment).train_set, 12)

    def mirrored(augment):
        return [np.linalg.det(sample.from_source) < 0 for sample in samples(augment)]

    assert any(mirrored("flip")) and not any(mirrored("no-flip"))
    assert len({sample.image.tobytes() for sample in samples("none")}) == 1


@pytest.mark.parametrize(("data", "task"), TASKS)
def test_every_kind_changes_the_batches(request, data, task):
    root, size = request.getfixturevalue(data), {"image_size": 32}

    def views(augment):
        made = plan(root, task, augment=augment, **size)
        loader = made.model.build_train_data_loader(made.train_set, 2)
        return len({loader.first_image(draw).tobytes() for draw in range(8)})

    assert [kind for kind in tasks.named(task).recipe.known_augmentation if views(kind) < 2] == []


def test_mosaics_end_before_the_run_does(scenes):
    steps = plan(scenes, "det", augment="mosaic", epochs=20).train_set.transforms.transforms
    assert [step.last_epoch for step in steps if isinstance(step, Mixing)] == [17]


def test_a_resumed_run_keeps_its_augmentation(shapes):
    options = {"epochs": 2, "image_size": 32, "pretrain_weights": None, "augment": "turn"}
    pdx.train(shapes, Smooth, save_dir="whole", **options)
    pdx.train(shapes, Smooth, callbacks=[StopAt(2)], **options)
    assert pdx.train(shapes, Smooth, resume=True).card.recipe["augment"] == ["turn"]
    assert distance("whole/epoch_2", "output/epoch_2") == 0


def test_a_run_that_recorded_none_goes_on_with_flips_and_scales(scenes):
    small = {"backbone": "PPLCNet_x0.75", "image_size": 64, "pretrain_weights": None}
    pdx.train(scenes, epochs=2, augment="flip,scale", callbacks=[StopAt(1)], **small)
    card = Path("output/step_1/model.yml")
    fields = yaml.safe_load(card.read_text("utf-8"))
    del fields["recipe"]["augment"]
    card.write_text(yaml.safe_dump(fields), "utf-8")
    assert pdx.train(scenes, resume=True).card.recipe["augment"] == ["flip", "scale"]


@pytest.mark.parametrize("seed", range(20))
def test_a_windows_boxes_lie_on_their_objects(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(60, 900, 2)
    sides = (rng.uniform(0.1, 0.9, 2) * (width, height)).astype(int)
    x, y = rng.integers((width, height) - sides + 1)
    image = np.zeros((height, width, 3), np.uint8)
    image[y : y + sides[1], x : x + sides[0]] = 255
    box = Instances(np.array([[x, y, x + sides[0], y + sides[1]]], np.float32), np.array([0]))
    window = RandomWindow(256, (128, 96), [1.0])
    parts = [window.apply(Sample.of(image, instances=box), rng) for _ in range(10)]
    assert all(part.size[0] <= 128 and part.size[1] <= 96 for part in parts)
    assert sum(len(part.objects) for part in parts) >= 5
    for part in (part for part in parts if len(part.objects)):
        rows, columns = np.nonzero(part.image[..., 0] > 127)
        extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(part.objects.boxes[0], extent, atol=1.5)


def test_a_mosaic_draws_small_photos_without_decoding_them_again(scenes, monkeypatch):
    made = plan(scenes, "det").train_set
    made.transforms.pixels = made.check_images()  # as a run does
    for index in range(len(made.file_list)):
        made.load(index, made.transforms, np.random.default_rng(index), 1)
    reads, read = [], Chain._read
    monkeypatch.setattr(Chain, "_read", lambda self, path: reads.append(path) or read(self, path))
    for seed in range(10):
        made.load(0, made.transforms, np.random.default_rng(seed), 1)
    assert "Mosaic" in repr(made.transforms) and not reads


def test_large_photos_are_decoded_once_to_the_same_windows(tmp_path, monkeypatch):
    photos = generate_scenes(tmp_path / "large", train=2, val=1, side=300)
    made = plan(photos, "det", image_size=64, augment="no-mosaic")
    reads, read = [], Chain._read
    monkeypatch.setattr(Chain, "_read", lambda self, path: reads.append(path) or read(self, path))
    kept = drawn(made.train_set, 5)
    assert len(reads) == 1
    made.train_set.transforms.small_copies = SmallCopies(128, bound=0)
    for first, second in zip(kept, drawn(made.train_set, 5), strict=True):
        np.testing.assert_array_equal(first.image, second.image)
        np.testing.assert_array_equal(first.objects.boxes, second.objects.boxes)
    assert len(reads) == 6 and any(len(sample.objects) for sample in kept)


@pytest.mark.parametrize("upright", [True, False])
def test_a_large_jpeg_is_decoded_small_and_lies_as_the_whole_does(upright):
    exif, pixels = Image.Exif(), np.zeros((400, 640, 3), np.uint8)
    exif[0x0112], pixels[:200, :160, 0] = 6, 255
    Image.fromarray(pixels).save("large.jpg", exif=exif)
    chain = pdx.cls.transforms.Compose([pdx.cls.transforms.Resize(32, "AREA")], upright=upright)
    whole = chain.load("large.jpg", rng := np.random.default_rng(0), label=1)
    chain.small_copies, chain._read = SmallCopies(80, is_smooth=True), None
    small = chain.load("large.jpg", rng, label=1)
    assert np.abs(small.image - whole.image).mean() < 2 and small.source_size == whole.source_size
    np.testing.assert_allclose(small.from_source, whole.from_source)


def test_only_a_glance_at_a_large_photo_is_decoded_small(monkeypatch):
    rng, mask = np.random.default_rng(0), np.zeros((900, 1200), np.uint8)
    mask[200:600, 300:800] = 255
    photo = Image.fromarray(rng.integers(30, 220, (90, 120, 3), np.uint8)).resize((1200, 900))
    photo.save("photo.jpg")
    Image.fromarray(mask).save("mask.jpg")
    whole = images.read_image("photo.jpg")
    assert roles.is_flat(Path("mask.jpg"))
    monkeypatch.setattr(images, "_decode", None)
    monkeypatch.setattr(roles, "read_mask_file", None)
    assert not roles.is_flat(Path("photo.jpg")) and measure_bands(["photo.jpg"], None) == {}
    small, expected = (thumbnail(source, 120).astype(int) for source in ("photo.jpg", whole))
    assert small.shape == (90, 120, 3) and np.abs(small - expected).mean() < 6


def test_large_val_images_are_prepared_once_and_exactly(tmp_path, monkeypatch):
    val = plan(
        generate_scenes(tmp_path / "large", train=2, val=1, side=300), "det", image_size=64
    ).val_set
    first = val[0]
    monkeypatch.setattr(Chain, "_read", None)
    assert val[0] is first
    with pytest.raises(TypeError):  # with other labels, it is read again
        val.ignoring(val.labels)[0]


def sparse_recipe(images, rare_images=0, side=40, size=(2000, 1500)):
    def entry(number):
        objects = [Object("common", (100, 100, 100 + side, 100 + side))]
        objects += [Object("rare", (1500, 1000, 1540, 1040))] * (number < rare_images)
        return Path(f"{number}.jpg"), Annotation(size, objects)

    splits = {"train": list(map(entry, range(images)))}
    found = FolderData(ReadContext(), Path(), "", LabelKind.OBJECTS, ["common", "rare"], splits)
    return tasks.named("det").recipe(found, "cpu")


def test_rare_classes_are_drawn_more_often():
    recipe = sparse_recipe(200, rare_images=4)
    size = recipe.image_size()
    counts = collections.Counter(image.stem for image, _ in recipe.training_entries(size))
    assert counts["0"] >= 3 * counts["100"]
    window, rng = recipe.train_transforms(size).transforms[0], np.random.default_rng(0)
    boxes = np.array([item.box for item in recipe.data.splits["train"][0][1].objects], np.float32)
    image = np.zeros((1500, 2000, 1), np.uint8)
    sample = Sample.of(image, instances=Instances(boxes, np.arange(2)))
    found = np.concatenate([window.apply(sample, rng).objects.classes for _ in range(60)])
    assert np.count_nonzero(found == 1) > 3 * np.count_nonzero(found == 0)


@pytest.mark.parametrize("images", [60, 200, 1000])
@pytest.mark.parametrize("side", [20, 300, 1300])
def test_the_work_on_a_cpu_hardly_depends_on_the_data(images, side):
    recipe = sparse_recipe(images, side=side)
    size = recipe.image_size()
    window = recipe.train_transforms(size).transforms[0].window
    pixels = recipe.epochs(1, size) * recipe.samples(size) * np.prod(window)
    assert 150e6 < pixels < 330e6
    assert max(window) >= min(size * side / 2000, size * 0.75)


def test_focused_crops_find_a_class_of_a_few_pixels():
    labels, rng = np.zeros((300, 500), np.uint8), np.random.default_rng(0)
    labels[280:283, 20:22] = 2
    sample = Sample.of(np.zeros((300, 500, 3), np.uint8), label_map=labels)

    def hits(rare):
        crops = [FocusedCrop(32, [0], rare).apply(sample, rng).label_map for _ in range(100)]
        assert {crop.shape for crop in crops} == {(32, 32)}
        return sum(2 in crop for crop in crops)

    assert hits([1]) < 5 < 35 < hits([1, 2]) < 65


def test_other_families_and_dinov2_keep_whole_images():
    recipe = sparse_recipe(10)
    for other in ({"model": pdx.det.YOLOv3}, {"backbone": "DINOv2_small"}):
        assert replace(recipe, **other).augmentation(320) == {"flip", "scale"}


def test_a_missing_hyphen_does_not_reverse_the_meaning():
    usual = frozenset({"flip", "turn"})
    assert chosen_kinds("noflip", usual, usual) == {"turn"}
    with pytest.raises(UsageError, match="must stand alone"):
        chosen_kinds("none,flip", usual, usual)
