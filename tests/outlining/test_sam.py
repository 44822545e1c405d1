"""`pdx.SAM`: its network on a tiny configuration, and all around it on a stand-in."""

import json

import cv2
import numpy as np
import pytest
import sam_support as tiny
from safetensors.numpy import save_file
from support import TESTS, paddle

import paddlekit as pdx
from paddlekit.errors import ModelError, UsageError
from paddlekit.nn import predicting
from paddlekit.nn.cpu import fusing
from paddlekit.outlining import crops, published
from paddlekit.outlining.hiera import Config
from paddlekit.outlining.masks import Answer, tidied, without_specks
from paddlekit.outlining.prompts import NO_CLICKS, Prompt, prompts_of
from paddlekit.structures.rle import Patch

EXPECTED = np.load(TESTS / "oracles/sam_tiny.npz")  # as transformers gave them


@pytest.fixture
def tiny_weights(monkeypatch, tmp_path):
    shape = tiny.WIDTH, 1, tiny.DEPTHS, tiny.GLOBAL_BLOCKS, tiny.WINDOWS, 7, tiny.SIDE
    config = Config(*shape, tiny.DECODER_WIDTH, tiny.DECODER_HIDDEN)
    monkeypatch.setitem(published.CONFIGS, "tiny", config)
    save_file(tiny.tiny_state(json.loads(EXPECTED["shapes"].item())), "model.safetensors")
    return tmp_path


@pytest.fixture
def network(monkeypatch):
    return tiny.stand_in(monkeypatch)


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("way", ["kernels", "paddle", "bfloat16"])
def test_the_network_gives_transformers_masks(tiny_weights, monkeypatch, request, way):
    if way == "paddle":  # as on a GPU
        monkeypatch.setattr(fusing, "applies", lambda *_, **__: False)
    if way == "bfloat16":
        request.getfixturevalue("bfloat16_cpu")
    sam = pdx.SAM(weights=tiny_weights, amp=way == "bfloat16")
    photo, is_rough = sam.encode(tiny.tiny_photo()), way == "bfloat16"
    assert sam._network.is_mixed == is_rough
    for number, prompts in enumerate(tiny.PROMPTS[: 1 if is_rough else None]):
        result, masks = photo.outline(*prompts), EXPECTED[f"masks_{number}"]
        assert 0.02 < masks.mean() < 0.98
        assert iou(result.masks, masks) > (0.9 if is_rough else 0.998)
        scores = EXPECTED[f"scores_{number}"]
        np.testing.assert_allclose(result.scores, scores, atol=0.03 if is_rough else 1e-4)


def test_drawing_only_within_a_box_changes_nothing_there(tiny_weights):
    network = pdx.SAM(weights=tiny_weights, amp=False)._network
    points, roles = np.tile([[40.0, 30], [150, 90], [0, 0]], (2, 1, 1)), np.tile([2, 3, 4], (2, 1))
    regions = np.array([[0, 0, 16, 16], [2, 1, 11, 6]])
    (whole, _), (part, _) = network.decode(
        network.encode(tiny.tiny_photo()), points, roles, regions
    )
    np.testing.assert_allclose(part, whole[:, 4:24, 8:44], atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1024, 1024), (96, 16, 64), (5, 49, 196)])
def test_attention_in_parts_is_attention(shape, monkeypatch):
    windows, queries, keys = shape
    rng = np.random.default_rng(0)
    given = [
        paddle.to_tensor(rng.normal(size=(windows, n, 8)), "float32") for n in (queries, keys, keys)
    ]
    found = predicting.attend(*given, heads=2).numpy()
    monkeypatch.setattr(fusing, "applies", lambda *_, **__: False)
    np.testing.assert_allclose(found, predicting.attend(*given, heads=2).numpy(), atol=1e-4)


def test_other_weights_are_refused(tiny_weights):
    with pytest.raises(ModelError, match="does not exist"):
        pdx.SAM(weights="absent.safetensors")
    save_file({"weight": np.zeros(3, np.float32)}, "other.safetensors")
    with pytest.raises(ModelError, match="does not hold SAM 2"):
        pdx.SAM(weights="other.safetensors")
    with pytest.raises(UsageError, match="outlines boxes or points"):
        pdx.load_model("SAM")


