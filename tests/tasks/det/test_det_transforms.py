from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from det_support import ANCHORS, scene_set

import paddlekit as pdx
from paddlekit.det import transforms as T
from paddlekit.errors import DataError, UsageError
from paddlekit.preprocessing import geometry
from paddlekit.preprocessing.base import TrainingContext
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det import assignment
from paddlekit.tasks.det.spec import SPEC


def marked(rng):
    """A black image on which box number n is bright in channel n alone."""
    size = rng.integers(40, 90, 2)
    corners = rng.integers(size - 14, size=(3, 2))
    boxes = np.hstack([corners, np.minimum(corners + rng.integers(12, 40, (3, 2)), size)])
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2, 2 - channel] = 255
    return image, {"instances": Instances(boxes.astype(np.float32), np.arange(3))}


def geometric_steps(rng):
    return [
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
        T.RandomExpand(1.5, fill_value=0),
        T.RandomCrop(scaling=[0.6, 1]),
        T.Resize(rng.integers(70, 130, 2).tolist(), "RANDOM"),
        T.Resize(120, keep_ratio=True),
        T.ResizeByShort([70, 100], 200),
        T.ResizeByLong(111),
        T.Padding(32),
    ]


@pytest.mark.parametrize("seed", range(150))
def test_a_box_still_encloses_its_pixels_and_maps_back(seed):
    rng = np.random.default_rng(seed)
    pool, (image, targets) = geometric_steps(rng), marked(rng)
    chain = T.Compose([pool[index] for index in rng.integers(len(pool), size=rng.integers(1, 6))])
    sample = chain.load(image, rng, **targets)
    assert len(sample.instances)
    # Interpolation blurs an edge by up to a pixel of the coarsest image on the way.
    slack = 1 + np.abs(sample.from_source.diagonal()[:2]).max() / 2
    for box, channel in zip(sample.instances.boxes, sample.instances.classes, strict=True):
        x, y, width, height = cv2.boundingRect((sample.image[..., channel] > 127).astype(np.uint8))
        assert np.abs(box - [x, y, x + width, y + height]).max() <= slack
    back = geometry.boxes_to_source(sample, sample.instances.boxes)
    original = targets["instances"].boxes[sample.instances.classes]
    assert ((back - original) * [1, 1, -1, -1] > -1e-3).all()
    if not any(isinstance(step, T.RandomCrop) for step in chain.transforms):
        np.testing.assert_allclose(back, original, atol=1e-3)


def draw_marked(chain, rng):
    return chain.decode(*marked(rng))


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("step", [T.Mosaic(mosaic_epoch=2), T.Cutmix(cutmix_epoch=2, prob=1)])
def test_mixed_boxes_lie_on_their_objects(step, seed):
    rng = np.random.default_rng(seed)
    image, targets = marked(rng)
    chain = T.Compose([step])
    sample = chain.load(image, rng, TrainingContext(2, draw_marked), **targets)
    assert sample.size == image.shape[1::-1] and (sample.image != image[..., ::-1]).any()
    for box, channel in zip(sample.instances.boxes, sample.instances.classes, strict=True):
        x1, y1, x2, y2 = np.rint(box).astype(int)
        assert sample.image[y1:y2, x1:x2, channel].mean() > (
            200 if isinstance(step, T.Mosaic) else 60
        )
    for context in (TrainingContext(3, draw_marked), None):
        assert (chain.load(image, rng, context, **targets).image == image[..., ::-1]).all()


def test_mixup_weighs_boxes_as_it_weighs_pixels():
    rng = np.random.default_rng(0)
    image, targets = marked(rng)
    black = TrainingContext(
        1, lambda chain, _: chain.decode(np.zeros((99, 20, 3), np.uint8), targets)
    )
    sample = T.Compose([T.MixupImage(mixup_epoch=1)]).load(image, rng, black, **targets)
    share = sample.instances.shares[0]
    assert 0 < share < 1 and sample.image.max() == pytest.approx(255 * share)
    assert sample.instances.shares[-1] == pytest.approx(1 - share) and sample.size[1] == 99
    assert T.Compose([T.MixupImage()]).load(image, rng, black, **targets).image.max() == 255


