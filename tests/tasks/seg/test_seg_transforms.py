import cv2
import numpy as np
import pytest

import paddlekit as pdx
from paddlekit.errors import UsageError
from paddlekit.seg import transforms as T
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.seg.spec import SPEC

LABEL = np.kron(np.arange(12, dtype=np.uint8).reshape(3, 4), np.ones((20, 21), np.uint8))
PHOTO = np.random.default_rng(0).integers(0, 256, (60, 84, 3), np.uint8)
MOVING = [
    T.Resize([50, 131], "AREA"),
    T.Resize(47, "NEAREST"),
    T.ResizeByLong(101),
    T.ResizeByShort(45),
    T.ResizeRangeScaling(50, 150),
    T.ResizeStepScaling(),
    T.Padding([100, 20], [0]),
    T.RandomPaddingCrop([40, 70]),
    T.RandomHorizontalFlip(1),
    T.RandomVerticalFlip(1),
    T.RandomQuarterTurn(),
    T.RandomRotate(45),
    T.RandomScaleAspect(),
]


@pytest.mark.parametrize("bands", [1, 3, 10, 130])
@pytest.mark.parametrize("step", MOVING, ids=lambda step: type(step).__name__)
def test_labels_follow_every_band(step, bands):
    image = LABEL[..., None] * 10 + np.arange(bands, dtype=np.float32)
    for seed in range(3):
        np.random.seed(seed)
        moved, _, label = step(image, None, LABEL)
        assert set(np.unique(label)) <= {*range(12), 255} and moved.shape == (*label.shape, bands)
        is_inner = (cv2.erode(label, None) == cv2.dilate(label, None)) & (label != 255)
        is_inner[[0, -1]] = is_inner[:, [0, -1]] = False
        assert is_inner.mean() > 0.3
        assert np.abs(moved - np.arange(bands) - label[..., None] * 10.0)[is_inner].max() < 0.01


@pytest.mark.parametrize(
    "step", [*MOVING, T.Clip(), T.RandomBlur(), T.RandomDistort(), T.Normalize()]
)
def test_steps_survive_model_yml(step):
    chain = T.Compose([step])
    again = pdx.transforms.build_transforms("segmenter", SPEC.transforms.describe(chain), False)
    found = [c.load(PHOTO, np.random.default_rng(3)).image for c in (chain, again)]
    np.testing.assert_equal(*found)


def test_paddlexs_tensor_and_calling_convention(reference):
    folder = reference / "paddlex-1.3/models/seg_FastSCNN"
    card = ModelCard.read(folder / "inference")
    chain = pdx.transforms.build_transforms("segmenter", card.transforms, card.to_rgb)
    pdx.transforms.arrange_transforms("segmenter", "FastSCNN", chain, "test")
    image, info = chain(folder / "input.jpg")
    np.testing.assert_allclose(image, np.load(folder / "raw_io.npz")["in_image"][0], atol=1e-5)
    assert info[0] == ("resize", cv2.imread(str(folder / "input.jpg")).shape[:2])
    chain = T.Compose([T.ResizeByLong(42), T.Padding(64), T.ArrangeSegmenter("eval")])
    image, info, label = chain(PHOTO, None, LABEL)
    assert info == [("resize", (60, 84)), ("padding", (30, 42))] and (label == LABEL[None]).all()


def test_scales_blur_and_clip():
    np.random.seed(0)
    assert {T.ResizeStepScaling(0.5, 1.5, 0.5)(PHOTO)[0].shape[0] for _ in range(40)} == {
        30,
        60,
        90,
    }
    blurred = [(T.RandomBlur(0.7)(PHOTO[:9, :9])[0] != PHOTO[:9, :9]).any() for _ in range(300)]
    assert 0.6 < np.mean(blurred) < 0.8
    assert (
        T.Clip([0, 50, 0], [9, 99, 255])(PHOTO)[0] == PHOTO.clip([0, 50, 0], [9, 99, 255])
    ).all()


def test_saturation_keeps_a_bgr_images_grey_level():
    step = T.RandomDistort(brightness_prob=0, contrast_prob=0, saturation_prob=1, hue_prob=1)
    grey = [
        cv2.cvtColor(np.float32(image), cv2.COLOR_BGR2GRAY) for image in (PHOTO, step(PHOTO)[0])
    ]
    np.testing.assert_allclose(*grey, atol=0.01)


def test_a_users_step_must_move_the_label_and_may_say_how():
    def halve(im, im_info=None, label=None):
        im_info.append(("resize", im.shape[:2]))
        return im[::2, ::2], im_info, label[::2, ::2]

    sample = T.Compose([halve]).load(PHOTO, np.random.default_rng(0), label_map=LABEL)
    assert sample.label_map.shape == (30, 42) and sample.from_source[0, 0] == 0.5
    with pytest.raises(UsageError, match="same to the label"):
        T.Compose([lambda im: im[::2]])(PHOTO, None, LABEL)
