"""What PaddleX scripts do besides training: imgaug steps, previews and command-line flags."""

import cv2
import numpy as np
import pytest
from det_support import scene_set
from seg_support import map_set
from support import Tiny, fit
from visualdl import LogReader

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import UsageError

PHOTO = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


class Invert:
    def augment(self, image):
        assert image.dtype == np.uint8
        return 255 - image


class ShiftRight:
    """Takes and returns batches of targets, as imgaug does."""

    def augment(self, **given):
        moved = [np.pad(given.pop("image"), ((0, 0), (5, 0), (0, 0)))]
        for name, value in given.items():
            is_map = name == "segmentation_maps"
            moved.append(
                np.pad(value, ((0, 0), (0, 0), (5, 0), (0, 0)))
                if is_map
                else np.add(value, [5, 0, 5, 0])
            )
        return tuple(moved) if given else moved[0]


@pytest.mark.parametrize("task", ["cls", "det", "seg"])
def test_augmenters_are_steps(task):
    steps = getattr(pdx, task).transforms
    chain = steps.Compose([steps.Normalize([0] * 3, [1] * 3)])
    plain = chain(PHOTO)[0]
    chain.add_augmenters([Invert()])
    np.testing.assert_allclose(chain(PHOTO)[0], 1 - plain, atol=1e-6)
    with pytest.raises(UsageError, match="before Normalize"):
        steps.Compose([steps.Normalize(), Invert()])(PHOTO)


def test_augmenters_move_the_labels(scenes, instances, label_maps):
    def first(dataset):
        return dataset.load(0, dataset.transforms, np.random.default_rng(0))

    plain, moved = (first(scene_set(scenes, "val", *steps)) for steps in ([], [ShiftRight()]))
    assert (moved.objects.boxes - plain.objects.boxes == [5, 0, 5, 0]).all()
    plain, moved = (first(map_set(label_maps, "val", *steps)) for steps in ([], [ShiftRight()]))
    assert (moved.label_map[:, 5:] == plain.label_map).all() and (
        moved.label_map[:, :5] == 255
    ).all()
    with pytest.raises(UsageError, match="those that have masks"):
        first(scene_set(instances, "val", ShiftRight()).with_masks())


def test_the_preview_shows_each_step(scenes, tmp_path):
    pdx.transforms.visualize(scene_set(scenes, "val", pdx.det.transforms.Resize(100)), 2)
    (log,) = (tmp_path / "vdl_output/image_transforms").iterdir()
    reader = LogReader(file_path=str(log))
    tags = sorted(reader.get_tags()["image"])
    assert tags == ["0. source", "1. Resize", "2. Normalize"]
    records = reader.get_data("image", tags[1])
    picture = cv2.imdecode(np.frombuffer(records[0].image.encoded_image_string, np.uint8), 1)
    assert len(records) == 2 and picture.shape == (100, 100, 3)


def test_export_flags(shapes, capsys):
    model = fit(Tiny, shapes, 1, eval_dataset=None)
    model.test_transforms = pdx.cls.transforms.Compose([pdx.cls.transforms.CenterCrop(20)])
    model.save_model("saved")
    assert (
        main(
            [
                "--export_inference",
                "--model_dir=saved",
                "--save_dir=a",
                "--fixed_input_shape=[20,20]",
            ]
        )
        == 0
    )
    assert main(["-eo", "-m", "a", "-s", "b", "-oo", "11"]) == 0
    exported = pdx.load_model("b")
    assert exported.card.fixed_input_shape == [20, 20]
    assert exported.predict(PHOTO)[0] == pytest.approx(model.predict(PHOTO)[0], abs=1e-4)
    assert main(["-e", "-m", "a"]) == 2 and "needs --save_dir" in capsys.readouterr().err