def test_paddlexs_calling_convention():
    image = np.zeros((20, 40, 3), np.uint8)
    labels = {"gt_bbox": np.array([[2, 3, 11, 8.0]]), "gt_class": np.array([[1]])}
    chain = T.Compose([T.RandomHorizontalFlip(1)])
    assert chain(image, None, labels)[2]["gt_bbox"].tolist() == [[28, 3, 37, 8]]
    assert T.ResizeByShort(40)(image)[1]["im_resize_info"].tolist() == [40, 80, 2]
    pdx.transforms.arrange_transforms("detector", "YOLOv3", chain, "train")
    row = chain(image, None, labels)
    assert [part.shape for part in row] == [(3, 20, 40), (50, 4), (50,), (50,), (2,)]
    np.testing.assert_allclose(row[1][0], [33 / 40, 6 / 20, 10 / 40, 6 / 20])
    (row,) = T.BatchRandomShape([64])([row])
    (row,) = T.GenerateYoloTarget([[16, 19], [60, 60]], [[1], [0]], [32, 16], 3)([row])
    assert not row[5].any() and row[6].shape == (1, 9, 4, 4)
    np.testing.assert_allclose(
        row[6][0, :, 1, 3], [0.3, 0.2, 0, np.log(19.2 / 19), 1.925, 1, 0, 1, 0], atol=1e-5
    )


def test_users_steps():
    def trim(im, im_info, label_info):
        return im[:, 5:], im_info, {**label_info, "gt_bbox": label_info["gt_bbox"] - [5, 0, 5, 0]}

    rng = np.random.default_rng(0)
    image, targets = marked(rng)
    sample = T.Compose([np.sqrt, trim]).load(image, rng, **targets)
    np.testing.assert_allclose(sample.instances.boxes, targets["instances"].boxes - [5, 0, 5, 0])
    with pytest.raises(UsageError, match="can't be mapped back"):
        geometry.boxes_to_source(sample, sample.instances.boxes)
    with pytest.raises(UsageError, match="move the boxes too"):
        T.Compose([lambda im: im[5:]]).load(image, rng, **targets)


def test_presets_survive_yaml_and_take_background(scenes):
    for preset in (
        T.ComposedYOLOv3Transforms("train", 64),
        T.ComposedRCNNTransforms("eval", [64, 90]),
    ):
        entries = yaml.safe_load(yaml.safe_dump(SPEC.transforms.describe(preset)))
        dataset, rebuilt = (
            scene_set(scenes, "train"),
            pdx.transforms.build_transforms("detector", entries),
        )
        for index in range(4):
            first, second = (
                dataset.load(index, c, np.random.default_rng(1), 1) for c in (preset, rebuilt)
            )
            assert first.size == (64, 64) and (first.image == second.image).all()


def test_clahe_and_padding():
    chain, faint = (
        T.Compose([T.CLAHE()]),
        np.random.default_rng(0).integers(100, 110, (64, 64), np.uint8),
    )
    with pytest.raises(UsageError, match="input_channel=1"):
        chain(faint)
    chain.input_channel = 1
    assert (chain(faint)[0][..., 0] == cv2.createCLAHE(2.0, (8, 8)).apply(faint)).all()
    assert T.Padding(32, [70, 65])(faint)[0].shape == (65, 70, 1)
    with pytest.raises(DataError, match="can't be padded"):
        T.Padding(target_size=32)(faint)


@pytest.mark.parametrize("seed", range(20))
def test_every_assigner_finds_a_cell_for_a_box_of_any_shape(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(33, 400, 2)
    sides = np.exp(rng.uniform(0, np.log(size)))
    corner = rng.uniform(0, size - sides)
    box, grid = np.array([[*corner, *(corner + sides)]]), assignment.Grid(tuple(size), (8, 16, 32))
    guesses = np.hstack([grid.points - 9, grid.points + 9])
    for slots in (
        assignment.match_centres(box, grid).slots,
        assignment.match_adaptively(box, grid).slots,
        assignment.match_aligned(box, grid, guesses, np.ones((1, len(guesses))))["slots"],
    ):
        assert 0 < len(slots) == len(set(slots))
        assert assignment.sides_from(grid.points[slots], box).min() > -8
    coarse_first = replace(grid, strides=(32, 16, 8))
    found = assignment.match_anchors(box, coarse_first, ANCHORS, [[6, 7, 8], [3, 4, 5], [0, 1, 2]])
    assert (
        len(found.slots) == 1 and ((found.offsets[0, :2] >= 0) & (found.offsets[0, :2] < 1)).all()
    )
