"""Thin regions are learned from small crops, which take their patches from the whole image."""

from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import StopAt, distance, paddle

import paddlekit as pdx
from paddlekit import cli
from paddlekit.data.loading.windows import _on_grid
from paddlekit.engine.freezing import adjusted
from paddlekit.engine.rebalancing import Rebalancing
from paddlekit.errors import DownloadError, UsageError
from paddlekit.models.backbones import dinov2
from paddlekit.nn import feature_cache
from paddlekit.nn.cpu import fusing
from paddlekit.preprocessing.base import Chain
from paddlekit.structures.sample import Sample, stack_images
from paddlekit.tasks.search import Budget, Wishes
from paddlekit.tasks.seg import patch_unet
from paddlekit.tasks.seg.transforms.focus import CropOfScene
from paddlekit.tasks.seg.transforms.steps import Normalize, RandomHorizontalFlip
from paddlekit.weights.pretrained import Weights
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan

pytestmark = pytest.mark.usefixtures("narrow_dinov2")


def lines(size, width, count=6, suffix="png", depth=np.uint8):
    """Dark lines on a texture. With another `depth` the images are grey."""
    rng = np.random.default_rng(0)
    for part in ("images", "masks"):
        Path("data", part).mkdir(parents=True)
    for number in range(count):
        mask = np.zeros(size[::-1], np.uint8)
        for _ in range(4):
            cv2.line(mask, *rng.integers(size, size=(2, 2)).tolist(), 1, width)
        image = cv2.resize(rng.integers(60, 200, (6, 6, 3), "u1"), size) >> mask[..., None]
        image = image if depth is np.uint8 else image[..., 0].astype(depth) * 16
        cv2.imwrite(f"data/images/{number}.{suffix}", image)
        cv2.imwrite(f"data/masks/{number}.png", mask)
    return "data"


def plan(data, settings=(), **choices):
    return make_plan(
        FolderRequest(data=data, save_dir="out", devices="cpu", settings=dict(settings), **choices)
    )


def noise(width, height):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=(height, width), dtype=np.uint8)
    return Sample.of(rng.integers(256, size=(height, width, 3), dtype=np.uint8), label_map=labels)


@settings(max_examples=40)
@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([16, 32]), st.integers(0, 999))
def test_a_crop_lies_on_the_patches_of_its_scene(width, height, stride, seed):
    whole, normalize, rng = noise(width, height), Normalize(), np.random.default_rng(seed)
    crop = CropOfScene(64, [1], normalize, stride).apply(whole, rng)
    left, top = crop.scene.corner
    part = np.s_[top : top + 64, left : left + 64]
    assert left % stride == top % stride == 0 and crop.image.size
    assert np.array_equal(crop.scene.pixels()[part], normalize.apply(crop, rng).image)
    assert np.array_equal(crop.label_map, whole.label_map[part])


def test_crops_reach_every_pixel_and_half_hold_the_rare_class():
    whole, seen, hits = noise(203, 150), np.zeros((150, 203), bool), 0
    whole.label_map[100, 170] = 2
    for seed in range(400):
        crop = CropOfScene(48, [2], Normalize()).apply(whole, np.random.default_rng(seed))
        seen[crop.scene.corner[1] :, crop.scene.corner[0] :][:48, :48] = True
        hits += 2 in crop.label_map
    assert seen.all() and 190 < hits < 260


def test_a_scenes_key_follows_its_view_and_not_its_crop():
    whole, rng = noise(99, 99), np.random.default_rng(0)
    mirrored, step = RandomHorizontalFlip(1).apply(whole, rng), CropOfScene(32, [], Normalize())
    keys = [{step.apply(own, rng).scene.key for _ in range(5)} for own in (whole, mirrored)]
    other = CropOfScene(32, [], Normalize(std=[0.3] * 3)).apply(whole, rng).scene.key
    assert len(keys[0]) == len(keys[1]) == 1 and len({*keys[0], *keys[1], other}) == 3


