import random

import numpy as np
import pytest
import yaml

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.errors import DataError, ModelError, UsageError
from paddlekit.tasks.cls.mixing import mix_batch
from paddlekit.tasks.cls.spec import SPEC

PHOTO = np.random.default_rng(0).integers(0, 256, (33, 51, 3), np.uint8)


def run(*steps, image=PHOTO, seed=0):
    return T.Compose(list(steps)).load(image, np.random.default_rng(seed)).image


def test_evaluation_transforms_match_paddlex(reference):
    folder = reference / "paddlex-1.3/models/cls_MobileNetV2"
    entries = yaml.safe_load((folder / "checkpoint_model.yml").read_text("utf-8"))["Transforms"]
    chain = pdx.transforms.build_transforms("classifier", entries)
    pdx.transforms.arrange_transforms("classifier", "MobileNetV2", chain, "test")
    (image,) = chain(folder / "input.jpg")
    np.testing.assert_allclose(image, np.load(folder / "raw_io.npz")["in_image"][0], atol=1e-5)


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (T.ResizeByShort(66), (66, 102)),
        (T.ResizeByShort(66, max_size=51), (33, 51)),
        (T.CenterCrop(20), (20, 20)),
        (T.RandomCrop(48), (48, 48)),
        (T.RandomRotate(prob=1), (33, 51)),
    ],
)
def test_sizes(step, shape):
    assert run(step).shape == (*shape, 3)


def test_values():
    rgb = PHOTO[..., ::-1]
    assert (run(T.CenterCrop(20)) == rgb[6:26, 15:35]).all()
    assert (run(T.RandomHorizontalFlip(1)) == rgb[:, ::-1]).all()
    assert (run(T.RandomVerticalFlip(1)) == rgb[::-1]).all()
    assert (run(T.RandomHorizontalFlip(0)) == rgb).all()
    scaled = run(T.Normalize([0.5] * 3, [2] * 3, [5] * 3, [105] * 3))
    np.testing.assert_allclose(scaled, ((rgb - 5.0) / 100 - 0.5) / 2, atol=1e-6)


def test_hue_and_saturation_keep_the_grey_level():
    changed = run(T.RandomDistort(0, 0, 0, 0, 0.9, 1, 18, 1))
    grey = [0.299, 0.587, 0.114]
    assert np.abs(changed - PHOTO[..., ::-1]).max() > 5
    np.testing.assert_allclose(changed @ grey, PHOTO[..., ::-1] @ grey, atol=1e-2)


@pytest.mark.parametrize("seed", range(20))
def test_any_chain_repeats_for_a_seed_survives_yaml_and_leaves_its_input(seed):
    rng = np.random.default_rng(seed)
    pool = [T.RandomCrop(17), T.RandomDistort(), T.RandomRotate(), T.RandomVerticalFlip()]
    pool += [T.ResizeByShort(9, 40), T.Normalize()]
    chain = T.Compose([pool[index] for index in rng.integers(len(pool), size=4)])
    image = rng.integers(0, 256, (*rng.integers(1, 60, 2), 3), np.uint8)
    image.flags.writeable = False
    entries = yaml.safe_load(yaml.safe_dump(SPEC.transforms.describe(chain)))
    rebuilt = pdx.transforms.build_transforms("classifier", entries)
    first, second = (run(*c.transforms, image=image, seed=seed) for c in (chain, rebuilt))
    assert np.isfinite(first).all() and (first == second).all()


def test_users_steps_follow_the_samples_seed():
    def noisy(image):
        return image + random.random() + np.random.rand()

    assert (run(noisy) == run(noisy)).all()
    assert (run(noisy) != run(noisy, seed=1)).all()
    assert T.Compose([lambda im, label: (im, label + 1)])(PHOTO, 1)[1] == 2


def test_a_users_step_is_never_silently_left_out():
    entries = SPEC.transforms.describe(T.Compose([np.sqrt, T.Normalize()]))
    with pytest.raises(ModelError, match="step of your own"):
        pdx.transforms.build_transforms("classifier", entries)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: T.Compose([]), UsageError, "at least one"),
        (lambda: T.Compose([T.Normalize]), UsageError, r"Normalize\(\)"),
        (lambda: T.Normalize(std=[0, 1, 1]), UsageError, "std"),
        (lambda: run(T.CenterCrop(64)), DataError, "ResizeByShort"),
        (lambda: run(lambda image: None), UsageError, "must return"),
    ],
)
def test_mistakes(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize("alphas", [(1, 0), (0, 1)])
def test_mixed_targets_give_each_images_share(alphas):
    images = np.arange(2, dtype="f4").reshape(2, 1, 1, 1) * np.ones((1, 3, 16, 16), "f4")
    mixed, targets = mix_batch(images, np.eye(2), *alphas, np.random.default_rng(3))
    assert 0 < targets[0, 1] < 1
    np.testing.assert_allclose(mixed.mean(axis=(1, 2, 3)), targets[:, 1], atol=1e-6)
