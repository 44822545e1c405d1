"""Splits lose no image, keep copies together, and don't depend on the order of the files."""

from pathlib import Path

from data_support import photo
from hypothesis import given
from hypothesis import strategies as st
from property_support import examples, in_a_new_folder

import paddlekit as pdx
from paddlekit.data.splits.drawing import held_out, is_held_out

SEEDS = st.integers(0, 2**31)
PHOTOS = st.builds("{}{}".format, st.sampled_from(["a/", "b/IMG_", "猫"]), st.integers(0, 12))
IMAGES = st.lists(st.tuples(PHOTOS, st.sets(st.sampled_from("xyz"))), min_size=1, max_size=30)
"""Each image's photo and classes. Images of one photo are copies."""


def val_photos(images, seed, settled=None):
    photos, classes = zip(*images, strict=True)
    positions = held_out(photos, classes, seed, settled or {})
    val = {photos[number] for number in positions}
    assert positions == {number for number, name in enumerate(photos) if name in val}, "a leak"
    return val


@examples(60)
@given(IMAGES, SEEDS, st.data())
def test_the_order_of_the_images_does_not_matter(images, seed, data):
    assert val_photos(images, seed) == val_photos(data.draw(st.permutations(images)), seed)


@examples(100)
@given(IMAGES, SEEDS)
def test_every_class_is_trained(images, seed):
    val = val_photos(images, seed)
    trained = [classes for name, classes in images if name not in val]
    assert set().union(*trained) == set().union(*(classes for _, classes in images))


@examples(60)
@given(IMAGES, IMAGES, SEEDS, SEEDS)
def test_settled_images_keep_their_sides_when_others_come(old, new, seed, next_seed):
    before = val_photos(old, seed)
    settled = {number: name in before for number, (name, _) in enumerate(old)}
    assert val_photos(old + new, next_seed, settled) & {name for name, _ in old} == before


@examples(50)
@given(st.text("ab/_猫"), st.integers(0, 10**9), SEEDS)
def test_one_of_five_numbered_photos_is_held_out(prefix, block, seed):
    assert sum(is_held_out(f"{prefix}{5 * block + n}.jpg", seed) for n in range(5)) == 1


@examples(10)
@given(
    st.lists(st.integers(5, 12), min_size=2, max_size=3),
    st.sampled_from([0.2, 0.3, 0.4]),
    st.sampled_from([0, 0.2]),
    SEEDS,
)
def test_written_lists_hold_each_image_once_and_each_class_in_its_share(counts, val, test, seed):
    names = [f"c{kind}/{n}.png" for kind, count in enumerate(counts) for n in range(count)]
    with in_a_new_folder():
        for name in names:
            photo(f"data/{name}", (32, 32))
        sizes = pdx.tools.split_folder("data", val, test, seed=seed)
        sizes = {split: size for split, size in sizes.items() if size}
        lists = {
            name: Path(f"data/{name}_list.txt").read_text("utf-8").split()[::2] for name in sizes
        }
    assert sorted(name for part in lists.values() for name in part) == sorted(names)
    assert sizes == {split: len(part) for split, part in lists.items()}
    for split, share in (("val", val), ("test", test)):
        for kind, count in enumerate(counts):
            taken = sum(name.startswith(f"c{kind}/") for name in lists.get(split, ()))
            assert abs(taken - share * count) < 1.5
