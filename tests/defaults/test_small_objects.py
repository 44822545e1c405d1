"""Small objects in large photos are learned from windows, and every later use sees those too."""

import gc
import pickle
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from counts_support import Model, boxes_around, decoder, disc_finder, discs, sorted_rows, write_yolo
from hypothesis import given, settings
from hypothesis import strategies as st
from support import StopAt, distance, paddle

import paddlekit as pdx
from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.loading import windows
from paddlekit.data.loading.photo_store import Coding, PhotoStore
from paddlekit.data.splits.fingerprints import fingerprints_of, matches
from paddlekit.engine.rebalancing import Rebalancing
from paddlekit.engine.timing.cadence import cadence_for_work
from paddlekit.errors import ModelError, UsageError
from paddlekit.stored.card import ModelCard
from paddlekit.stored.windows import Windows
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.window_choice import ObjectSizes, windows_for_each
from paddlekit.tasks.seg.decoder import Segmentation
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan

SIDE = 64
repeatable = settings(max_examples=40, derandomize=True, deadline=None, database=None)
lengths = st.integers(1, 700)


def windowed(network=None, **recipe):
    own = decoder(
        Detection, SIDE, labels=["disc"], recipe={"tile": SIDE, "tile_overlap": 14, **recipe}
    )
    return Model(own, network or disc_finder(40))