@given(st.integers(1, 60), st.integers(1, 20))
def test_the_fewest_windows_of_a_grid_cover_a_photo(length, side):
    extent = np.full(2, min(side, length))
    corners = (np.full(2, n) for n in range(length - extent[0] + 1))
    starts = {int(_on_grid(corner, (length, length), extent)[0]) for corner in corners}
    assert len(starts) == -(-length // side)
    assert {x for start in starts for x in range(start, start + extent[0])} == set(range(length))


@pytest.mark.parametrize("stride", [16, 32])
def test_crops_get_the_patches_of_the_whole_image_which_is_encoded_once(stride):
    net = pdx.seg.DINOv2Seg(2, output_stride=1, patch_stride=stride).net
    whole, rng = noise(150, 100), np.random.default_rng(0)
    crops = [CropOfScene(64, [], Normalize(), stride).apply(whole, rng) for _ in range(4)]
    image = paddle.to_tensor(stack_images([Normalize().apply(whole, rng)]))
    expected = net.backbone(patch_unet._padded(image, stride))[0].numpy()[0]
    with (
        adjusted(net, dinov2.PRETRAINED_PARTS, False, False),
        feature_cache.using(cache := feature_cache.FeatureCache()),
        feature_cache.with_scenes_of(crops),
    ):
        found = net.backbone(paddle.zeros([4, 3, 64, 64]))[0].numpy()
    assert cache.computed == 1
    for crop, own in zip(crops, found, strict=True):
        left, top = np.array(crop.scene.corner) // stride
        part = expected[:, top : top + 64 // stride, left : left + 64 // stride]
        np.testing.assert_allclose(own, part, atol=5e-3)


@pytest.mark.parametrize("output_stride", [1, 4])
def test_the_kernels_give_what_paddles_layers_give(output_stride, monkeypatch):
    net = pdx.seg.DINOv2Seg(3, output_stride=output_stride).net
    net.eval()
    fused = net(image := paddle.randn([1, 3, 45, 19])).numpy()
    monkeypatch.setattr(fusing, "applies", lambda x, axes=4: False)
    assert fused.shape == (1, 3, 45, 19)
    np.testing.assert_allclose(fused, net(image).numpy(), atol=1e-4)


def test_each_phase_scores_its_own_pixel():
    phases = [paddle.full([1, 1, 1, 2], float(number)) for number in range(4)]
    assert patch_unet._interleaved(phases, 1).tolist() == [[[[0, 1, 0, 1], [2, 3, 2, 3]]]]


def test_strides_that_no_network_has_are_refused():
    with pytest.raises(UsageError, match="output_stride must be 1, 4 or None"):
        pdx.seg.DINOv2Seg(output_stride=2)


@pytest.mark.parametrize(
    ("data", "strides", "size", "tile"),
    [
        ({"size": (565, 584), "width": 2}, (1, 16), 584, None),
        ({"size": (565, 584), "width": 2, "suffix": "tif"}, (1, 16), 128, 608),
        ({"size": (1100, 400), "width": 2}, (1, 32), 1100, None),
        ({"size": (2000, 300), "width": 24}, (1, 16), 640, None),
        ({"size": (2600, 300), "width": 1}, (1, 32), 128, 512),
        ({"size": (300, 300), "width": 10}, (1, 16), 448, None),
        ({"size": (300, 300), "width": 50}, (4, 16), 448, None),
        ({"size": (300, 300), "width": 50, "depth": np.uint16}, (4, 16), 192, 320),
    ],
)
def test_the_masks_choose_the_resolution(data, strides, size, tile, caplog):
    card = plan(lines(**data), epochs=1).model.card
    assert (card.init_params["output_stride"], card.init_params["patch_stride"]) == strides
    assert (card.recipe["image_size"], card.recipe.get("tile")) == (size, tile)
    assert "Tried, by the best IoU that the training masks allow" in caplog.text


def test_the_wider_dinov2_needs_time_and_its_weights(monkeypatch, caplog):
    recipe = plan(lines((300, 300), 50), epochs=1).recipe

    def backbone(seconds):
        own = type(recipe)(recipe.data, "cpu", budget=Budget(seconds))
        return own.after_search(Wishes()).backbone

    def refuse(record):
        raise DownloadError("Downloads are switched off.")

    assert [backbone(600), backbone(0.02)] == ["DINOv2_base", None]
    monkeypatch.setattr(Weights, "fetch", refuse)
    assert backbone(600) is None and "Until then DINOv2_small is used" in caplog.text


def test_few_images_are_learned_in_all_eight_flips_and_turns(monkeypatch):
    recipe = plan(lines((96, 96), 1), epochs=1).recipe
    whole = noise(64, 64)

    def views(affordable):
        monkeypatch.setattr(type(recipe), "views_in_budget", lambda *_: affordable)
        chain = Chain(recipe._view_steps(frozenset({"flip", "turn"}), 64))
        rngs = map(np.random.default_rng, range(80))
        return len({chain.transformed(whole, rng, None).image.tobytes() for rng in rngs})

    assert [views(8), views(7)] == [8, 4]


def test_a_long_limit_is_filled_only_by_a_model_that_the_user_named():
    data, long = lines((96, 96), 1), {"time_limit": 90_000}
    assert 600 <= plan(data, long).start.choices.time_limit < 9000
    assert plan(data, long, model="DINOv2Seg").start.choices.time_limit == 90_000


def test_the_few_images_with_a_rare_class_fill_more_of_an_epoch():
    data = lines((224, 224), 4, count=12)
    for split, numbers in (("train", range(10)), ("val", (10, 11))):
        rows = (f"images/{number}.png masks/{number}.png\n" for number in numbers)
        Path(data, f"{split}_list.txt").write_text("".join(rows))
    mask = cv2.imread("data/masks/0.png", cv2.IMREAD_UNCHANGED)
    cv2.imwrite("data/masks/0.png", cv2.circle(mask, (90, 90), 3, 2, -1))
    Path(data, "labels.txt").write_text("background\nline\ndot\n")
    names = [Path(image).name for image, _ in plan(data).train_set.file_list]
    assert len(set(names)) == 10 and 0.4 < names.count("0.png") / len(names) < 0.5


def test_a_class_that_training_batches_miss_counts_more_without_a_val_set(caplog):
    model, labels = pdx.seg.UNet(3, width=4), np.repeat(np.uint8([0, 1, 2]), 300).reshape(30, 30)
    sample = Sample.of(np.zeros((30, 30, 3), np.float32), label_map=labels)
    batch = model.collate([sample], np.random.default_rng(0), None)
    never_the_last = np.eye(3, dtype=np.float32)[labels % 2].transpose(2, 0, 1)[None]
    model.loss(paddle.to_tensor(never_the_last, stop_gradient=False), batch)
    progress = SimpleNamespace(step=0, epoch=0)
    run = SimpleNamespace(model=model, progress=progress, total_steps=100, rank=0, world_size=1)
    hook = Rebalancing(SimpleNamespace(file_list=[], labels=["a", "b", "c"], sampler=None))
    hook._holders, factors = {number: [0] for number in range(3)}, []
    for progress.step in range(1, 41):
        hook.after_step(run, {})
        hook.load_state_dict(hook.state_dict())
        if progress.step % 10 == 0:
            hook.after_epoch(run)
            factors.append(model._loss.factors)
    assert factors == [{}, {2: 4}, {2: 8}, {2: 16}] and "has not found c yet" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("data", [{}, {"suffix": "tif", "depth": np.uint16}])
def test_a_run_on_crops_resumes_exactly_and_can_be_fine_tuned(data):
    data, quick = lines((150, 130), 1, **data), {"epochs": 2, "batch_size": 2, "use_vdl": False}
    pdx.train(data, save_dir="whole", **quick)
    pdx.train(data, callbacks=[StopAt(1)], **quick)
    model = pdx.train(data, resume=True)
    assert model.card.recipe["searched"]["crops"]
    assert distance("whole/epoch_2", "output/epoch_2") == 0
    tuned = pdx.train(data, pretrain_weights="whole/best_model", save_dir="tuned", **quick)
    assert tuned.card.init_params == model.card.init_params


@pytest.mark.slow
def test_the_earlier_decoder_learns_from_crops_too(monkeypatch):
    calls, forward = [], dinov2._Stem.forward
    monkeypatch.setattr(dinov2._Stem, "forward", lambda s, x: calls.append(x) or forward(s, x))
    pdx.train(lines((150, 130), 1), pdx.seg.DINOv2Seg(2), epochs=3, use_vdl=False)
    assert len(calls) < 20 and min(image.shape[3] for image in calls) > 128


@pytest.mark.slow
@pytest.mark.parametrize(("output_stride", "patch_stride"), [(1, 32), (4, 16)])
def test_exports_take_any_size(output_stride, patch_stride):
    model = pdx.seg.DINOv2Seg(3, output_stride=output_stride, patch_stride=patch_stride)
    model.net_initialize("IMAGENET")
    model.export_onnx_model("onnx")
    model.export_inference_model("paddle")
    live, *exports = (m.pipeline() for m in (model, *map(pdx.load_model, ("onnx", "paddle"))))
    for rows in (70, 64, 13):
        images = np.random.default_rng(0).normal(size=(2, 3, rows, 133)).astype(np.float32)
        for export in exports:
            np.testing.assert_allclose(export.runner(images)[0], live.runner(images)[0], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 50])
def test_a_recipes_model_can_be_pruned(width):
    model = pdx.train(data := lines((150, 130), width), epochs=1, use_vdl=False)
    assert cli.main(["prune", "output/best_model", data, "--flops", "0.8", "--epochs", "1"]) == 0
    pruned = pdx.load_model("pruned/best_model")
    sizes = [sum(p.size for p in own.net.parameters()) for own in (pruned, model)]
    assert sizes[0] < sizes[1] and pruned("data/images/0.png").label_map.shape == (130, 150)