def discs(size, centres, radius, value=200, dtype=np.uint8):
    image = np.zeros(size[::-1], dtype)
    for centre in centres:
        cv2.circle(image, centre, radius, value, cv2.FILLED)
    return image, [[x - radius, y - radius, x + radius + 1, y + radius + 1] for x, y in centres]


def test_an_image_is_encoded_once_for_many_prompts(network):
    image, boxes = discs((200, 100), [(40, 50)], 30)
    truth, photo = image > 0, pdx.SAM().encode(image)
    image[:] = 0  # the caller may use its array again
    results = (
        photo.outline(boxes),
        photo.outline(clicks=[40, 50]),
        photo.outline(boxes[0], [40, 50]),
    )
    assert all(iou(result.masks[0], truth) > 0.95 for result in results)
    assert len(photo.outline(boxes=[])) == 0 and network.pictures == [(200, 100)]


def test_a_result_as_boxes_keeps_its_classes(network):
    image, boxes = discs((200, 100), [(40, 50), (140, 50)], 30)
    first = pdx.SAM()(image, boxes, tidy=True)
    vars(first).update(names=np.array(["cat", "dog"]))
    first.class_ids[:] = 1, 0
    assert pdx.SAM()(image, first, tidy=True).class_names.tolist() == ["dog", "cat"]
    with pytest.raises(UsageError, match="same image"):
        pdx.SAM()(image[:50], first)


def test_a_dim_object_in_16_bits_is_seen_despite_a_hot_pixel(network):
    image, boxes = discs((400, 400), [(100, 100)], 9, 300, np.uint16)
    noisy = image + np.random.default_rng(0).integers(1000, 1020, image.shape, np.uint16)
    noisy[300, 300] = 60000
    assert iou(pdx.SAM()(noisy, boxes, tidy=True).masks[0], image > 0) > 0.85


def test_small_objects_in_a_large_photo_share_crops(network):
    centres = [(2000 + 40 * n, 1000 + 30 * n) for n in range(8)] + [(8, 1490)]
    image, boxes = discs((3000, 1500), centres, 7)
    photo = pdx.SAM().encode(image)
    assert iou(photo.outline(boxes, tidy=True).masks.any(axis=0), image > 0) > 0.85
    assert len(photo.outline(boxes[3])) == 1 and network.pictures == [(512, 512)] * 2


def test_a_click_on_something_small_is_answered_from_a_crop(network):
    image, _ = discs((3000, 1500), [(2000, 1000)], 8)
    assert iou(pdx.SAM()(image, clicks=[2000, 1000]).masks[0], image > 0) > 0.85


def test_a_click_on_something_large_is_answered_from_the_whole_photo(network):
    image, _ = discs((3000, 1500), [(1500, 750)], 700)
    assert iou(pdx.SAM()(image, clicks=[1500, 750]).masks[0], image > 0) > 0.98
    assert network.pictures == [(3000, 1500)]


def test_a_click_that_finds_the_ground_is_tried_in_a_crop_and_then_kept(network):
    image = np.full((1500, 3000), 100, np.uint8)
    assert pdx.SAM()(image, clicks=[2000, 1000], negative_clicks=[5, 5]).masks.all()
    assert network.pictures == [(3000, 1500), (512, 512)]


def test_a_doubtful_thing_in_a_crop_does_not_replace_the_ground(network, monkeypatch):
    image, decode = np.full((1500, 3000), 100, np.uint8), network.decode
    image[998:1002, 1998:2002] = 200  # from afar it blends into the ground
    monkeypatch.setattr(network, "decode", lambda *given: ((m, s / 2) for m, s in decode(*given)))
    assert pdx.SAM()(image, clicks=[2000, 1000]).masks.mean() > 0.99
    assert 0 < pdx.SAM()(image, clicks=[2000, 1000], tidy=True).masks.sum() < 50


def test_a_huge_raster_is_read_by_crops(network, monkeypatch):
    image, boxes = discs((1600, 1200), [(900, 700)], 8)
    cv2.imwrite("scene.tif", image)
    monkeypatch.setattr("paddlekit.io.maps.geo.LARGEST_WHOLE", 1000)
    monkeypatch.setattr("paddlekit.outlining.picture._OVERVIEW_SIDE", 800)
    monkeypatch.setattr("paddlekit.outlining.picture.read_image", None)
    result = pdx.SAM()("scene.tif", [*boxes, [600, 400, 1200, 1000]], tidy=True)
    assert iou(result.masks[0], image > 0) > 0.85
    assert sorted(network.pictures) == [(512, 512), (800, 600)]