def scattered(size, count, seed):
    """Centres at least 12 pixels apart, at any offset to the windows."""
    rng = np.random.default_rng(seed)
    cells = np.stack(np.meshgrid(*(range(side // 17) for side in size)), axis=-1).reshape(-1, 2)
    chosen = rng.permutation(cells)[:count]
    return chosen * 17 + rng.integers(5, 11, chosen.shape)


def plan(data, **options):
    options = {"settings": {"pretrain_weights": None}, "augment": "crop", **options}
    return make_plan(FolderRequest(data=data, devices="cpu", **options))


@pytest.fixture
def boards():
    """Five photos of 1,400 px with a few discs of 9 px, and one with none."""
    scenes = [(scattered((1400, 1100), count, count), (1400, 1100)) for count in (3, 4, 5, 6, 7, 0)]
    write_yolo("boards", scenes)
    return Path("boards")


@repeatable
@given(lengths, lengths, st.integers(32, 300), st.floats(0, 0.5))
def test_cores_cover_a_photo_once_and_lie_well_inside_their_windows(width, height, side, share):
    own = Windows(side, int(side * share))
    covered = np.zeros((height, width), int)
    for window, core in zip(own.boxes((width, height)), own.cores((width, height)), strict=True):
        covered[core[1] : core[3], core[0] : core[2]] += 1
        margins = (core - window) * [1, 1, -1, -1]
        assert (margins[window != [0, 0, width, height]] >= own.overlap // 2).all()
        assert (window[2:] - window[:2]).tolist() == [min(side, width), min(side, height)]
    assert (covered == 1).all()


@repeatable
@given(st.integers(20, 300), st.integers(20, 300), st.integers(0, 99))
def test_each_object_is_found_once_in_a_photo_of_any_size(width, height, seed):
    centres = scattered((width, height), 150, seed)
    found = windowed()(discs(centres, (width, height)))
    assert sorted_rows(found.boxes) == sorted_rows(boxes_around(centres))


def any_patch(images):
    boxes = disc_finder(8)(images)[0]
    return [boxes, 0.9 * (boxes[..., 2:3] > 0)]


def test_an_object_that_no_window_holds_is_reported_and_the_overview_sees_it_whole():
    photo = discs([(200, 200)], (256, 256))
    photo[20:36, 24:104] = 255
    assert len(windowed(any_patch)(photo)) == 2
    found = windowed(any_patch, tile_overview=True)(photo)
    assert sorted_rows(found.boxes) == [[24, 20, 104, 36], [196, 196, 205, 205]]


def test_every_way_of_scoring_and_predicting_looks_through_the_windows():
    scenes = [(scattered((300, 200), 9, seed), (300, 200)) for seed in range(2)]
    folder, model = write_yolo("large", scenes), windowed()
    assert pdx.evaluate(model, folder, split="all")["bbox_ap50"] == 1
    assert len(model(discs(*scenes[0]), tile=None)) == 9  # as PaddleX's calls ask


def test_an_overlap_that_would_never_advance_is_refused(tmp_path):
    ModelCard("FCOS", "detector", 1, recipe={"tile": 64, "tile_overlap": 64}).write(tmp_path)
    with pytest.raises(ModelError, match="tile_overlap is 64"):
        ModelCard.read(tmp_path)


@pytest.mark.parametrize("coding", Coding)
@pytest.mark.parametrize(("bands", "dtype"), [((), "uint8"), ((3,), "uint8"), ((5,), "float32")])
def test_a_stored_window_is_that_of_the_array(coding, bands, dtype):
    rng, store = np.random.default_rng(0), PhotoStore()
    array = cv2.resize(rng.integers(0, 255, (9, 9, *bands)).astype(dtype), (700, 513))
    store.of("a", lambda: array, coding)
    stored = pickle.loads(pickle.dumps(store)).of("a", lambda: 1 / 0, coding)
    for _ in range(20):
        (x1, x2), (y1, y2) = (np.sort(rng.choice(n + 1, 2, replace=False)) for n in (700, 513))
        gap = np.abs(stored.window(x1, y1, x2, y2) - array[y1:y2, x1:x2].astype(float)).max()
        assert gap <= (6 if coding is Coding.JPEG and bands == (3,) else 0)
    del store
    gc.collect()
    assert not stored.path.parent.exists()


def sizes_of(**classes):
    objects = [Object(name, (0, 0, side, side)) for name, own in classes.items() for side in own]
    return ObjectSizes.of([Annotation((4000, 3000), objects)])


def test_the_smallest_class_sets_the_scale_and_the_largest_the_overlap():
    found = sizes_of(cell=[200] * 500, speck=[25] * 6, slip=[1])
    assert found.needed_scale() == 0.8 and found.windows(800) == Windows(800, 220)
    assert sizes_of(speck=[30] * 500, board=[2000] * 5).windows(640).overview


def test_every_photo_is_learned_but_good_ones_never_crowd_out_the_defects():
    counts = windows_for_each(np.array([0.0] * 500 + [1, 3]), 100)
    assert counts.min() == 1 and counts[-2:].tolist() == [125, 375]


def test_the_recipe_draws_windows_at_the_objects_scale_and_decodes_each_photo_once(
    boards, monkeypatch
):
    made, decoded, read = plan(boards), [], windows.read_image
    monkeypatch.setattr(windows, "read_image", lambda *a: decoded.append(a[0]) or read(*a))
    assert made.model.card.windows == Windows(640, 40) and made.val_set.sampler is None
    train, empty = made.train_set, 0
    for seed in range(60):
        sample = train.load(seed % len(train), train.transforms, np.random.default_rng(seed), 1)
        is_bright, empty = sample.image[..., 0] > 1, empty + (not len(sample.objects))
        for x1, y1, x2, y2 in np.rint(sample.objects.boxes).astype(int):
            assert is_bright[y1:y2, x1:x2].mean() > 0.25 and 7 <= max(x2 - x1, y2 - y1) + 3 <= 15
            is_bright[y1:y2, x1:x2] = False
        assert is_bright.sum() < 20  # a sliver may lose its box
    assert 12 < empty < 48 and len(decoded) == len(set(decoded)) > 1


@pytest.mark.parametrize(
    ("options", "tile", "size"),
    [({"tile": 320}, 320, 320), ({"tile": 0}, None, 1248), ({"image_size": 512}, None, 512)],
)
def test_the_user_overrides_the_windows(options, tile, size, boards):
    recipe = plan(boards, **options).model.card.recipe
    assert (recipe.get("tile"), recipe["image_size"]) == (tile, size)


@pytest.mark.parametrize("family", [pdx.det.FCOS, pdx.det.RotatedFCOS])
def test_a_score_does_not_depend_on_the_rest_of_the_window(family, boards, shallow_backbone):
    chosen = plan(boards, backbone="PPLCNet_x0.75").model.card.init_params
    net = family(1, **{name: chosen[name] for name in ("backbone", "head_norm", "levels")}).net
    net.eval()
    pixels = np.random.default_rng(0).normal(size=(2, 3, 64, 640)).astype(np.float32)
    pixels[1, ..., :480], pixels[1, ..., 480:] = pixels[0, ..., :480], 50
    first, second = net(paddle.to_tensor(pixels))[0].numpy()[..., :8]
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_label_of_the_whole_image_cannot_be_tiled(shapes):
    with pytest.raises(UsageError, match="Leave out --tile"):
        plan(shapes, tile=64, augment=None)


def test_a_place_in_the_photo_which_no_window_shows_does_not_forbid_flips():
    write_yolo("crowds", [])
    Path("crowds/classes.txt").write_text("near\nfar")
    for number in range(8):
        centres = scattered((1400, 1100), 300, number)
        centres = centres[np.argsort(centres[:, 0])]
        kinds = np.arange(300) >= 150
        cv2.imwrite(f"crowds/images/{number}.png", discs(centres, (1400, 1100)))
        rows = (
            f"{int(k)} {(x + 0.5) / 1400} {(y + 0.5) / 1100} {9 / 1400} {9 / 1100}"
            for k, (x, y) in zip(kinds, centres, strict=True)
        )
        Path(f"crowds/labels/{number}.txt").write_text("\n".join(rows))
    assert "flip" in plan("crowds", augment=None).model.card.recipe["augment"]


def test_a_class_that_is_being_missed_draws_more_of_the_windows():
    write_yolo("crowds", [(scattered((1400, 1100), 40, n), (1400, 1100)) for n in range(3)])
    for file in Path("crowds/labels").iterdir():
        file.write_text("1" + file.read_text()[1:])
    Path("crowds/classes.txt").write_text("common\nrare")
    train = plan("crowds").train_set

    def share():
        rngs = map(np.random.default_rng, range(50))
        return np.mean([1 in train.load(0, train.transforms, r, 1).objects.classes for r in rngs])

    hook, usual = Rebalancing(train), share()
    hook.load_state_dict({"factors": [(1, 32)]})
    hook.after_epoch(run := SimpleNamespace(model=None))
    assert share() > usual + 0.2
    hook.after_train(run)
    assert share() == usual


def write_cracks(width):
    for part in ("images", "masks"):
        Path("cracks", part).mkdir(parents=True)
    for number in range(4):
        mask = np.zeros((600, 2600), np.uint8)
        cv2.line(mask, (50, 40 + 130 * number), (2500, 560 - 90 * number), 1, width)
        cv2.imwrite(f"cracks/images/{number}.png", cv2.merge([40 + 200 * mask] * 3))
        cv2.imwrite(f"cracks/masks/{number}.png", mask)


def test_an_audit_through_tiles_finds_a_thin_crack_that_nobody_painted():
    write_cracks(2)
    cv2.imwrite("cracks/masks/2.png", np.zeros((600, 2600), np.uint8))
    own = decoder(Segmentation, SIDE, 2, postprocess={}, labels=["0", "1"], recipe={"tile": 1024})
    own.card.transforms = [{"Normalize": {}}]
    model = Model(
        own, lambda images: [np.float32(np.stack([images[:, 0] < 0, images[:, 0] > 0], 1))]
    )
    (suspect,) = pdx.audit("cracks", model)["suspects"]
    assert suspect["file"].endswith("2.png")


def test_a_val_set_of_many_tiles_is_scored_only_at_the_end():
    assert cadence_for_work(20, 300, 20_000, 0, False).scored_epochs == {20}


@pytest.mark.parametrize(("width", "tile"), [(2, 512), (9, None)])
def test_thin_regions_keep_the_pixels_that_they_need(width, tile):
    write_cracks(width)
    made = plan("cracks", augment="crop,focus")
    assert made.model.card.recipe.get("tile") == tile
    train, shared, either = made.train_set, 0, 0
    for seed in range(20):
        sample = train.load(seed, train.transforms, np.random.default_rng(seed), 1)
        seen, labelled = sample.image[..., 0] > 0.3, sample.label_map == 1
        shared, either = shared + (seen & labelled).sum(), either + (seen | labelled).sum()
    assert train.sampler is not None and shared > 0.8 * either > 0


@pytest.mark.parametrize(("designs", "each"), [(1, 12), (5, 2)])
def test_boards_of_one_design_are_not_copies_of_each_other(designs, each):
    rng, number = np.random.default_rng(0), 0
    for design in rng.integers(40, 200, (designs, 6, 6, 3), np.uint8):
        for split in ("train", "val") * each:
            shifted = np.roll(cv2.resize(design, (900, 900)), rng.integers(-5, 6, 2), (0, 1))
            photo = np.uint8(shifted * rng.uniform(0.93, 1.07))
            (x, y), number = rng.integers(20, 880, 2), number + 1
            photo[y : y + 4, x : x + 4] = 255
            for part in ("images", "labels"):
                Path("parts", part, split).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(f"parts/images/{split}/{number}.jpg", photo)
            Path(f"parts/labels/{split}/{number}.txt").write_text(f"0 {x / 900} {y / 900} .01 .01")
    made = plan("parts")
    train, val = (dataset.used_images() for dataset in (made.train_set, made.val_set))
    assert len(train) == len(val) == designs * each
    if designs == 1:  # A model has only fingerprints by which to know the boards that trained it.
        assert not matches(fingerprints_of(val), fingerprints_of(train))


@pytest.mark.slow
def test_a_run_on_windows_resumes_exactly_and_a_script_goes_on_with_them(boards, shallow_backbone):
    options = {"backbone": "PPLCNet_x0.75", "pretrain_weights": None, "use_vdl": False}
    options |= {"epochs": 1, "augment": "crop,mosaic", "batch_size": 4}
    whole = pdx.train(boards, "FCOS", save_dir="whole", **options)
    pdx.train(boards, "FCOS", callbacks=[StopAt(3)], **options)
    resumed = pdx.train(boards, resume=True)
    assert distance(whole, resumed) == 0 and resumed.card.windows == whole.card.windows
    seen = []
    loss, resumed.loss = resumed.loss, lambda o, batch: seen.extend(batch.samples) or loss(o, batch)
    resumed.train(1, pdx.datasets.load(boards, "val"), 6, save_dir="script", use_vdl=False)
    assert {sample.source_size for sample in seen} == {(640, 640)}