@pytest.mark.parametrize("seed", range(20))
def test_each_box_gets_one_crop_that_holds_it(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(30, 9000, 2).tolist())
    starts = rng.uniform(0, 0.99, (60, 2)) * size
    boxes = np.hstack([starts, np.minimum(starts + 2 ** rng.uniform(0, 11, (60, 2)), size)])
    found = list(crops.crops_for(boxes, size))
    assert sorted(row for _, rows in found for row in rows) == list(range(60))
    for crop, rows in found:
        assert min(crop) >= 0 and crop[2] <= size[0] and crop[3] <= size[1] and len(rows)
        assert (boxes[rows, :2] >= crop[:2]).all() and (boxes[rows, 2:] <= crop[2:]).all()


def test_crops_follow_the_area_and_not_the_number_of_objects():
    starts = np.random.default_rng(0).uniform(0, 1990, (3000, 2))
    assert len(list(crops.crops_for(np.hstack([starts, starts + 10]), (2000, 2000)))) <= 30


def test_specks_and_pinholes_go_but_parts_and_holes_stay():
    wanted = np.zeros((60, 90), np.uint8)
    wanted[:50, :50], wanted[10:30, 10:30], wanted[:20, 60:80] = 1, 0, 1
    given = wanted.copy()
    given[40, 40], given[58, 88] = 0, 1
    assert (without_specks(Patch(0, 0, given), NO_CLICKS).dense((90, 60)) == wanted).all()
    assert without_specks(Patch(0, 0, given), np.array([[88.5, 58.5]])).dense((90, 60))[58, 88]


def test_a_click_gets_the_mask_that_leaves_out_its_neighbours():
    logits = np.full((4, 20, 20), -1, np.float32)
    logits[:3, 2:18, 2:18], logits[3, 2:8, 2:8] = 1, 1
    answer = Answer(logits, np.array([0.9, 0.9, 0.8, 0.7]), np.eye(3))
    prompt, crop = Prompt(None, np.array([[4.0, 4]])), np.array([0, 0, 20, 20])
    assert tidied(answer, prompt, crop, NO_CLICKS, (20, 20))[0].pixels.shape == (16, 16)
    assert tidied(answer, prompt, crop, np.array([[15, 15]]), (20, 20))[0].pixels.shape == (6, 6)


@pytest.mark.parametrize(
    ("given", "counts"),
    [
        ((None, [1, 2], None), [(1, 0)]),
        ((None, [[1, 2], [3, 4]], [5, 6]), [(1, 1), (1, 1)]),
        ((None, [[[1, 2], [3, 4]], [[5, 6]]], [[], [[7, 8]]]), [(2, 0), (1, 1)]),
        (([0, 0, 9, 9], np.ones((3, 2)), None), [(3, 0)]),
        ((np.array([[0, 0, 9, 9]] * 2), [[], [[1, 2]]], []), [(0, 0), (1, 0)]),
    ],
)
def test_the_forms_of_prompts(given, counts):
    found = prompts_of(*given, (10, 10))
    assert [(len(own.clicks), len(own.negative_clicks)) for own in found] == counts


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ((None, None, [1, 2]), "boxes=, clicks= or both"),
        (([5, 5, 2, 2], None, None), "no area"),
        (([20, 20, 30, 30], None, None), "no area"),
        (([1, 2, 3], None, None), "x1, y1, x2, y2"),
        (([0, 0, np.nan, 3], None, None), "x1, y1, x2, y2"),
        ((None, "middle", None), r"\[x, y\]"),
        ((None, [50, 2], None), "outside the image"),
        ((None, [[], [[1, 2]]], None), "at least one click"),
        (([[0, 0, 9, 9]] * 3, [[1, 2], [3, 4]], None), "3 objects, and clicks for 2"),
    ],
)
def test_wrong_prompts_are_named(given, words):
    with pytest.raises(UsageError, match=words):
        prompts_of(*given, (10, 10))
